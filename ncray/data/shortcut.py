"""Tying a group to each class, by the rule of Nam et al. (Learning from Failure, NeurIPS 2020)."""

from collections.abc import Sequence

import numpy as np

from ncray.data.table import Integers


def cell_sizes(class_sizes: Sequence[int], ratio: float) -> Integers:
    """Samples per class and group: group k has 1 − ratio of class k, and the others share the rest."""
    classes = len(class_sizes)
    shares_kk = np.where(np.eye(classes, dtype=bool), 1 - ratio, ratio / (classes - 1))
    bounds_kk = np.rint(shares_kk.cumsum(axis=1) * np.array(class_sizes)[:, None]).astype(np.int64)
    return np.diff(bounds_kk, axis=1, prepend=0)


def assign_groups(labels: Integers, classes: int, ratio: float, random: np.random.RandomState) -> Integers:
    """Each sample's group. The counts are fixed, and the draw decides which samples they fall on."""
    groups = np.empty_like(labels)
    for label, sizes in enumerate(cell_sizes(np.bincount(labels, minlength=classes).tolist(), ratio)):
        groups[random.permutation(np.flatnonzero(labels == label))] = np.arange(classes).repeat(sizes)
    return groups

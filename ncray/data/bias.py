"""Adding bias to data by seeded draws: a shortcut, or wrong labels in one group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncray.core.errors import InputError
from ncray.core.seeds import derive_seed
from ncray.core.text import percent
from ncray.data.splits import Data, Integers
from ncray.data.tables.naming import place
from ncray.scoring.factors import Factor

LABEL_BIAS = "the share of one group's positives that are relabelled negative, in training and validation"


def add_bias(
    data: Data, ratio: float | None, seed: int, relabelled_group: str | None, shortcut: bool, notes_tie: bool
) -> Data:
    """Relabel a group's positives, or tie a shortcut and subsample to it, or else leave the data alone."""
    if relabelled_group is not None:
        group = place(relabelled_group, data.group_names, "group", data.dropped_hint)
        return relabel(data, group, ratio or 0, seed)
    if not shortcut:
        return data
    data = _with_ties(data)
    if notes_tie:
        one = Factor(data.group_names, (), data.aligned_group)
        for name, factor in (data.factors or {"the shortcut": one}).items():
            tie = zip(data.class_names, factor.aligned or (), strict=True)
            pairs = ", ".join(f"{label} with {factor.group_names[group]}" for label, group in tie)
            data = data.noting(f"by the training counts, {name} ties {pairs}")
    return data if ratio is None else subsample(data, ratio, seed)


def is_missed(ratio: float, achieved: float) -> bool:
    """Whether the achieved ratio is so far from the requested one that a table must say so."""
    return abs(achieved - ratio) > ratio / 10


def _with_ties(data: Data) -> Data:
    """Tie a group to each class. Of several attributes, each is tied by its own counts."""
    sizes_kg = data.cell_sizes("train")
    if not data.factors:
        return data.with_groups(data.group_names, commonest_tie(sizes_kg))
    factors = {
        name: factor._replace(aligned=commonest_tie(factor.summed(sizes_kg)))
        for name, factor in data.factors.items()
    }
    combinations = list(zip(*(factor.of_group for factor in factors.values()), strict=True))
    tied = list(zip(*(factor.aligned or () for factor in factors.values()), strict=True))
    for name, combination in zip(data.class_names, tied, strict=True):
        if combination not in combinations:
            raise InputError(
                f"bias: shortcut needs samples that all the attributes tie to {name}, and has none"
            )
    return data.with_groups(data.group_names, tuple(map(combinations.index, tied)), factors)


def commonest_tie(sizes_kg: Integers) -> tuple[int, ...]:
    """Tie a different group to each class, so that as many of the counted samples as possible are aligned."""
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    classes, groups = sizes_kg.shape
    if groups < classes:
        raise InputError(
            f"bias: shortcut needs a group for each of {classes} classes, and there are {groups}"
        )
    return tuple(linear_sum_assignment(sizes_kg, maximize=True)[1].tolist())


def subsample(data: Data, ratio: float, seed: int) -> Data:
    """Drop as few training samples as it takes for `ratio` of each class to go against the first tie."""
    first = data.by_first_attribute()
    train, random = first.splits["train"], np.random.RandomState(derive_seed(seed, "subsample"))
    kept, conflicts = [], 0
    for label, group in enumerate(first.aligned_group or ()):
        aligned = random.permutation(np.flatnonzero((train.labels == label) & (train.groups == group)))
        conflicting = random.permutation(np.flatnonzero((train.labels == label) & (train.groups != group)))
        if len(conflicting) > ratio * (len(aligned) + len(conflicting)):
            conflicting = conflicting[: round(len(aligned) * ratio / (1 - ratio))]
        elif ratio > 0:
            aligned = aligned[: round(len(conflicting) * (1 - ratio) / ratio)]
        if len(aligned) + len(conflicting) == 0:
            raise InputError(
                f"the class {data.class_names[label]} lacks aligned or conflicting samples for that ratio"
            )
        kept += [aligned, conflicting]
        conflicts += len(conflicting)
    rows = np.sort(np.concatenate(kept))
    note = f"training keeps {len(rows):,} of {len(train):,} samples, of which {conflicts:,} conflict"
    return replace(data, splits=data.splits | {"train": data.splits["train"].subset(rows)}).noting(note)


def relabel(data: Data, group: int, ratio: float, seed: int) -> Data:
    """Turn `ratio` of one group's positives, which are class 1, into negatives."""
    if ratio == 0:
        return data
    splits, counts = dict(data.splits), []
    for name in ("train", "val"):
        if name in splits:
            clean = splits[name].labels
            positives = np.flatnonzero((clean == 1) & (splits[name].groups == group))
            random = np.random.RandomState(derive_seed(seed, "relabel", name))
            chosen = random.permutation(positives)[: round(ratio * len(positives))]
            labels = clean.copy()
            labels[chosen] = 0
            splits[name] = replace(splits[name], labels=labels, clean_labels=clean)
            if name == "train" and is_missed(ratio, len(chosen) / max(len(positives), 1)):
                data = data.with_caveat(
                    f"{len(chosen):,} of the group's {len(positives):,} training positives are relabelled, "
                    f"which is not {percent(ratio)}"
                )
            counts.append(f"{len(chosen):,} of {len(positives):,} in {name}")
    negative, positive = data.class_names
    note = f"{positive} becomes {negative} in the group {data.group_names[group]}: {' and '.join(counts)}"
    return replace(data, splits=splits).noting(note)


def cell_sizes(class_sizes: Sequence[int], *ratios: float) -> Integers:
    """Samples per class and group: group k has 1 − ratio of class k, and the others share the rest.

    This is the rule of Nam et al. (Learning from Failure, NeurIPS 2020). Several ratios are of independent
    shortcuts, and the groups are then their crossing, in which the last changes fastest.
    """
    classes = len(class_sizes)
    shares_kg = np.ones((classes, 1))
    for ratio in ratios:
        shares_kk = np.where(np.eye(classes, dtype=bool), 1 - ratio, ratio / (classes - 1))
        shares_kg = (shares_kg[:, :, None] * shares_kk[:, None]).reshape(classes, -1)
    bounds_kg = np.rint(shares_kg.cumsum(axis=1) * np.array(class_sizes)[:, None]).astype(np.int64)
    return np.diff(bounds_kg, axis=1, prepend=0)


def assign_groups(
    labels: Integers, classes: int, ratios: Sequence[float], random: np.random.RandomState
) -> Integers:
    """Draw each sample's group. `cell_sizes` fixes the counts, and the draw decides who gets which group."""
    groups = np.empty_like(labels)
    for label, sizes in enumerate(cell_sizes(np.bincount(labels, minlength=classes).tolist(), *ratios)):
        groups[random.permutation(np.flatnonzero(labels == label))] = np.arange(len(sizes)).repeat(sizes)
    return groups

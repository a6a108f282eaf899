"""`limit`: a small sample of each split, for a quick try."""

from dataclasses import replace

import numpy as np

from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.splits import Data, Integers


def limited(data: Data, limit: int) -> Data:
    """Return the data with at most `limit` samples in each split, and its cells' shares as they were."""
    splits = {}
    for name, split in data.splits.items():
        # A seed changes which samples are relabelled, and all seeds must share their held-out samples.
        labels_n = split.labels if split.clean_labels is None else split.clean_labels
        conflicting_n = data.conflicting(name)
        strata = [
            split.groups,
            labels_n,
            *([] if conflicting_n is None else [conflicting_n.astype(np.int64)]),
        ]
        rows = stratified(strata, limit)
        if lost := set(labels_n.tolist()) - set(labels_n[rows].tolist()):
            classes = some(data.class_names[label] for label in sorted(lost))
            raise InputError(f"limit: {limit} leaves the {name} split without the class {classes}. Raise it.")
        splits[name] = split.subset(rows)
    return replace(data, splits=splits).with_caveat(
        f"this is a quick try, with each split limited to {plural(limit, data.noun)}"
    )


def stratified(strata: list[Integers], limit: int) -> Integers:
    """At most `limit` rows, in which each stratum's count is within 1 of its share. No seed changes them.

    The rows are sorted by the strata, the last one first, and then taken at even steps.
    """
    count = len(strata[0])
    if count <= limit:
        return np.arange(count)
    order = np.lexsort([np.random.RandomState(0).permutation(count), *strata])
    return np.sort(order[(2 * np.arange(limit) + 1) * count // (2 * limit)])

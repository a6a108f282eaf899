"""Telling when a score rests on a handful of images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.scoring.factors import Mask
from ncray.scoring.names import FEW, Metric, Needs


def cell_sizes(labels_n: NDArray[Any], groups_n: NDArray[Any], classes: int, groups: int) -> NDArray[Any]:
    """Count the images of each label and group. An image whose group is −1 is in none."""
    cells_n = (labels_n * groups + groups_n)[groups_n >= 0]
    return np.bincount(cells_n, minlength=classes * groups).reshape(classes, groups)


def few(
    metric: Metric, sizes_kg: NDArray[Any], groups: Sequence[str], tied: Mapping[str, Mask] | None = None
) -> list[str]:
    """What the metric rests on too few of: positives, negatives or images.

    Too few means that one image can move the score by over 1/FEW. `sizes_kg` counts the images by label and
    by each of `groups`, and `tied` is from `tied_cells`.
    """
    if not metric.is_by_group:
        return _few(metric, sizes_kg.sum(1, keepdims=True))
    if metric.group:
        return _few(metric, sizes_kg[:, [groups.index(metric.group)]]) if metric.group in groups else []
    if tied and Needs.TIE in metric.facts.needs:
        return _few(metric, sizes_kg * tied[metric.score.removeprefix("acc_")])
    return _few(metric, sizes_kg)


def worst_cell(sizes_kg: NDArray[Any], right_kg: NDArray[Any]) -> int:
    """The size of the cell with the lowest accuracy. Of several, the smallest counts."""
    sizes_c, right_c = sizes_kg[sizes_kg > 0], right_kg[sizes_kg > 0]
    return int(sizes_c[np.lexsort((sizes_c, right_c / sizes_c))[0]])


def _few(metric: Metric, sizes_kg: NDArray[Any]) -> list[str]:
    rests_on = metric.facts.rests_on
    if rests_on is None:
        return []
    if rests_on == "images":
        counts = {"images": sizes_kg.sum(0)}
    elif rests_on == "cells":
        counts = {"images": sizes_kg * np.count_nonzero(sizes_kg)}
    elif len(sizes_kg) == 2:
        of_classes = {"positives": sizes_kg[1], "negatives": sizes_kg[0]}
        counts = of_classes if rests_on == "both" else {rests_on: of_classes[rests_on]}
    else:  # These two gaps are the largest over the classes, and the other scores a mean over them.
        classes_g = 1 if metric.base in ("tpr", "eq_odds") else np.count_nonzero(sizes_kg, axis=0)
        counts = {"images": sizes_kg * classes_g}
    # Whatever is empty is left out of a gap or a mean, unless the score is of nothing else.
    return [kind for kind, sizes in counts.items() if min(sizes[sizes > 0], default=0) < FEW]

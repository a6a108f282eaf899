"""Tests and intervals for a share of samples, of which several may be one patient's.

A patient's samples may succeed or fail together. So counts are scaled down to Kish's effective size, which
is right if they always do, and cautious otherwise.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LEVEL = 0.01  # The chance that noise gives any slice, or gives a slice any trait.


def p_of_excess(events_n: NDArray[np.bool_], members_n: NDArray[np.bool_], units_n: NDArray[Any]) -> float:
    """The one-sided p of Fisher's exact test that the event is commoner among the members than the rest."""
    if members_n.all() or not members_n.any():
        return 1.0
    counts = [_counts(events_n[part], units_n[part]) for part in (members_n, ~members_n)]
    return float(stats.fisher_exact([[hits, size - hits] for hits, size in counts], "greater").pvalue)


def interval_of(events_n: NDArray[np.bool_], units_n: NDArray[Any]) -> tuple[float, float]:
    """Wilson's 95% interval for the event's share."""
    low, high = stats.binomtest(*_counts(events_n, units_n)).proportion_ci(method="wilson")
    return min(low, events_n.mean()), max(high, events_n.mean())  # The counts were rounded.


def _counts(events_n: NDArray[np.bool_], units_n: NDArray[Any]) -> tuple[int, int]:
    sizes_u = np.unique(units_n, return_counts=True)[1]
    size = round(sizes_u.sum() ** 2 / np.square(sizes_u).sum())
    return round(events_n.mean() * size), size

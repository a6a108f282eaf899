"""Sums over samples in many bootstrap draws at once. A draw says how often each patient counts.

In an array's name, `u` stands for patients, `b` for draws and `l` for bins, or levels of a ranking.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Integers = NDArray[Any]
Counts = NDArray[np.uint8]
# Pieces of this many numbers stay in the processor's cache, so the time grows in step with the samples.
_AT_ONCE = 2**17
_ONE = np.float32(1)  # Sums of a piece's counts are exact in float32, which is faster.


class Sums:
    """Adds up each sample's value in its bin, once for every time that its patient is drawn."""

    def __init__(self, bins_n: Integers, bins: int, patients_n: Integers, values_n: Any = _ONE) -> None:
        self._bins, self._bins_n, self._patients_n, self._values_n = bins, bins_n, patients_n, values_n

    def __call__(self, counts_ub: Counts) -> Floats:
        if counts_ub.shape[1] > 1:
            return self._between(0, self._bins, counts_ub)
        # For a single draw, sorting and making the matrix would take most of the time.
        values_n = self._values_n * counts_ub[:, 0][self._patients_n]
        return np.bincount(self._bins_n, values_n, self._bins)[:, None].astype(float, copy=False)

    def in_pieces(self, counts_ub: Counts) -> Iterator[Floats]:
        """The sums of a few bins at a time."""
        step = _rows_at_once(counts_ub) // 2
        starts = range(0, self._bins, step)
        if counts_ub.shape[1] > 1:
            return (self._between(start, min(start + step, self._bins), counts_ub) for start in starts)
        sums_lb = self(counts_ub)
        return (sums_lb[start : start + step] for start in starts)

    @cached_property
    def _by_bin(self) -> tuple[Integers, Integers, NDArray[Any]]:
        """The samples' bins, patients and values, sorted by bin."""
        order_n = np.argsort(self._bins_n, kind="stable")
        values_n = np.broadcast_to(self._values_n, order_n.shape)
        return self._bins_n[order_n], self._patients_n[order_n], values_n[order_n]

    def _between(self, start: int, stop: int, counts_ub: Counts) -> Floats:
        all_bins_n, patients_n, all_values_n = self._by_bin
        first, last = all_bins_n.searchsorted([start, stop])
        sums_lb, step = np.zeros((stop - start, counts_ub.shape[1])), _rows_at_once(counts_ub)
        for rows in (slice(row, min(row + step, last)) for row in range(first, last, step)):
            bins_n, values_n = all_bins_n[rows], all_values_n[rows]
            adding = sparse.csc_array((values_n, bins_n - bins_n[0], np.arange(len(bins_n) + 1)))
            piece_lb = adding @ counts_ub[patients_n[rows]].astype(values_n.dtype)
            sums_lb[bins_n[0] - start : bins_n[-1] + 1 - start] += piece_lb
        return sums_lb


def running_totals(pieces: Iterator[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """Yield each piece with its cumulative sums, which run on from the earlier pieces."""
    before_b: Any = 0
    for piece_lb in pieces:
        if len(piece_lb) > piece_lb.shape[1]:
            totals_lb = before_b + piece_lb.cumsum(0)
        else:  # `cumsum` goes down one column at a time, which is slow for wide rows.
            totals_lb = np.empty_like(piece_lb)
            for sums_b, totals_b in zip(piece_lb, totals_lb, strict=True):
                before_b = np.add(before_b, sums_b, out=totals_b)
        before_b = totals_lb[-1]
        yield piece_lb, totals_lb


def mean_of_defined(values: Floats) -> Floats:
    """The mean over the first dimension, ignoring NaNs."""
    return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)


def _rows_at_once(counts_ub: Counts) -> int:
    return _AT_ONCE // counts_ub.shape[1]

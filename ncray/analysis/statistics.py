"""Statistics over seeds: means, intervals and significance tests."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
_ROUNDING = 1e-12
_MOST_EXACT, _DRAWS = 36, 100_000


def over_seeds(scores: pd.DataFrame, cells: list[int]) -> pd.DataFrame:
    """`n`, `mean`, `std` and `ci95` for each cell and column. `cells` has the cell of each row of `scores`.

    `std` divides by n − 1, and `ci95` is the half-width of Student's 95% interval. Both need two seeds.
    """
    groups = scores.astype(float).groupby(np.array(cells))
    table = pd.DataFrame(
        {"n": groups.count().stack(), "mean": groups.mean().stack(), "std": groups.std().stack()}
    )
    table["ci95"] = stdtrit(table["n"] - 1, 0.975) * table["std"] / np.sqrt(table["n"])
    return table.rename_axis(["cell", "metric"])


class Estimate(NamedTuple):
    """The statistics of `over_seeds` for one list of scores. An undefined value is NaN."""

    n: int
    mean: float
    std: float
    ci95: float


def estimate(scores: Iterable[float]) -> Estimate:
    values = np.fromiter(scores, float)
    n = len(values)
    std = float(values.std(ddof=1)) if n > 1 else math.nan
    mean = math.fsum(values) / n if n else math.nan
    return Estimate(n, mean, std, float(stdtrit(n - 1, 0.975)) * std / math.sqrt(max(n, 1)))


def paired_t(differences: Sequence[float]) -> float:
    """The two-sided p value of the paired t-test, or NaN if the differences do not vary."""
    n, mean, std, _ = estimate(differences)
    if not std > _ROUNDING * abs(mean):
        return math.nan
    return float(2 * stdtr(n - 1, -abs(mean) / std * math.sqrt(n)))


def sign_flip(differences: Sequence[float]) -> float:
    """The two-sided p value of the sign-flip test.

    It is the share of the 2ⁿ ways to sign the differences whose sum is at least as far from 0. With over
    `_MOST_EXACT` differences, it is estimated from random signs.
    """
    if not differences:
        return math.nan
    reach = abs(math.fsum(differences)) - _ROUNDING * math.fsum(map(abs, differences))
    if reach <= 0:
        return 1.0
    if len(differences) > _MOST_EXACT:
        signs = np.random.default_rng(0).choice([-1, 1], (_DRAWS, len(differences)))
        return float((1 + np.sum(np.abs(signs @ differences) >= reach)) / (1 + _DRAWS))
    # Every sum is a first-half sum plus a second-half sum, so only 2·2^(n/2) sums need computing.
    half = len(differences) // 2
    first, second = _signed_sums(differences[:half]), np.sort(_signed_sums(differences[half:]))
    above = len(second) - np.searchsorted(second, reach - first)
    return float(2 * above.sum() / 2 ** len(differences))


def _signed_sums(values: Sequence[float]) -> NDArray[np.float64]:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums + value, sums - value])
    return sums


def mann_whitney(a: Sequence[float], b: Sequence[float]) -> float:
    """The two-sided p value of the Mann-Whitney U test.

    The exact test is computed here, because SciPy's ignores ties, which are common on a small test set.
    """
    if not a or not b:
        return math.nan
    pooled = np.round([*a, *b], 12)
    if max(len(a), len(b)) > _MOST_EXACT:
        from scipy.stats import mannwhitneyu  # Slow to import.

        return float(mannwhitneyu(pooled[: len(a)], pooled[len(a) :], method="asymptotic").pvalue)
    ranks = (2 * pd.Series(pooled).rank()).to_numpy(int)  # Doubling makes tied ranks whole numbers.
    # `ways[k, s]` counts the ways to pick k scores whose ranks sum to s.
    ways = np.zeros((len(a) + 1, ranks.sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    distances = np.abs(np.arange(ways.shape[1]) - len(a) * (len(pooled) + 1))
    return float(ways[-1, distances >= distances[ranks[: len(a)].sum()]].sum() / ways[-1].sum())


def least_p_paired(pairs: int) -> float:
    """The smallest p value that an exact two-sided paired test can give, whatever the scores."""
    return min(1, 2 / 2**pairs)


def least_p_unpaired(first: int, second: int) -> float:
    """The smallest p value that an exact two-sided test can give for two samples of these sizes."""
    return min(1, 2 / math.comb(first + second, first))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm-adjusted p values, in the order given. A NaN stays NaN, and does not count as a test."""
    given = np.array(p_values, float)
    order = np.argsort(given)[: np.isfinite(given).sum()]
    given[order] = np.maximum.accumulate(given[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return given.tolist()


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Spearman's coefficient, in which ties share their mean rank. NaN if either list is constant."""
    if len({*first}) < 2 or len({*second}) < 2:
        return math.nan
    return float(pd.Series(first).rank().corr(pd.Series(second).rank()))

"""Bootstrap intervals over patients and seeds.

`docs/reference/metrics.md` gives the method, and `docs/results.md` its coverage.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ncray.scoring.sums import Counts, Floats, mean_of_defined

DRAWS = 2_000
_AT_ONCE = 100  # Writing one draw at a time would be slow, since a draw is a column.
_ENDS = (0.025, 0.975)


class Interval(NamedTuple):
    n: int  # The number of seeds.
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan


def patient_draws(patients: int) -> Counts:
    """How often each patient is in each draw. NumPy keeps `RandomState`'s stream the same in all releases."""
    random, counts_ub = np.random.RandomState(0), np.empty((patients, DRAWS), np.uint8)
    for start in range(0, DRAWS, _AT_ONCE):
        drawn = (random.randint(patients, size=patients) for _ in range(_AT_ONCE))
        counts_bu = np.array([np.bincount(each, minlength=patients).astype(np.uint8) for each in drawn])
        counts_ub[:, start : start + _AT_ONCE] = counts_bu.T
    return counts_ub


@np.errstate(invalid="ignore", divide="ignore")
def interval(scores_s: Floats, draws_sb: Floats) -> Interval:
    """The 95% interval of the mean, from each seed's score and its scores in the draws of patients."""
    seeds = len(scores_s)
    if not seeds:
        return Interval(0)
    means_b = mean_of_defined(draws_sb) + _seed_draws(scores_s, draws_sb)
    defined = means_b[np.isfinite(means_b)]
    ends = np.quantile(defined, _ENDS) if len(defined) else (math.nan, math.nan)
    return Interval(seeds, math.fsum(scores_s) / seeds, *map(float, ends))


def _seed_draws(scores_s: Floats, draws_sb: Floats) -> Floats:
    """Draws of how far other seeds would move the mean.

    Resampling three seeds can never go beyond them, so its 95% interval misses about one time in four. The
    draws are therefore from Student's t. Seeds also differ by erring on other patients, and the draws of
    patients already hold that part of their variance.
    """
    seeds = len(scores_s)
    if seeds == 1:
        return np.zeros(DRAWS)
    shifts_sb = draws_sb - scores_s[:, None]
    by_patients = np.nan_to_num(mean_of_defined(shifts_sb.var(axis=0, ddof=1)))
    variance = max(scores_s.var(ddof=1) - by_patients, 0)
    quantiles_b = np.random.RandomState(1).permutation((np.arange(DRAWS) + 0.5) / DRAWS)
    return math.sqrt(variance / seeds) * stdtrit(seeds - 1, quantiles_b)

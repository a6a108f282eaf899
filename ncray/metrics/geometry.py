"""NC2 and NC3: functions of the K×d class means and head weights alone. Zero is fully collapsed.

A zero denominator gives NaN or infinity here, which the caller reports as undefined.
"""

import math

import numpy as np
from numpy.linalg import norm

from ncray.metrics.host import Floats


def singular_ratio(means_kd: Floats) -> float:
    """σ₁/σ_K − 1 of the uncentred means (Mouheb et al. at K = 2): 0 if orthogonal and equally long."""
    classes, width = means_kd.shape
    values = np.linalg.svdvals(means_kd)
    if width < classes or values[-1] <= 1e-10 * values[0]:
        return math.nan
    return values[0] / values[-1] - 1


def etf_distance(gram_kk: Floats) -> float:
    """‖A/‖A‖ − (I − 11ᵀ/K)/√(K−1)‖: the distance from a simplex equiangular tight frame (Zhu et al.)."""
    classes = len(gram_kk)
    simplex_kk = (np.eye(classes) - 1 / classes) / math.sqrt(classes - 1)
    return float(norm(gram_kk / norm(gram_kk) - simplex_kk))


def equinorm(rows_kd: Floats) -> float:
    """The standard deviation of the rows' lengths, divided by their mean (Papyan et al.)."""
    lengths_k = norm(rows_kd, axis=1)
    return lengths_k.std(ddof=1) / lengths_k.mean()


def equiangle(rows_kd: Floats) -> float:
    """Mean over pairs of rows of |cosine + 1/(K−1)| (Papyan et al.)."""
    unit_kd = rows_kd / norm(rows_kd, axis=1, keepdims=True)
    return mean_over_pairs(np.abs(unit_kd @ unit_kd.T + 1 / (len(rows_kd) - 1)))


def duality_gap(weight_kd: Floats, centred_kd: Floats) -> float:
    """‖W/‖W‖ − M/‖M‖‖, not squared (Mouheb et al.)."""
    return float(norm(weight_kd / norm(weight_kd) - centred_kd / norm(centred_kd)))


def mean_over_pairs(symmetric_kk: Floats) -> float:
    return symmetric_kk[np.triu_indices_from(symmetric_kk, 1)].mean()


def distances(means_kd: Floats) -> Floats:
    """The distance between every two rows."""
    return np.stack([norm(means_kd - mean_d, axis=1) for mean_d in means_kd])

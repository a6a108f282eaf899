"""NC2 and NC3: functions of the K×d class means and head weights alone. Zero is fully collapsed.

A zero denominator gives NaN or infinity here, which the caller reports as undefined.
"""

import math

import torch
from torch import Tensor


def singular_ratio(means_kd: Tensor) -> Tensor:
    """σ₁/σ_K − 1 of the uncentred means (Mouheb et al. at K = 2): 0 if orthogonal and equally long."""
    classes, width = means_kd.shape
    values = torch.linalg.svdvals(means_kd)
    if width < classes or values[-1] <= 1e-10 * values[0]:
        return torch.tensor(math.nan)
    return values[0] / values[-1] - 1


def etf_distance(gram_kk: Tensor) -> Tensor:
    """‖A/‖A‖ − (I − 11ᵀ/K)/√(K−1)‖: the distance from a simplex equiangular tight frame (Zhu et al.)."""
    classes = len(gram_kk)
    simplex_kk = (torch.eye(classes).to(gram_kk) - 1 / classes) / math.sqrt(classes - 1)
    return (gram_kk / gram_kk.norm() - simplex_kk).norm()


def equinorm(rows_kd: Tensor) -> Tensor:
    """The standard deviation of the rows' lengths, divided by their mean (Papyan et al.)."""
    lengths_k = rows_kd.norm(dim=1)
    return lengths_k.std() / lengths_k.mean()


def equiangle(rows_kd: Tensor) -> Tensor:
    """Mean over pairs of rows of |cosine + 1/(K−1)| (Papyan et al.)."""
    unit_kd = rows_kd / rows_kd.norm(dim=1, keepdim=True)
    return mean_over_pairs((unit_kd @ unit_kd.T + 1 / (len(rows_kd) - 1)).abs())


def duality_gap(weight_kd: Tensor, centred_kd: Tensor) -> Tensor:
    """‖W/‖W‖ − M/‖M‖‖, not squared (Mouheb et al.)."""
    return (weight_kd / weight_kd.norm() - centred_kd / centred_kd.norm()).norm()


def mean_over_pairs(symmetric_kk: Tensor) -> Tensor:
    return symmetric_kk[torch.ones_like(symmetric_kk, dtype=torch.bool).triu(1)].mean()


def distances(points_nd: Tensor, means_kd: Tensor) -> Tensor:
    """Compute from differences. The faster matrix form is imprecise if features share a large offset."""
    return torch.cdist(points_nd, means_kd, compute_mode="donot_use_mm_for_euclid_dist")

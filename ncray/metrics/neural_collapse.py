"""Neural Collapse in float64, exact however the rows are split into batches and workers.

One pass over the features finds the class means and a second adds up what depends on them.
Both are plain sums, so workers only add theirs together. `docs/metrics.md` has every formula.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncray.metrics import geometry

MetricValues = dict[str, float | None]

NAMES = (
    *("nc1", "nc2", "nc3", "nc4"),
    *("nc1_sample_mean", "nc1_trace_ratio", "nc1_cdnv", "nc1_dist"),
    *("nc2_etf_means", "nc2_etf_w", "nc2_etf_w_centred"),
    *("nc2_equinorm_means", "nc2_equinorm_w", "nc2_equiangle_means", "nc2_equiangle_w"),
    *("nc3_sample_mean", "nc3_etf", "nc3_etf_sample_mean", "nc4_with_bias", "nc_classes", "nc_rank"),
)
_SHARED = ("nc1", "nc1_dist", "nc4")
_ROWS_AT_ONCE = 2048
_Batches = Sequence[tuple[Tensor, Tensor]]


def collapse(features: Any, labels: Any, weight: Any, bias: Any = None) -> MetricValues:
    """Every Neural Collapse metric of a model, from tensors or arrays. Lower is more collapsed.

    `features` (n×d) is the input of the last linear layer and `labels` (n) holds class numbers.
    `weight` (K×d) and `bias` (K) are that layer's; a single-logit binary head has one row.
    An undefined metric is `None`. Features or weights that are not finite make them all so, with a warning.
    """
    features_nd = _tensor(features)
    labels_n, weight_kd = (_tensor(given).to(features_nd.device) for given in (labels, weight))
    if weight_kd.ndim == 1:
        weight_kd = weight_kd[None]
    if features_nd.ndim != 2 or weight_kd.ndim != 2 or weight_kd.shape[1] != features_nd.shape[1]:
        raise ValueError(
            f"features must be n×d and weight K×d, got {tuple(features_nd.shape)} "
            f"and {tuple(weight_kd.shape)}"
        )
    if labels_n.shape != features_nd.shape[:1]:
        raise ValueError(f"expected {len(features_nd)} labels in one dimension, got {tuple(labels_n.shape)}")
    bias_k = weight_kd.new_zeros(len(weight_kd)) if bias is None else _tensor(bias).reshape(-1)
    if len(bias_k) != len(weight_kd):
        raise ValueError(f"expected a bias for each of the {len(weight_kd)} weight rows, got {len(bias_k)}")
    weight_kd, bias_k = two_sided(weight_kd.double(), bias_k.to(features_nd.device, torch.float64))
    classes_n = labels_n.long()
    if ((classes_n != labels_n) | (classes_n < 0) | (classes_n >= len(weight_kd))).any():
        raise ValueError(f"labels must be whole numbers from 0 to {len(weight_kd) - 1}")
    return collapse_over_workers(features_nd, classes_n, weight_kd, bias_k, total=lambda sums: sums)


def two_sided(weight_kd: Tensor, bias_k: Tensor) -> tuple[Tensor, Tensor]:
    """A single-logit head as two opposite rows, which keeps its predictions and probabilities."""
    if len(weight_kd) > 1:
        return weight_kd, bias_k
    return torch.cat([-weight_kd, weight_kd]) / 2, torch.cat([-bias_k, bias_k]) / 2


def collapse_over_workers(
    features_nd: Tensor,
    labels_n: Tensor,
    weight_kd: Tensor,
    bias_k: Tensor,
    total: Callable[[Tensor], Tensor],
    rows_at_once: int = _ROWS_AT_ONCE,
) -> MetricValues:
    """`collapse` over all workers' rows. Each worker passes its own, and `total` is an all-reduce."""
    weight_kd, bias_k = weight_kd.double(), bias_k.double()
    batches = _batches(features_nd, labels_n, rows_at_once)
    counts_k, sums_kd = _class_sums(batches, weight_kd, total)

    scores: MetricValues = dict.fromkeys(NAMES)
    if not all(values.isfinite().all() for values in (sums_kd, weight_kd, bias_k)):
        warnings.warn("Neural Collapse is undefined: the features or the head are not finite", stacklevel=3)
        return scores
    classes = _Classes(counts_k, sums_kd)
    scores["nc_classes"] = len(classes.ids)
    if len(classes.ids) >= 2:
        values = _of_samples(batches, classes.counts_k, classes, weight_kd, bias_k, total)
        values |= _of_means(classes, weight_kd)
        scores |= {name: value.item() for name, value in values.items() if value.isfinite()}
    return scores


def collapse_by_group(
    features_nd: Tensor,
    labels_n: Tensor,
    members_gn: Tensor,
    weight_kd: Tensor,
    bias_k: Tensor,
    total: Callable[[Tensor], Tensor],
    rows_at_once: int = _ROWS_AT_ONCE,
) -> list[MetricValues]:
    """Each group's collapse about the overall class means. Names ending in `_own` use the group's means."""
    weight_kd, bias_k = weight_kd.double(), bias_k.double()
    classes = _Classes(*_class_sums(_batches(features_nd, labels_n, rows_at_once), weight_kd, total))
    by_group = []
    for members_n in members_gn:
        features, labels = features_nd[members_n], labels_n[members_n]
        own = collapse_over_workers(features, labels, weight_kd, bias_k, total, rows_at_once)
        scores: MetricValues = dict.fromkeys(_SHARED)
        if len(classes.ids) >= 2 and classes.means_kd.isfinite().all():
            batches, counts_k = _batches(features, labels, rows_at_once), _counts(labels, weight_kd, total)
            shared = _of_samples(batches, counts_k[classes.ids], classes, weight_kd, bias_k, total)
            scores |= {name: shared[name].item() for name in _SHARED if shared[name].isfinite()}
        by_group.append(scores | {f"{name}_own": own[name] for name in ("nc1", "nc2", "nc3")})
    return by_group


def _batches(features_nd: Tensor, labels_n: Tensor, rows_at_once: int) -> _Batches:
    return list(zip(features_nd.split(rows_at_once), labels_n.split(rows_at_once), strict=True))


def _counts(labels_n: Tensor, weight_kd: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    return total(torch.bincount(labels_n, minlength=len(weight_kd)))


def _class_sums(
    batches: _Batches, weight_kd: Tensor, total: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    sums_kd = torch.zeros_like(weight_kd)
    for features, labels in batches:
        sums_kd.index_add_(0, labels, features.double())
    return _counts(torch.cat([labels for _, labels in batches]), weight_kd, total), total(sums_kd)


class _Classes:
    """The means of the classes that have samples."""

    def __init__(self, counts_k: Tensor, sums_kd: Tensor) -> None:
        self.ids = counts_k.nonzero()[:, 0]
        self.row_of_class = (counts_k > 0).cumsum(0) - 1
        self.counts_k = counts_k[self.ids]
        self.means_kd = sums_kd[self.ids] / self.counts_k[:, None]
        self.centred_kd = self._about(self.means_kd.mean(0))
        self.sample_centred_kd = self._about(sums_kd.sum(0) / counts_k.sum())

    def _about(self, centre_d: Tensor) -> Tensor:
        centred_kd = self.means_kd - centre_d
        # Means that differ only by rounding are treated as equal, which leaves their geometry undefined.
        return centred_kd * (centred_kd.norm() > 1e-12 * self.means_kd.norm())

    def whitening(self, centred_kd: Tensor) -> Tensor:
        """The d×r matrix whose columns are v_j/s_j, from the SVD of the centred means.

        A pseudo-inverse of Σ_B would either invert rounding noise or drop the direction between two
        confused classes, and be wrong by orders of magnitude. So the rank has its own rule.
        """
        _, values, directions = torch.linalg.svd(centred_kd, full_matrices=False)
        floor = torch.maximum(1e-6 * values[0], 1e-12 * self.means_kd.norm(dim=1).max())
        rank = min(int((values > floor).sum()), len(centred_kd) - 1)
        return (directions[:rank] / values[:rank, None]).T


def _of_samples(
    batches: _Batches,
    counts_k: Tensor,
    classes: _Classes,
    weight_kd: Tensor,
    bias_k: Tensor,
    total: Callable[[Tensor], Tensor],
) -> dict[str, Tensor]:
    """NC1 and NC4, which need every sample and the final means. `counts_k` describes `batches`."""
    means_kd = classes.means_kd
    whiten_dr, sample_whiten_dr = map(classes.whitening, (classes.centred_kd, classes.sample_centred_kd))
    sums_k6 = means_kd.new_zeros(len(means_kd), 6)
    for features, labels in batches:
        features_nd, rows_n = features.double(), classes.row_of_class[labels]
        residuals_nd = features_nd - means_kd[rows_n]
        lengths_n = residuals_nd.norm(dim=1)
        nearest_n = classes.ids[geometry.distances(features_nd, means_kd).argmin(1)]
        logits_nk = features_nd @ weight_kd.T
        terms = [
            (residuals_nd @ whiten_dr).square().sum(1),
            (residuals_nd @ sample_whiten_dr).square().sum(1),
            lengths_n,
            logits_nk.argmax(1) != nearest_n,
            (logits_nk + bias_k).argmax(1) != nearest_n,
            lengths_n.square(),
        ]
        sums_k6.index_add_(0, rows_n, torch.stack(terms, dim=1))
    sums_k6 = total(sums_k6)

    nc1, nc1_sample_mean, nc1_dist, nc4, nc4_with_bias, within = sums_k6.sum(0) / counts_k.sum()
    variances_k = sums_k6[:, -1] / counts_k
    gaps_kk = geometry.distances(classes.centred_kd, classes.centred_kd)
    undefined = torch.tensor(math.nan)
    return {
        "nc1": nc1 if whiten_dr.numel() else undefined,
        "nc1_sample_mean": nc1_sample_mean if sample_whiten_dr.numel() else undefined,
        "nc1_trace_ratio": within / classes.centred_kd.square().sum(1).mean(),
        "nc1_cdnv": geometry.mean_over_pairs((variances_k[:, None] + variances_k) / (2 * gaps_kk.square())),
        "nc1_dist": nc1_dist,
        "nc4": nc4,
        "nc4_with_bias": nc4_with_bias,
        "nc_rank": torch.tensor(whiten_dr.shape[1]),
    }


def _of_means(classes: _Classes, head_kd: Tensor) -> dict[str, Tensor]:
    """NC2 and NC3, over the classes that have samples."""
    weight_kd, centred_kd = head_kd[classes.ids], classes.centred_kd
    centred_weight_kd = weight_kd - weight_kd.mean(0)
    return {
        "nc2": geometry.singular_ratio(classes.means_kd),
        "nc2_etf_means": geometry.etf_distance(centred_kd @ centred_kd.T),
        "nc2_etf_w": geometry.etf_distance(weight_kd @ weight_kd.T),
        "nc2_etf_w_centred": geometry.etf_distance(centred_weight_kd @ centred_weight_kd.T),
        "nc2_equinorm_means": geometry.equinorm(centred_kd),
        "nc2_equinorm_w": geometry.equinorm(weight_kd),
        "nc2_equiangle_means": geometry.equiangle(centred_kd),
        "nc2_equiangle_w": geometry.equiangle(weight_kd),
        "nc3": geometry.duality_gap(weight_kd, centred_kd),
        "nc3_sample_mean": geometry.duality_gap(weight_kd, classes.sample_centred_kd),
        "nc3_etf": geometry.etf_distance(weight_kd @ centred_kd.T),
        "nc3_etf_sample_mean": geometry.etf_distance(weight_kd @ classes.sample_centred_kd.T),
    }


def _tensor(given: Any) -> Tensor:
    # NumPy reads a list of Python floats as float64, where torch would use float32.
    return given.detach() if isinstance(given, Tensor) else torch.from_numpy(np.array(given))

"""Neural Collapse in float64, exact however the rows are split into batches and workers.

One pass over the features finds the class means and a second adds up the terms that depend on them.
Both give plain sums, which are added over the workers. `docs/reference/metrics.md` has every formula.
"""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncray.metrics import geometry
from ncray.metrics.class_sums import Classes, Total, WorkerRows
from ncray.metrics.host import MetricValues, defined

NAMES = (
    *("nc1", "nc2", "nc3", "nc4"),
    *("nc1_sample_mean", "nc1_trace_ratio", "nc1_cdnv", "nc1_dist"),
    *("nc2_etf_means", "nc2_etf_w", "nc2_etf_w_centred"),
    *("nc2_equinorm_means", "nc2_equinorm_w", "nc2_equiangle_means", "nc2_equiangle_w"),
    *("nc3_sample_mean", "nc3_etf", "nc3_etf_sample_mean", "nc4_with_bias", "nc_classes", "nc_rank"),
)
_SHARED = ("nc1", "nc1_dist", "nc4")
ROWS_AT_ONCE = 2048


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


@np.errstate(all="ignore")
def collapse_over_workers(
    features_nd: Tensor,
    labels_n: Tensor,
    weight_kd: Tensor,
    bias_k: Tensor,
    total: Total,
    rows_at_once: int = ROWS_AT_ONCE,
) -> MetricValues:
    """`collapse` over all workers' rows. Each worker passes its rows, and `total` is an all-reduce."""
    return _collapse(WorkerRows(features_nd, labels_n, weight_kd, bias_k, total, rows_at_once))


@np.errstate(all="ignore")
def collapse_by_group(
    features_nd: Tensor,
    labels_n: Tensor,
    members_gn: Tensor,
    weight_kd: Tensor,
    bias_k: Tensor,
    total: Total,
    rows_at_once: int = ROWS_AT_ONCE,
) -> list[MetricValues]:
    """Each group's collapse about the overall class means. Names ending in `_own` use the group's means."""
    classes = WorkerRows(features_nd, labels_n, weight_kd, bias_k, total, rows_at_once).classes()
    by_group = []
    for members_n in members_gn:
        samples = WorkerRows(
            features_nd[members_n], labels_n[members_n], weight_kd, bias_k, total, rows_at_once
        )
        about_group_means = _collapse(samples)
        shared = defined(_of_samples(samples, classes)) if classes.finite and len(classes.ids) >= 2 else {}
        scores = {name: shared.get(name) for name in _SHARED}
        by_group.append(scores | {f"{name}_own": about_group_means[name] for name in ("nc1", "nc2", "nc3")})
    return by_group


def _collapse(samples: WorkerRows) -> MetricValues:
    classes = samples.classes()
    scores: MetricValues = dict.fromkeys(NAMES)
    if not classes.finite:
        warnings.warn("Neural Collapse is undefined: the features or the head are not finite", stacklevel=5)
        return scores
    scores["nc_classes"] = len(classes.ids)
    if len(classes.ids) >= 2:
        scores |= defined(_of_samples(samples, classes) | _of_means(classes))
    return scores


def _of_samples(samples: WorkerRows, classes: Classes) -> dict[str, float]:
    """NC1 and NC4, which need every sample and the final means."""
    whiten_dr, sample_whiten_dr = map(classes.whitening, (classes.centred_kd, classes.sample_centred_kd))
    counts_k, sums_k6 = samples.sums_about(classes, [whiten_dr, sample_whiten_dr])
    nc1, nc1_sample_mean, nc1_dist, nc4, nc4_with_bias, within = sums_k6.sum(0) / counts_k.sum()
    variances_k = sums_k6[:, -1] / counts_k
    gaps_kk = geometry.distances(classes.centred_kd)
    return {
        "nc1": nc1 if whiten_dr.size else np.nan,
        "nc1_sample_mean": nc1_sample_mean if sample_whiten_dr.size else np.nan,
        "nc1_trace_ratio": within / np.square(classes.centred_kd).sum(1).mean(),
        "nc1_cdnv": geometry.mean_over_pairs((variances_k[:, None] + variances_k) / (2 * gaps_kk**2)),
        "nc1_dist": nc1_dist,
        "nc4": nc4,
        "nc4_with_bias": nc4_with_bias,
        "nc_rank": whiten_dr.shape[1],
    }


def _of_means(classes: Classes) -> dict[str, float]:
    """NC2 and NC3, over the classes that have samples."""
    weight_kd, centred_kd = classes.weight_kd, classes.centred_kd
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

"""Neural Collapse in float64, exact however the rows are split into batches and workers.

One pass over the features finds the class means and a second adds up the terms that depend on them.
Both give plain sums, which are added over the workers. `docs/reference/metrics.md` has every formula.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncray.metrics import geometry
from ncray.metrics.class_sums import Classes, Head, Sums, Total, WorkerRows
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
    subsets: Mapping[str, Tensor] | None = None,
) -> MetricValues:
    """`collapse` over all workers' rows. Each worker passes its rows, and `total` is an all-reduce.

    Each mask in `subsets` adds `nc1_<name>` and `nc4_<name>`: of those rows, about the means of all rows.
    """
    samples = WorkerRows(features_nd, labels_n, len(weight_kd), total, rows_at_once)
    return _collapse(samples, (weight_kd, bias_k), subsets or {})


@np.errstate(all="ignore")
def collapse_without_head(
    features_nd: Tensor, labels_n: Tensor, classes: int, total: Total, rows_at_once: int = ROWS_AT_ONCE
) -> MetricValues:
    """`nc1`, `nc2` and `nc2_etf_means` over all workers' rows, for any layer and any labels."""
    samples = WorkerRows(features_nd, labels_n, classes, total, rows_at_once)
    means = samples.classes()
    if not means.finite or len(means.ids) < 2:
        return dict.fromkeys(("nc1", "nc2", "nc2_etf_means"))
    whiten_dr = means.whitening(means.centred_kd)
    return defined(
        {
            "nc1": samples.scatter(means, whiten_dr) if whiten_dr.size else np.nan,
            "nc2": geometry.singular_ratio(means.means_kd),
            "nc2_etf_means": geometry.etf_distance(means.centred_kd @ means.centred_kd.T),
        }
    )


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
    head, count = (weight_kd, bias_k), len(weight_kd)
    everyone = WorkerRows(features_nd, labels_n, count, total, rows_at_once)
    classes = everyone.classes(head)
    is_defined = classes.finite and len(classes.ids) >= 2
    shared = _of_samples(everyone, classes, head, members_gn)[1] if is_defined else [{}] * len(members_gn)
    by_group = []
    for members_n, about_all_means in zip(members_gn, shared, strict=True):
        samples = WorkerRows(features_nd[members_n], labels_n[members_n], count, total, rows_at_once)
        about_own_means = _collapse(samples, head, {})
        scores = {name: about_all_means.get(name) for name in _SHARED}
        by_group.append(scores | {f"{name}_own": about_own_means[name] for name in ("nc1", "nc2", "nc3")})
    return by_group


def _collapse(samples: WorkerRows, head: Head, subsets: Mapping[str, Tensor]) -> MetricValues:
    classes = samples.classes(head)
    scores: MetricValues = dict.fromkeys([*NAMES, *(f"nc{n}_{name}" for name in subsets for n in (1, 4))])
    if not classes.finite:
        warnings.warn("Neural Collapse is undefined: the features or the head are not finite", stacklevel=5)
        return scores
    scores["nc_classes"] = len(classes.ids)
    if len(classes.ids) < 2:
        return scores
    members_sn = torch.stack([*subsets.values()]) if subsets else None
    overall, by_subset = _of_samples(samples, classes, head, members_sn)
    for name, of_subset in zip(subsets, by_subset, strict=True):
        scores |= {f"nc1_{name}": of_subset["nc1"], f"nc4_{name}": of_subset["nc4"]}
    return scores | overall | defined(_of_means(classes))


def _of_samples(
    samples: WorkerRows, classes: Classes, head: Head, members_sn: Tensor | None
) -> tuple[MetricValues, list[MetricValues]]:
    """NC1 and NC4, which need every sample and the final means: of all rows, and of each of these subsets."""
    whiten_dr, sample_whiten_dr = map(classes.whitening, (classes.centred_kd, classes.sample_centred_kd))
    by_class, by_subset = samples.sums_about(classes, head, (whiten_dr, sample_whiten_dr), members_sn)

    def means(sums: Sums) -> dict[str, Any]:
        return {
            "nc1": sums.nc1 / sums.size if whiten_dr.size else np.nan,
            "nc1_sample_mean": sums.nc1_sample_mean / sums.size if sample_whiten_dr.size else np.nan,
            "nc1_trace_ratio": sums.square / sums.size / np.square(classes.centred_kd).sum(1).mean(),
            "nc1_dist": sums.length / sums.size,
            "nc4": sums.nc4 / sums.size,
            "nc4_with_bias": sums.nc4_with_bias / sums.size,
        }

    variances_k, gaps_kk = by_class.square / by_class.size, geometry.distances(classes.centred_kd)
    overall = means(Sums(*np.sum(by_class, axis=1))) | {
        "nc1_cdnv": geometry.mean_over_pairs((variances_k[:, None] + variances_k) / (2 * gaps_kk**2)),
        "nc_rank": whiten_dr.shape[1],
    }
    return defined(overall), [defined(means(Sums(*sums))) for sums in zip(*by_subset, strict=True)]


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

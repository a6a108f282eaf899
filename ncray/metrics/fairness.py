"""Scores of each group, the gaps between groups, and calibration error. A gap ignores undefined terms."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncray.metrics.host import Floats, MetricValues, defined, mean_of_defined, sums_by

GAPS = ("acc_gap", "f1_gap", "auroc_gap", "tpr_gap", "eq_odds_gap", "parity_gap")
_BINS = 15


def confusion_counts(logits_nk: Tensor, labels_n: Tensor, groups_n: Tensor, groups: int) -> Tensor:
    """For each group and class: the samples that have it, that are predicted as it, and that are both."""
    classes, predictions_n = logits_nk.shape[1], logits_nk.argmax(1)

    def count(classes_n: Tensor, counted_n: Tensor) -> Tensor:
        return sums_by(groups_n * classes + classes_n, counted_n, groups * classes).view(groups, classes)

    all_n, right_n = torch.ones_like(labels_n), (predictions_n == labels_n).long()
    return torch.stack([count(labels_n, all_n), count(predictions_n, all_n), count(labels_n, right_n)])


class GroupRates:
    """One-against-the-rest rates, from `confusion_counts`. A rate with no samples is NaN."""

    @np.errstate(invalid="ignore")
    def __init__(self, counts_3gk: Floats) -> None:
        self.actual_gk, self.predicted_gk, self.right_gk = counts_3gk
        self.binary = counts_3gk.shape[2] == 2
        self.sizes_g = self.actual_gk.sum(1)
        self.acc_g = self.right_gk.sum(1) / self.sizes_g
        self.f1, self.f1_g = self._f1(*counts_3gk.sum(1)), self._f1(*counts_3gk)
        self.tpr_gk = self.right_gk / self.actual_gk
        self.fpr_gk = (self.predicted_gk - self.right_gk) / (self.sizes_g[:, None] - self.actual_gk)
        self.predicted_share_gk = self.predicted_gk / self.sizes_g[:, None]

    def overall(self) -> MetricValues:
        return defined({"f1": self.f1, "classes_predicted": np.count_nonzero(self.predicted_gk.sum(0))})

    def gaps(self) -> MetricValues:
        tpr_gap_k = gap(self.tpr_gk)
        values = {
            "acc_gap": gap(self.acc_g),
            "f1_gap": gap(self.f1_g),
            "tpr_gap": tpr_gap_k[1] if self.binary else _highest(tpr_gap_k),
            "eq_odds_gap": _highest(np.concatenate([tpr_gap_k, gap(self.fpr_gk)])),
            "parity_gap": _highest(gap(self.predicted_share_gk)),
        }
        return defined(values)

    def of_group(self, group: int) -> MetricValues:
        values = {"n": int(self.sizes_g[group]), "acc": self.acc_g[group], "f1": self.f1_g[group]}
        if self.binary:
            values["positives"] = int(self.actual_gk[group, 1])
            values |= {"tpr": self.tpr_gk[group, 1], "fpr": self.fpr_gk[group, 1]}
        return defined(values)

    def _f1(self, actual_k: Floats, predicted_k: Floats, right_k: Floats) -> Any:
        """2TP/(2TP + FP + FN) of class 1, or its mean over the classes that occur."""
        f1_k = 2 * right_k / (actual_k + predicted_k)
        # Without positives the formula gives 0 for any false alarm, which would read as a failure.
        return np.where(actual_k > 0, f1_k, np.nan)[..., 1] if self.binary else mean_of_defined(f1_k)


def ece(logits_nk: Tensor, labels_n: Tensor) -> Tensor:
    """The expected calibration error.

    It is the size-weighted mean of |accuracy − confidence| over 15 bins (lo, hi] of the top probability.
    """
    confidence_n = logits_nk.double().softmax(1).amax(1)
    excess_n = confidence_n - (logits_nk.argmax(1) == labels_n).double()
    in_bin_bn = torch.arange(1, _BINS + 1, device=labels_n.device)[:, None] == (confidence_n * _BINS).ceil()
    return (in_bin_bn * excess_n).sum(1).abs().sum() / len(labels_n)


def gap(values_g: Floats) -> Floats:
    """The highest value minus the lowest over the first dimension, or NaN with under two defined values."""
    spread = _highest(values_g) + _highest(-values_g)
    return np.where(np.isfinite(values_g).sum(0) >= 2, spread, np.nan)


def _highest(values: Floats) -> Any:
    """The maximum over the first dimension, ignoring NaNs."""
    return np.fmax.reduce(values)

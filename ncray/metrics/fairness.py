"""Scores of each group, and the gaps between groups. An undefined term is left out of a gap."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ncray.metrics.accuracy import auroc
from ncray.metrics.neural_collapse import MetricValues

GAPS = ("acc_gap", "f1_gap", "auroc_gap", "tpr_gap", "eq_odds_gap", "parity_gap")
_BINS = 15


class Confusion:
    """One-against-the-rest counts for each class and group. A rate with no samples is NaN."""

    def __init__(self, logits_nk: Tensor, labels_n: Tensor, groups_n: Tensor, groups: int) -> None:
        classes, predictions_n = logits_nk.shape[1], logits_nk.argmax(1)

        def count(classes_n: Tensor, weights_n: Tensor | None = None) -> Tensor:
            counts = torch.bincount(groups_n * classes + classes_n, weights_n, minlength=groups * classes)
            return counts.view(groups, classes).double().cpu()

        self.binary = classes == 2
        self.actual_gk, self.predicted_gk = count(labels_n), count(predictions_n)
        self.right_gk = count(labels_n, (predictions_n == labels_n).double())
        self.sizes_g = self.actual_gk.sum(1)
        self.acc_g = self.right_gk.sum(1) / self.sizes_g
        self.f1_g = self._f1(self.right_gk, self.actual_gk, self.predicted_gk)
        self.tpr_gk = self.right_gk / self.actual_gk
        self.fpr_gk = (self.predicted_gk - self.right_gk) / (self.sizes_g[:, None] - self.actual_gk)

    def overall(self) -> MetricValues:
        right_k, actual_k, predicted_k = (
            counts.sum(0) for counts in (self.right_gk, self.actual_gk, self.predicted_gk)
        )
        f1 = self._f1(right_k, actual_k, predicted_k)
        return _defined({"f1": f1, "classes_predicted": predicted_k.count_nonzero()})

    def gaps(self) -> MetricValues:
        tpr_gap_k = _gap(self.tpr_gk)
        values = {
            "acc_gap": _gap(self.acc_g),
            "f1_gap": _gap(self.f1_g),
            "tpr_gap": tpr_gap_k[1] if self.binary else _highest(tpr_gap_k),
            "eq_odds_gap": _highest(torch.cat([tpr_gap_k, _gap(self.fpr_gk)])),
            "parity_gap": _highest(_gap(self.predicted_gk / self.sizes_g[:, None])),
        }
        return _defined(values)

    def of_group(self, group: int) -> MetricValues:
        values = {"n": self.sizes_g[group].long(), "acc": self.acc_g[group], "f1": self.f1_g[group]}
        if self.binary:
            values["positives"] = self.actual_gk[group, 1].long()
            values |= {"tpr": self.tpr_gk[group, 1], "fpr": self.fpr_gk[group, 1]}
        return _defined(values)

    def _f1(self, right_k: Tensor, actual_k: Tensor, predicted_k: Tensor) -> Tensor:
        """2TP/(2TP + FP + FN) of class 1, or its mean over the classes that occur."""
        f1_k = 2 * right_k / (actual_k + predicted_k)
        # Without positives the formula gives 0 for any false alarm, which would read as a failure.
        return f1_k.where(actual_k > 0, torch.nan)[..., 1] if self.binary else f1_k.nanmean(-1)


def auroc_by_group(
    logits_nk: Tensor, labels_n: Tensor, members_gn: Tensor
) -> tuple[list[MetricValues], MetricValues]:
    """Each group's AUROC, and the gap between the highest and the lowest."""
    areas = [auroc(logits_nk[members_n], labels_n[members_n]) for members_n in members_gn]
    known = [area for area in areas if area is not None]
    gap = max(known) - min(known) if len(known) >= 2 else None
    return [{"auroc": area} for area in areas], {"auroc_gap": gap}


def ece(logits_nk: Tensor, labels_n: Tensor) -> float:
    """The size-weighted mean of |accuracy − confidence| over 15 bins (lo, hi] of the top probability."""
    confidence_n = logits_nk.double().softmax(1).amax(1)
    bins_n = (confidence_n * _BINS).ceil().long()
    excess_n = confidence_n - (logits_nk.argmax(1) == labels_n).double()
    return torch.bincount(bins_n, excess_n).abs().sum().item() / len(labels_n)


def _highest(values: Tensor) -> Tensor:
    """The maximum over the first dimension, ignoring NaNs."""
    return values.nan_to_num(-torch.inf).amax(0).nan_to_num(neginf=torch.nan)


def _gap(values_g: Tensor) -> Tensor:
    spread = _highest(values_g) + _highest(-values_g)
    return spread.where(values_g.isfinite().sum(0) >= 2, torch.nan)


def _defined(values: Mapping[str, Tensor]) -> MetricValues:
    return {name: value.item() if value.isfinite() else None for name, value in values.items()}

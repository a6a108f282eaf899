"""Every score of a split's predictions, with one transfer from the device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.metrics.accuracy import accuracy, auroc
from ncray.metrics.fairness import GroupRates, confusion_counts, ece, gap
from ncray.metrics.host import MetricValues, defined, to_host
from ncray.scoring.factors import Factors


class SplitScores(NamedTuple):
    finite: bool  # If a logit is not finite, the scores mean nothing.
    overall: MetricValues
    gaps: MetricValues
    by_group: list[MetricValues]
    right: list[list[int]]  # The number of correct predictions by label and group.


def score(
    logits_nk: Tensor,
    labels_n: Tensor,
    groups_n: Tensor,
    groups: int,
    aligned_k: Sequence[int] | None = None,
    by_group: bool = False,
    factors: Factors | None = None,
) -> SplitScores:
    """Score one split's logits.

    `loss` is the plain mean cross-entropy. `by_group` adds each group's scores, and `auroc_gap`.
    """
    logits_nk = logits_nk.double()
    subsets = [None, *(groups_n == group for group in range(groups) if by_group)]
    sums = to_host(
        finite=logits_nk.isfinite().all(),
        loss=cross_entropy(logits_nk, labels_n, reduction="none").mean(),
        ece=ece(logits_nk, labels_n),
        areas=torch.stack([auroc(logits_nk, labels_n, among_n) for among_n in subsets]),
        counts=confusion_counts(logits_nk, labels_n, groups_n, groups),
    )
    confusion, area, areas_g = GroupRates(sums["counts"]), sums["areas"][0], sums["areas"][1:]
    overall = defined({"loss": sums["loss"]})
    overall |= accuracy(confusion.right_gk.T, confusion.actual_gk.T, aligned_k, factors)
    overall |= confusion.overall() | defined({"auroc": area, "ece": sums["ece"]})
    gaps = confusion.gaps() | (defined({"auroc_gap": gap(areas_g)}) if by_group else {})
    of_groups = [
        confusion.of_group(group) | defined({"auroc": area_of_group})
        for group, area_of_group in enumerate(areas_g)
    ]
    return SplitScores(
        bool(sums["finite"]), overall, gaps, of_groups, confusion.right_gk.T.astype(int).tolist()
    )

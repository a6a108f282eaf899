"""Accuracy over samples, classes and cells. A cell is a (label, group) pair; empty ones are left out."""

import torch
from torch import Tensor
from torch.nn import functional

from ncray.metrics.neural_collapse import MetricValues


def accuracy(logits_nk: Tensor, labels_n: Tensor, groups_n: Tensor, aligned_k: Tensor | None) -> MetricValues:
    """Accuracies as fractions, and the plain mean cross-entropy as `loss`.

    `aligned_k` holds the group tied to each class. Without it, aligned and conflicting are undefined.
    """
    classes, groups = logits_nk.shape[1], int(groups_n.max()) + 1
    cells_n = labels_n * groups + groups_n

    def count(cells: Tensor) -> Tensor:
        return torch.bincount(cells, minlength=classes * groups).view(classes, groups).double()

    sizes_kg, right_kg = count(cells_n), count(cells_n[logits_nk.argmax(1) == labels_n])
    cells_kg = right_kg / sizes_kg
    filled_kg = sizes_kg > 0
    worst = cells_kg[filled_kg].min()
    values = {
        "loss": functional.cross_entropy(logits_nk.double(), labels_n),
        "acc": right_kg.sum() / sizes_kg.sum(),
        "acc_balanced": (right_kg.sum(1) / sizes_kg.sum(1)).nanmean(),
        "acc_unbiased": cells_kg.nanmean(),
        "acc_worst_group": worst,
        "worst_group_size": sizes_kg[cells_kg == worst].min().long(),
    }
    if aligned_k is not None:
        tied_kg = aligned_k[:, None] == torch.arange(groups, device=aligned_k.device)
        values["acc_aligned"] = cells_kg[tied_kg].nanmean()
        values["acc_conflicting"] = cells_kg[~tied_kg].nanmean()
    defined = {name: value.item() for name, value in values.items() if value.isfinite()}
    return {name: defined.get(name) for name in (*values, "acc_aligned", "acc_conflicting")}


def auroc(logits_nk: Tensor, labels_n: Tensor) -> float | None:
    """With two classes, of logit 1 − logit 0. Otherwise the mean of one against the rest, by softmax.

    Ties count a half. A class that lacks positives or negatives is left out.
    """
    logits_nk = logits_nk.double()
    binary = logits_nk.shape[1] == 2
    scores = {1: logits_nk[:, 1] - logits_nk[:, 0]} if binary else dict(enumerate(logits_nk.softmax(1).T))
    areas = []
    for label, scores_n in scores.items():
        positives, negatives = scores_n[labels_n == label], scores_n[labels_n != label]
        if len(positives) and len(negatives):
            ranked = positives.sort().values  # Positives are usually fewer, so sorting them is cheaper.
            beaten = sum(
                torch.searchsorted(ranked, negatives, side=side).sum().item() for side in ("left", "right")
            )
            areas.append(1 - beaten / (2 * len(positives) * len(negatives)))
    return sum(areas) / len(areas) if areas else None

"""Accuracy over samples, classes and cells. A cell is a (label, group) pair; empty ones are left out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ncray.metrics.host import Floats, MetricValues, defined, mean_of_defined
from ncray.scoring.factors import Factors, tied_cells
from ncray.scoring.names import OF_CELLS


@np.errstate(invalid="ignore")
def accuracy(
    right_kg: Floats, sizes_kg: Floats, aligned_k: Sequence[int] | None, factors: Factors | None = None
) -> MetricValues:
    """Accuracies as fractions, from each cell's number of correct predictions and its size.

    `aligned_k` holds the group tied to each class. Without it, aligned and conflicting are undefined.
    Each of `factors` gets the accuracies over its own cells, as in `acc_conflicting/left`.
    """
    cells_kg = right_kg / sizes_kg
    worst = np.nanmin(cells_kg)
    values = {
        "acc": right_kg.sum() / sizes_kg.sum(),
        "acc_balanced": mean_of_defined(right_kg.sum(1) / sizes_kg.sum(1)),
        "acc_unbiased": mean_of_defined(cells_kg.flatten()),
        "acc_worst_group": worst,
        "worst_group_size": int(sizes_kg[cells_kg == worst].min()),
        "acc_aligned": np.nan,
        "acc_conflicting": np.nan,
    }
    factors = factors or {}
    if aligned_k is not None:
        tied = tied_cells(aligned_k, sizes_kg.shape[1], factors.values())
        values |= {f"acc_{kind}": mean_of_defined(cells_kg[mask_kg]) for kind, mask_kg in tied.items()}
    scores = defined(values)
    for name, factor in factors.items():
        alone = accuracy(factor.summed(right_kg), factor.summed(sizes_kg), factor.aligned)
        scores |= {f"{score}/{name}": alone[score] for score in OF_CELLS}
    return scores


def auroc(logits_nk: Tensor, labels_n: Tensor, among_n: Tensor | None = None) -> Tensor:
    """The area under the ROC curve.

    With two classes, samples are ranked by logit 1 − logit 0. With more, the area is the mean over classes of
    one against the rest, by softmax.

    Ties count a half. A class that lacks positives or negatives is left out, and with none left the area is
    NaN. `among_n` marks the samples to score, which by default are all.
    """
    logits_nk = logits_nk.double()
    classes_k = torch.arange(logits_nk.shape[1], device=labels_n.device)
    if len(classes_k) == 2:
        classes_k, scores_kn = classes_k[1:], (logits_nk[:, 1] - logits_nk[:, 0])[None]
        label_scores_n = scores_kn[0]
    else:
        scores_kn = logits_nk.softmax(1).T.contiguous()
        label_scores_n = scores_kn.gather(0, labels_n[None])[0]
    positive_kn = classes_k[:, None] == labels_n
    negative_kn = ~positive_kn
    if among_n is not None:
        positive_kn, negative_kn = positive_kn & among_n, negative_kn & among_n
    # A sample is a positive of its own class alone, so one sort ranks the positives of every class.
    ranked_n, order_n = label_scores_n.sort()
    positives_before_kn = torch.nn.functional.pad(positive_kn[:, order_n].cumsum(1), (1, 0))
    below_kn, not_above_kn = (
        positives_before_kn.gather(1, torch.searchsorted(ranked_n, scores_kn, side=side))
        for side in ("left", "right")
    )
    beaten_k = ((below_kn + not_above_kn) * negative_kn).sum(1).double()
    return (1 - beaten_k / (2 * positive_kn.sum(1) * negative_kn.sum(1))).nanmean()

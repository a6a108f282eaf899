"""The pulling and forcing parts of the cross-entropy's gradient (Wang et al., CVPR 2024).

With p the softmax of the training logits and z the feature, the summed loss has this gradient on the head's
row k:

    pull_k = −Σ_{y = k} (1 − p[k]) · z    plus    force_k = Σ_{y ≠ k} p[k] · z
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ncray.metrics.host import MetricValues, defined, to_host

KINDS = ("aligned", "conflicting")
NAMES = (
    *(f"grad_{part}_{kind}" for part in ("pull", "force", "residual") for kind in KINDS),
    "grad_conflicting_share",
)


def pull_and_force(
    features_nd: Tensor, p_nk: Tensor, labels_n: Tensor, among_n: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradient's two parts, each K × d and summed over the samples that `among_n` marks."""
    is_label_nk = labels_n[:, None] == torch.arange(p_nk.shape[1], device=labels_n.device)
    pulling_nk, forcing_nk = (p_nk - 1) * is_label_nk, p_nk * ~is_label_nk
    pull_kd, force_kd = (
        (part_nk * among_n[:, None]).to(features_nd.dtype).T @ features_nd
        for part_nk in (pulling_nk, forcing_nk)
    )
    return pull_kd, force_kd


@np.errstate(invalid="ignore")
def gradient_parts(
    features_nd: Tensor,
    logits_nk: Tensor,
    labels_n: Tensor,
    conflicting_n: Tensor,
    summed: Callable[[Tensor], Tensor] = lambda tensor: tensor,
) -> MetricValues:
    """For each kind of sample, the mean of a = 1 − p[y] and the class means of |pull| and |force|.

    `summed` adds a tensor up over the workers.
    """
    p_nk = logits_nk.double().softmax(dim=1)
    residuals_n = 1 - p_nk.gather(1, labels_n[:, None])[:, 0]
    sums: dict[str, Tensor] = {}
    for kind, among_n in zip(KINDS, (~conflicting_n, conflicting_n), strict=True):
        pull_kd, force_kd = map(summed, pull_and_force(features_nd, p_nk, labels_n, among_n))
        sums |= {f"pull_{kind}": pull_kd.norm(dim=1).mean(), f"force_{kind}": force_kd.norm(dim=1).mean()}
        sums |= {f"a_{kind}": summed((residuals_n * among_n).sum()), f"n_{kind}": summed(among_n.sum())}
    totals = to_host(**sums)
    values = {f"grad_{name}": value for name, value in totals.items() if name.startswith(("pull", "force"))}
    values |= {f"grad_residual_{kind}": totals[f"a_{kind}"] / totals[f"n_{kind}"] for kind in KINDS}
    values["grad_conflicting_share"] = totals["a_conflicting"] / (
        totals["a_aligned"] + totals["a_conflicting"]
    )
    return defined(values)

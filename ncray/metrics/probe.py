"""How well a linear model reads the attribute from frozen features."""

import warnings

import torch
from torch import Tensor

from ncray.metrics.accuracy import auroc


def probe_auroc(
    features_nd: Tensor, groups_n: Tensor, held_out_md: Tensor, held_out_groups_m: Tensor
) -> float | None:
    """Fit a linear probe for the group, and return its AUROC on the held-out features.

    The probe minimises the summed log loss + ½‖w‖² on standardised features.
    """
    from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import.
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    seen_g, held_out_groups_m = groups_n.unique().cpu(), held_out_groups_m.cpu()
    known_m = torch.isin(held_out_groups_m, seen_g)
    if len(seen_g) < 2 or not known_m.any():
        return None
    probe = make_pipeline(StandardScaler(copy=False), LogisticRegression(max_iter=2000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The ranking settles before convergence.
        probe.fit(features_nd.to("cpu", torch.float64, copy=True).numpy(), groups_n.cpu().numpy())
    logits_mg = torch.from_numpy(probe.decision_function(held_out_md.cpu()[known_m].double().numpy()))
    if len(seen_g) == 2:
        logits_mg = torch.stack([torch.zeros_like(logits_mg), logits_mg], dim=1)
    area = auroc(logits_mg, torch.searchsorted(seen_g, held_out_groups_m[known_m]))
    return area.item() if area.isfinite() else None

"""Scoring a method's test-time model on one split."""

import torch
from torch.nn import functional

from ncray._errors import TrialError
from ncray.data.batches import BatchSource
from ncray.methods.method import Method
from ncray.metrics._accuracy import accuracy, auroc
from ncray.metrics._collapse import Scores, collapse_over_workers
from ncray.training.inference import own_outputs


@torch.no_grad()
def evaluate(method: Method, split: str, source: BatchSource, epoch: int) -> Scores:
    """Accuracies and the loss and, on the training split, Neural Collapse."""
    team, setup = source.team, method.setup
    method.eval()
    features_nd = own_outputs(method.features, source, setup.settings.batch_size)
    weight_kd, bias_k = method.head()
    if bias_k is None:
        bias_k = weight_kd.new_zeros(len(weight_kd))
    logits_nk = team.gather(functional.linear(features_nd, weight_kd, bias_k), len(source))
    if not logits_nk.isfinite().all():
        raise TrialError(f"the model's outputs turned non-finite in epoch {epoch}. Try a lower train.lr.")
    scores = accuracy(logits_nk, source.labels, source.groups.clamp(min=0), setup.aligned_group)
    scores["auroc"] = auroc(logits_nk, source.labels)
    if setup.bias_labels != "true":  # groups then say only whether a sample is aligned
        scores |= dict.fromkeys(("acc_unbiased", "acc_worst_group", "worst_group_size"))
    if not source.has_groups:
        scores |= dict.fromkeys(("acc_aligned", "acc_conflicting"))
    if split == "train":
        own_labels_n = source.labels[team.share(len(source))]
        scores |= collapse_over_workers(features_nd, own_labels_n, weight_kd, bias_k, team.total)
        for part, columns in method.feature_parts().items():
            of_part = collapse_over_workers(
                features_nd[:, columns], own_labels_n, weight_kd[:, columns], bias_k, team.total
            )
            scores |= {f"{name}_{part}": of_part[name] for name in ("nc1", "nc2", "nc3", "nc4")}
    return {f"{split}/{name}": value for name, value in scores.items()}

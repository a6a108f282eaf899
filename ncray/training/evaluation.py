"""Scoring a method's test-time model."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ncray.core.errors import Diverged
from ncray.data.batches import BatchSource
from ncray.data.inference import outputs, own_outputs
from ncray.data.table import Data
from ncray.metrics.accuracy import accuracy, auroc
from ncray.metrics.fairness import GAPS, Confusion, auroc_by_group, ece
from ncray.metrics.neural_collapse import MetricValues, collapse_by_group, collapse_over_workers
from ncray.metrics.probe import probe_auroc
from ncray.plugin.method import Method
from ncray.results.plan import group_keys


class Measured(NamedTuple):
    scores: MetricValues
    right: list[list[int]]  # This counts the correct predictions by label and group.


class Evaluator:
    def __init__(self, method: Method, data: Data, sources: Mapping[str, BatchSource]) -> None:
        self._method, self._sources, self._setup = method, sources, method.setup
        self._group_keys = group_keys(data.group_names) if data.is_scored_by_group else []

    def knows_groups(self, split: str) -> bool:
        source = self._sources.get(split)
        return self._setup.bias_label_kind == "true" and source is not None and source.has_groups

    @torch.no_grad()
    def measure(self, split: str, epoch: int) -> Measured:
        """The loss, accuracies and fairness metrics. On the training split, Neural Collapse too."""
        source, setup = self._sources[split], self._setup
        features_nd = own_outputs(self._method.eval().features, source, setup.settings.batch_size)
        logits_nk = setup.dist.all_gather(functional.linear(features_nd, *self._head()), len(source))
        if not logits_nk.isfinite().all():
            raise Diverged(f"the model's outputs turned non-finite in epoch {epoch}. Try a lower train.lr.")
        labels_n, groups_n = source.labels, source.groups.clamp(min=0)
        confusion = Confusion(logits_nk, labels_n, groups_n, setup.groups)
        scores = accuracy(logits_nk, labels_n, groups_n, setup.aligned_group) | confusion.overall()
        scores |= {"auroc": auroc(logits_nk, labels_n), "ece": ece(logits_nk, labels_n)}
        if setup.bias_label_kind != "true":  # A group then only tells aligned from conflicting.
            scores |= dict.fromkeys(("acc_unbiased", "acc_worst_group", "worst_group_size"))
        if not source.has_groups:
            scores |= dict.fromkeys(("acc_aligned", "acc_conflicting"))
        scores |= confusion.gaps() if self.knows_groups(split) else dict.fromkeys(GAPS)
        if split == "train":
            scores |= self._collapse(features_nd)
        if self._group_keys and self.knows_groups(split):
            scores |= self._of_groups(split, features_nd, logits_nk, confusion)
        named = {f"{split}/{name}": value for name, value in scores.items()}
        return Measured(named, confusion.right_gk.T.long().tolist())

    @property
    def probes(self) -> bool:
        return bool(self._group_keys) and self.knows_groups("train") and self.knows_groups("test")

    def probe(self) -> float | None:
        train, test, size = self._sources["train"], self._sources["test"], self._setup.settings.batch_size
        features_nd, held_out_md = (
            outputs(self._method.eval().features, each, size) for each in (train, test)
        )
        dist = self._setup.dist
        area = probe_auroc(features_nd, train.groups, held_out_md, test.groups) if dist.is_rank_zero else None
        return dist.broadcast_object(area)

    def _head(self) -> tuple[Tensor, Tensor]:
        weight_kd, bias_k = self._method.head()
        return weight_kd, weight_kd.new_zeros(len(weight_kd)) if bias_k is None else bias_k

    def _collapse(self, features_nd: Tensor) -> MetricValues:
        dist, source, (weight_kd, bias_k) = self._setup.dist, self._sources["train"], self._head()
        labels_n = source.labels[dist.shard(len(source))]
        scores = collapse_over_workers(features_nd, labels_n, weight_kd, bias_k, dist.all_reduce)
        for part, columns in self._method.feature_parts().items():
            of_part = collapse_over_workers(
                features_nd[:, columns], labels_n, weight_kd[:, columns], bias_k, dist.all_reduce
            )
            scores |= {f"{name}_{part}": of_part[name] for name in ("nc1", "nc2", "nc3", "nc4")}
        return scores

    def _of_groups(
        self, split: str, features_nd: Tensor, logits_nk: Tensor, confusion: Confusion
    ) -> MetricValues:
        source, dist, groups = self._sources[split], self._setup.dist, range(self._setup.groups)
        members_gn = torch.tensor(groups, device=dist.device)[:, None] == source.groups
        areas, scores = auroc_by_group(logits_nk, source.labels, members_gn)
        kinds = [list(map(confusion.of_group, groups)), areas]
        if split == "train":
            own = dist.shard(len(source))
            samples = (features_nd, source.labels[own], members_gn[:, own])
            kinds.append(collapse_by_group(*samples, *self._head(), dist.all_reduce))
        for by_group in kinds:
            for key, values in zip(self._group_keys, by_group, strict=True):
                scores |= {f"{name}/{key}": value for name, value in values.items()}
        return scores

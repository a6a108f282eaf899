"""Neural Collapse of one split: onto the class and onto the bias, by kind of sample, group and layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ncray.data.batches import BatchSource
from ncray.metrics.class_sums import Head
from ncray.metrics.host import MetricValues
from ncray.metrics.neural_collapse import collapse_by_group, collapse_over_workers, collapse_without_head

_OF_A_PART = ("nc1", "nc2", "nc3", "nc4")


@dataclass(frozen=True)
class SplitCollapse:
    """Measures the collapse of a split. Every worker must call it, with the features of its own shard."""

    source: BatchSource
    classes: int
    groups: int  # 0 if the split has no true bias labels.
    subsets: Mapping[str, Tensor]  # Masks of the aligned and the conflicting samples, if they are known.
    rows_at_once: int

    def onto_class(self, features_nd: Tensor, head: Head) -> MetricValues:
        """Every NC metric. With a shortcut, also NC1 and NC4 of the aligned and the conflicting samples."""
        subsets = {kind: self._own(mask_n) for kind, mask_n in self.subsets.items()}
        return self._with_head(features_nd, head, subsets)

    def onto_bias(self, features_nd: Tensor) -> MetricValues:
        """NC1 with each sample's group in place of its class."""
        if self.groups < 2:
            return {}
        return {"nc1_bias": self._without_head(features_nd, self.source.scored_groups, self.groups)["nc1"]}

    def by_part(self, features_nd: Tensor, head: Head, parts: Mapping[str, slice]) -> MetricValues:
        """NC1 to NC4 of each named range of the features' columns."""
        scores: MetricValues = {}
        for part, columns in parts.items():
            of_part = self._with_head(features_nd[:, columns], (head[0][:, columns], head[1]), {})
            scores |= {f"{name}_{part}": of_part[name] for name in _OF_A_PART}
        return scores

    def by_group(self, features_nd: Tensor, head: Head) -> list[MetricValues]:
        source = self.source
        members_gn = torch.arange(self.groups, device=source.dist.device)[:, None] == self._own(
            source.scored_groups
        )
        samples = (features_nd, self._own(source.labels), members_gn)
        return collapse_by_group(*samples, *head, source.dist.all_reduce, self.rows_at_once)

    def by_layer(self, layers: Sequence[Tensor]) -> Iterator[tuple[str, float | None]]:
        """NC1 and NC2 of each layer, counted from 1, and its collapse onto the bias."""
        for number, features_nd in enumerate(layers, 1):
            scores = self._without_head(features_nd, self.source.labels, self.classes) | self.onto_bias(
                features_nd
            )
            yield from ((f"{name}_layer{number}", value) for name, value in scores.items())

    def _with_head(self, features_nd: Tensor, head: Head, subsets: Mapping[str, Tensor]) -> MetricValues:
        labels_n, total = self._own(self.source.labels), self.source.dist.all_reduce
        return collapse_over_workers(features_nd, labels_n, *head, total, self.rows_at_once, subsets)

    def _without_head(self, features_nd: Tensor, labels_n: Tensor, count: int) -> MetricValues:
        total = self.source.dist.all_reduce
        return collapse_without_head(features_nd, self._own(labels_n), count, total, self.rows_at_once)

    def _own(self, values_n: Tensor) -> Tensor:
        return values_n[self.source.dist.shard(len(self.source))]

"""Scoring a method's test-time model."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ncray.config.trial import Metrics
from ncray.core.errors import Diverged
from ncray.data.batches import BatchSource, outputs, own_outputs
from ncray.data.splits import UNKNOWN, Data
from ncray.metrics.class_sums import Head
from ncray.metrics.fairness import GAPS
from ncray.metrics.gradients import gradient_parts
from ncray.metrics.guessed import guessed_accuracy, quality_of_marks
from ncray.metrics.host import MetricValues
from ncray.metrics.neural_collapse import ROWS_AT_ONCE
from ncray.metrics.probe import probe_auroc
from ncray.metrics.split_scores import score
from ncray.plugin.guess import Guess
from ncray.plugin.method import Method
from ncray.scoring.factors import tied_cells
from ncray.store.history import Epoch
from ncray.store.plan import group_keys, keyed
from ncray.training.collapse import SplitCollapse


class Measured(NamedTuple):
    scores: MetricValues
    right: list[list[int]]  # The number of correct predictions, by label and group.


@torch.no_grad()
def logits_of(method: Method, source: BatchSource) -> NDArray[Any]:
    """The logits that `Evaluator.measure` scores. Call this on every worker."""
    features_nd = own_outputs(method.eval().features, source, method.setup.inference_batch)
    return source.dist.all_gather(functional.linear(features_nd, *_head(method)), len(source)).cpu().numpy()


@torch.no_grad()
def arrays_of(method: Method, source: BatchSource) -> tuple[NDArray[Any], ...]:
    """A whole split's features, logits, labels and true groups, for users. Call this on every worker."""
    features_nd = outputs(method.eval().features, source, method.setup.inference_batch)
    logits_nk, groups_n = functional.linear(features_nd, *method.head()), source.scored_groups
    if method.setup.bias_label_kind != "true":
        groups_n = torch.full_like(groups_n, UNKNOWN)
    return tuple(each.cpu().numpy() for each in (features_nd, logits_nk, source.labels, groups_n))


def _head(method: Method) -> Head:
    weight_kd, bias_k = method.head()
    return weight_kd, weight_kd.new_zeros(len(weight_kd)) if bias_k is None else bias_k


class Evaluator:
    """Measures a method's test-time model on the splits of a trial."""

    def __init__(
        self,
        method: Method,
        data: Data,
        sources: Mapping[str, BatchSource],
        wanted: Metrics,
        guesses: Mapping[str, Guess],
    ) -> None:
        self._in_detail = ("train", *wanted.collapse)  # These splits get NC by group and by part too.
        self.collapse_on = [split for split in sources if split in ("test", *self._in_detail)]
        self._data, self._guesses, self._splits_gradients = data, guesses, wanted.gradients
        self._method, self._sources, self._setup = method, sources, method.setup
        self._group_keys = group_keys(data.group_names) if data.is_scored_by_group else []
        self._aligned_group = data.aligned_group
        self._conflicting = {split: self._conflicting_in(source) for split, source in sources.items()}
        self._subsets = {split: self._subsets_of(source) for split, source in sources.items()}

    def knows_groups(self, split: str) -> bool:
        """Whether the split exists and has true bias labels."""
        source = self._sources.get(split)
        return self._data.bias_labels == "true" and source is not None and source.has_groups

    def measure(self, split: str, epoch: int) -> Measured:
        """Measure a split's loss, accuracies and fairness metrics. On some splits, Neural Collapse too."""
        return self._measured(split, epoch, self._own_features(split))

    def _own_features(self, split: str) -> Tensor:
        return own_outputs(self._method.eval().features, self._sources[split], self._setup.inference_batch)

    @torch.no_grad()
    def _measured(self, split: str, epoch: int, features_nd: Tensor) -> Measured:
        source, setup = self._sources[split], self._setup
        logits_nk = setup.dist.all_gather(functional.linear(features_nd, *_head(self._method)), len(source))
        by_group = bool(self._group_keys) and self.knows_groups(split)
        samples = (logits_nk, source.labels, source.scored_groups.clamp(min=0))
        scored = score(*samples, self._data.groups, self._aligned_group, by_group, keyed(self._data.factors))
        if not scored.finite:
            raise Diverged(f"the model's outputs turned non-finite in epoch {epoch}. Try a lower train.lr.")
        scores = scored.overall
        if self._data.bias_labels != "true":  # A group then only tells aligned from conflicting.
            scores |= dict.fromkeys(("acc_unbiased", "acc_worst_group", "worst_group_size"))
        if not source.has_groups:
            scores |= dict.fromkeys(("acc_aligned", "acc_conflicting"))
        scores |= scored.gaps if self.knows_groups(split) else dict.fromkeys(GAPS)
        if guess := self._guesses.get(split):
            scores |= quality_of_marks(guess.conflicting, self._conflicting[split])
        if guess and split == "val":
            right_n = logits_nk.argmax(dim=1) == source.labels
            scores |= guessed_accuracy(right_n, source.labels, guess.conflicting, setup.classes)
        if split == "train" and self._splits_gradients:
            scores |= self._gradients(features_nd, logits_nk, source)
        if by_group:
            scores |= self._named_by_group(scored.by_group)
        if split in self.collapse_on:
            scores |= self._collapse(split, features_nd)
        return Measured({f"{split}/{name}": value for name, value in scores.items()}, scored.right)

    def lacking(self, record: Epoch) -> MetricValues:
        """Measure what an epoch's record lacks. The method must hold that epoch's weights."""
        recorded, found = record["metrics"], MetricValues()
        features = functools.cache(self._own_features)  # The probe needs no pass of its own.
        for split in self.collapse_on:
            if any(f"{split}/{name}" not in recorded for name in self._signs(split)):
                found |= self._measured(split, record["epoch"], features(split)).scores
        if self._probes and "test/probe_auroc" not in recorded:
            found["test/probe_auroc"] = self._probe(features("train"), features("test"))
        return {name: value for name, value in found.items() if name not in recorded}

    def _signs(self, split: str) -> Iterator[str]:
        """One name from each set of metrics that `measure` gives, and that a record may lack."""
        yield "nc1"
        if self._conflicting[split] is not None:
            yield "nc1_conflicting"
            if split == "train" and self._splits_gradients:
                yield "grad_pull_aligned"
        if split != "train" and self.collapse_of(split).groups > 1:
            yield "nc1_bias"
        if split in self._in_detail:
            yield from (f"nc2_{part}" for part in self._method.feature_parts())
            yield from (f"nc1/{key}" for key in self._group_keys if self.knows_groups(split))

    def collapse_of(self, split: str) -> SplitCollapse:
        groups = self._data.groups if self.knows_groups(split) else 0
        rows_at_once = max(ROWS_AT_ONCE, self._setup.inference_batch)
        return SplitCollapse(
            self._sources[split], self._data.classes, groups, self._subsets[split], rows_at_once
        )

    def _subsets_of(self, source: BatchSource) -> dict[str, Tensor]:
        """Masks of the samples that are aligned with every shortcut, and that conflict with every one."""
        if self._aligned_group is None or not source.has_groups:
            return {}
        tied = tied_cells(self._aligned_group, self._data.groups, self._data.factors.values())
        return {
            kind: torch.tensor(mask_kg, device=source.dist.device)[source.labels, source.scored_groups]
            for kind, mask_kg in tied.items()
        }

    def _collapse(self, split: str, features_nd: Tensor) -> MetricValues:
        collapse, head = self.collapse_of(split), _head(self._method)
        scores = collapse.onto_class(features_nd, head)
        if split != "train":  # There the bias is nearly the class, and another pass would tell little.
            scores |= collapse.onto_bias(features_nd)
        if split in self._in_detail:
            by_part = collapse.by_part(features_nd, head, self._method.feature_parts())
            # A method may well call a part "bias".
            scores |= {f"{name}_part" if name in scores else name: value for name, value in by_part.items()}
            if self._group_keys and self.knows_groups(split):
                scores |= self._named_by_group(collapse.by_group(features_nd, head))
        return scores

    def _conflicting_in(self, source: BatchSource) -> Tensor | None:
        """Which samples go against any shortcut, if that is known."""
        if self._aligned_group is None or not source.has_groups:
            return None
        return source.labels.new_tensor(self._aligned_group)[source.labels] != source.scored_groups

    def _gradients(self, features_nd: Tensor, logits_nk: Tensor, source: BatchSource) -> MetricValues:
        if (conflicting_n := self._conflicting["train"]) is None:
            return {}
        dist, offsets = self._setup.dist, self._setup.offsets
        shard = dist.shard(len(source))

        def parts(logits_nk: Tensor) -> MetricValues:
            samples = (logits_nk[shard], source.labels[shard], conflicting_n[shard])
            return gradient_parts(features_nd, *samples, dist.all_reduce)

        if offsets is None:
            return parts(logits_nk)
        return parts(logits_nk + offsets()) | {
            f"{name}_plain": value for name, value in parts(logits_nk).items()
        }

    @property
    def _probes(self) -> bool:
        """Whether `_probe` applies, which needs true groups in the training and test splits."""
        return bool(self._group_keys) and self.knows_groups("train") and self.knows_groups("test")

    def _probe(self, own_train_nd: Tensor, own_test_md: Tensor) -> float | None:
        """Return the test AUROC of a probe that is trained to tell the groups from the features."""
        train, test, dist = self._sources["train"], self._sources["test"], self._setup.dist
        features_nd, held_out_md = (
            dist.all_gather(own_train_nd, len(train)),
            dist.all_gather(own_test_md, len(test)),
        )
        area = (
            probe_auroc(features_nd, train.scored_groups, held_out_md, test.scored_groups)
            if dist.is_rank_zero
            else None
        )
        return dist.broadcast_object(area)

    def _named_by_group(self, by_group: list[MetricValues]) -> MetricValues:
        pairs = zip(self._group_keys, by_group, strict=True)
        return {f"{name}/{key}": value for key, values in pairs for name, value in values.items()}

"""One model's predictions on one split: any score of them by its name, overall, by group or as a gap."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.scoring import names, sizes
from ncray.scoring.cohort import Cohort, Confusion
from ncray.scoring.factors import Factors, Mask, tied_cells
from ncray.scoring.names import Metric, Needs
from ncray.scoring.sums import Counts, Floats, Integers, Sums, mean_of_defined

_OF_LARGEST_LOGIT: dict[str, Callable[[Confusion], Floats]] = {
    "n": lambda counts: counts.size_b,
    "positives": lambda counts: counts.actual_kb[1],
    "classes_predicted": lambda counts: (counts.predicted_kb > 0).sum(0),
    "acc": lambda counts: counts.right_kb.sum(0) / counts.size_b,
    "acc_balanced": lambda counts: mean_of_defined(counts.recall_kb),
    "f1": lambda counts: counts.f1_b,
    "tpr": lambda counts: counts.recall_kb[1],
    "fpr": lambda counts: counts.false_alarms_kb[1],
}
_AT_CUTOFF: dict[str, Callable[[Confusion], Floats]] = {
    "sensitivity": lambda counts: counts.recall_kb[1],
    "specificity": lambda counts: counts.recall_kb[0],
    "ppv": lambda counts: counts.precision_kb[1],
    "npv": lambda counts: counts.precision_kb[0],
    "f1_tuned": lambda counts: counts.f1_b,
}
_OTHERS = {
    "auroc": Cohort.auroc,
    "auprc": Cohort.auprc,
    "loss": Cohort.loss,
    "brier": Cohort.brier,
    "ece": Cohort.ece,
}
# Each of these gaps is the largest among the gaps in some rates.
_RATES: dict[str, Callable[[Confusion], Floats]] = {
    "tpr_gap": lambda counts: counts.recall_kb[1:] if len(counts.recall_kb) == 2 else counts.recall_kb,
    "eq_odds_gap": lambda counts: np.concatenate([counts.recall_kb, counts.false_alarms_kb]),
    "parity_gap": lambda counts: counts.predicted_kb / counts.size_b,
}


def gap(by_group: Sequence[Floats]) -> Floats:
    """The highest group's value less the lowest's. It needs two groups that have one."""
    spread = np.fmax.reduce(by_group) - np.fmin.reduce(by_group)
    return np.where(np.isfinite(by_group).sum(0) >= 2, spread, np.nan)


class Grouping(NamedTuple):
    """An attribute's groups. A sample whose group is −1 is in none."""

    name: str
    group_names: Mapping[str, str]  # By their spelling in metrics, in the order of their numbers.
    groups_n: Integers


@dataclass
class Scored:
    """One model's predictions on one split, with the labels, patients and groups needed to score them."""

    split: str
    logits_nk: Floats
    labels_n: Integers
    patients_n: Integers  # Patients are numbered from 0. Where there are none, each sample is one.
    cutoff: float | None = None
    groupings: dict[str, Grouping] = field(default_factory=dict)  # By `Metric.attribute`.
    trained_groups_n: Integers | None = None  # The groups that training sees. With labels, they make cells.
    aligned_k: Sequence[int] | None = None  # For each class, the group that the shortcut ties to it.
    lists_groups: bool = True  # False if the groups that training sees are not scored one by one.
    factors: Factors = field(default_factory=dict)  # The groupings whose crossing training sees.
    _cohorts: dict[tuple[str, str], Cohort | None] = field(default_factory=dict)

    @property
    def is_binary(self) -> bool:
        return self.logits_nk.shape[1] == 2

    @property
    def _lacks(self) -> Needs:
        classes = Needs.NOTHING if self.is_binary else Needs.TWO_CLASSES
        return classes | Needs.CUTOFF if self.cutoff is None else classes

    def metrics(self) -> Iterator[Metric]:
        """Every metric that applies here."""

        def applying(scores: Iterable[str]) -> list[str]:
            return [score for score in scores if not names.SCORES[score].needs & self._lacks]

        yield from (Metric(self.split, score) for score in applying(names.OVERALL))
        for attribute, grouping in self.groupings.items():
            if attribute in self.factors:
                yield from (Metric(self.split, score, attribute) for score in names.OF_CELLS)
            if not self.lists(attribute):
                continue
            yield from (Metric(self.split, score, attribute) for score in applying(names.GAPS))
            for group in grouping.group_names:
                yield from (
                    Metric(self.split, score, attribute, group) for score in applying(names.OF_A_GROUP)
                )

    def lists(self, attribute: str) -> bool:
        """Whether the attribute's groups are scored one by one. An audit's always are."""
        return self.lists_groups or attribute not in ("", *self.factors)

    def members(self, attribute: str, group: str) -> NDArray[np.bool_]:
        """A mask of the group's samples. An empty `group` means all samples, and an unknown one none."""
        if attribute not in self.groupings or group not in self.groupings[attribute].group_names:
            return np.full(len(self.labels_n), not group)
        grouping = self.groupings[attribute]
        return grouping.groups_n == list(grouping.group_names).index(group)

    def parts_of(self, metric: Metric) -> list[Metric]:
        """If the metric is the gap in one score, each group's metric of that score."""
        grouping = self.groupings.get(metric.attribute)
        if not (grouping and metric.is_gap) or metric.score in _RATES:
            return []
        return [metric._replace(score=metric.base, group=group) for group in grouping.group_names]

    def few(self, metric: Metric) -> list[str]:
        """What the score rests on too few of: positives, negatives or images."""
        classes, grouping = self.logits_nk.shape[1], self.groupings.get(metric.attribute)
        if not metric.is_by_group:
            return sizes.few(metric, np.bincount(self.labels_n, minlength=classes)[:, None], [])
        if grouping is None:
            return []
        groups_n, keys = grouping.groups_n, list(grouping.group_names)
        sizes_kg = sizes.cell_sizes(self.labels_n, groups_n, classes, len(keys))
        if metric.score != names.WORST_GROUP:
            return sizes.few(metric, sizes_kg, keys, self._tied_cells(metric.attribute, len(keys)))
        right_n = self.logits_nk.argmax(1) == self.labels_n
        right_kg = sizes.cell_sizes(self.labels_n[right_n], groups_n[right_n], classes, len(keys))
        return ["images"] if sizes.worst_cell(sizes_kg, right_kg) < names.FEW else []

    def value(self, metric: Metric) -> float:
        """The metric's plain value, in which each patient counts once."""
        return float(self.under(self._once_each, metric)[0])

    @np.errstate(invalid="ignore", divide="ignore")
    def under(self, counts_ub: Counts, metric: Metric) -> Floats:
        """The metric in each draw. `counts_ub` says how often each patient is in it."""
        undefined_b = np.full(counts_ub.shape[1], np.nan)
        if metric.is_gap:
            return self._gap(counts_ub, metric, undefined_b)
        cohort, score = self._cohort(metric.attribute, metric.group), metric.score
        if metric.facts.needs & self._lacks:
            return undefined_b
        if cohort is None:
            return np.zeros_like(undefined_b) if metric.facts.unit == "count" else undefined_b
        if score in _OF_LARGEST_LOGIT:
            return _OF_LARGEST_LOGIT[score](cohort.confusion(counts_ub))
        if score in _AT_CUTOFF and self.cutoff is not None:
            return _AT_CUTOFF[score](cohort.confusion_at(self.cutoff, counts_ub))
        if Needs.BIAS_LABELS in metric.facts.needs:
            grouping = self.groupings.get(metric.attribute) if metric.attribute else None
            groups_n = grouping.groups_n if grouping else None if metric.attribute else self.trained_groups_n
            return undefined_b if groups_n is None else self._of_cells(metric, groups_n, counts_ub)
        return _OTHERS[score](cohort, counts_ub)

    @cached_property
    def _once_each(self) -> Counts:
        return np.ones((self.patients_n.max() + 1, 1), np.uint8)

    def _cohort(self, attribute: str, group: str) -> Cohort | None:
        if (attribute, group) not in self._cohorts:
            rows = np.flatnonzero(self.members(attribute, group))
            arrays = (self.logits_nk[rows], self.labels_n[rows], self.patients_n[rows])
            self._cohorts[attribute, group] = Cohort(*arrays) if len(rows) else None
        return self._cohorts[attribute, group]

    def _gap(self, counts_ub: Counts, metric: Metric, undefined_b: Floats) -> Floats:
        if parts := self.parts_of(metric):
            return gap([self.under(counts_ub, part) for part in parts])
        grouping = self.groupings.get(metric.attribute)
        cohorts = (
            self._cohort(metric.attribute, group) for group in (grouping.group_names if grouping else ())
        )
        rates = [_RATES[metric.score](cohort.confusion(counts_ub)) for cohort in cohorts if cohort]
        return np.fmax.reduce(gap(rates)) if rates else undefined_b

    def _tied_cells(self, attribute: str, groups: int) -> dict[str, Mask] | None:
        """The aligned and the conflicting cells among the attribute's first `groups`, if it has a tie."""
        if attribute:
            aligned_k = self.factors[attribute].aligned if attribute in self.factors else None
            return None if aligned_k is None else tied_cells(aligned_k, groups)
        factors = (each._replace(of_group=each.of_group[:groups]) for each in self.factors.values())
        return None if self.aligned_k is None else tied_cells(self.aligned_k, groups, factors)

    def _of_cells(self, metric: Metric, groups_n: Integers, counts_ub: Counts) -> Floats:
        score, known_n, groups = metric.score, groups_n >= 0, groups_n.max() + 1
        cells, places = np.unique((self.labels_n * groups + groups_n)[known_n], return_inverse=True)
        is_right = (self.logits_nk.argmax(1) == self.labels_n)[known_n]
        sizes = Sums(2 * places + is_right, 2 * len(cells), self.patients_n[known_n])(counts_ub)
        accuracies_cb = sizes[1::2] / (sizes[::2] + sizes[1::2])
        if score == names.WORST_GROUP:
            return np.fmin.reduce(accuracies_cb)
        if score == "acc_unbiased":
            return mean_of_defined(accuracies_cb)
        if (tied := self._tied_cells(metric.attribute, groups)) is None:
            return np.full(counts_ub.shape[1], np.nan)
        return mean_of_defined(
            accuracies_cb[tied[score.removeprefix("acc_")][cells // groups, cells % groups]]
        )

"""Each cell's interval over patients and seeds, and that of its difference from a baseline."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ncray.analysis.comparability import PATIENTS
from ncray.analysis.prediction_scores import Stored
from ncray.scoring import bootstrap, names, sizes
from ncray.scoring.bootstrap import Interval
from ncray.scoring.names import Metric
from ncray.scoring.scored import Scored, gap
from ncray.scoring.sums import Counts, Floats
from ncray.store.memo import stamp
from ncray.store.plan import Trial, group_keys

Models = Mapping[int, tuple[str, int]]  # Each seed's trial key, and the epoch that is shown.
Answers = dict[str, list[Any]]


class _Drawn(NamedTuple):
    score: float
    draws_b: Floats


class Intervals:
    """Computes and remembers bootstrap intervals.

    The draws depend on the patients alone, so all methods get the same draws. `earlier` is the `answers` of
    another instance, in which each answer is filed under a stamp of its sources.
    """

    def __init__(self, stored: Stored, earlier: Answers | None = None) -> None:
        self._stored, self._earlier = stored, earlier or {}
        self.answers: Answers = {}
        self._drawn: dict[tuple[str, int, Metric], _Drawn | None] = {}
        self._counts_ub: Counts = np.empty((0, bootstrap.DRAWS), np.uint8)

    def of(self, models: Models, metric: Metric) -> Interval:
        """The interval of a cell's mean score."""
        return Interval(*self._remembered(self._of, metric, models))

    def of_difference(self, models: Models, baseline: Models, metric: Metric) -> Interval:
        """The interval of a cell's paired difference from the baseline.

        It covers the seeds that both have, if they are scored on the same images, patients and groups.
        """
        return Interval(*self._remembered(self._of_difference, metric, models, baseline))

    def few(self, models: Models, metric: Metric) -> list[str]:
        """What the score rests on too few of: positives, negatives or images."""
        return self._remembered(self._few, metric, models)

    def _remembered(
        self, work_out: Callable[..., Sequence[Any]], metric: Metric, *cells: Models
    ) -> list[Any]:
        keys = [key for models in cells for key, _ in models.values()]
        sources = [self._stored.sources(self._trial(key)) for key in keys]
        question = stamp(work_out.__name__, metric, cells, sources)
        if question not in self.answers:
            known = self._earlier.get(question)
            self.answers[question] = list(work_out(*cells, metric)) if known is None else known
        return self.answers[question]

    def _of(self, models: Models, metric: Metric) -> Interval:
        drawn = self._by_seed(models, metric).values()
        scores_s, draws_sb = (
            np.array([each.score for each in drawn]),
            np.array([each.draws_b for each in drawn]),
        )
        return _within(bootstrap.interval(scores_s, draws_sb), *metric.facts.limits)

    def _of_difference(self, models: Models, baseline: Models, metric: Metric) -> Interval:
        of_cell, of_baseline = self._by_seed(models, metric), self._by_seed(baseline, metric)
        seeds = [
            seed
            for seed in of_cell
            if seed in of_baseline and self._alike(models[seed], baseline[seed], metric)
        ]
        scores_s = np.array([of_cell[seed].score - of_baseline[seed].score for seed in seeds])
        draws_sb = np.array([of_cell[seed].draws_b - of_baseline[seed].draws_b for seed in seeds])
        least, most = metric.facts.limits
        return _within(bootstrap.interval(scores_s, draws_sb), least - most, most - least)

    def _few(self, models: Models, metric: Metric) -> list[str]:
        if metric.score == names.WORST_GROUP:
            seeds = (self._stored.scored(self._trial(key), at, metric.split) for key, at in models.values())
            return list(dict.fromkeys(kind for scored in seeds if scored for kind in scored.few(metric)))
        # The other scores rest on the same images in every seed and epoch.
        trials = [self._trial(key) for key, _ in models.values()]
        for trial in trials:
            scored = self._stored.example(trial, metric.split)
            if scored and (not metric.attribute or metric.attribute in scored.groupings):
                return scored.few(metric)
        for trial in trials if metric.split == "test" and not metric.attribute else ():
            if (result := self._stored.folder.trial(trial.key).result()) and result.test_sizes:
                return sizes.few(metric, np.array(result.test_sizes), group_keys(trial.cell.group_names))
        return []

    def _by_seed(self, models: Models, metric: Metric) -> dict[int, _Drawn]:
        drawn = {seed: self._of_model(*model, metric) for seed, model in sorted(models.items())}
        return {seed: each for seed, each in drawn.items() if each and math.isfinite(each.score)}

    def _alike(self, first: tuple[str, int], second: tuple[str, int], metric: Metric) -> bool:
        one, other = (self._trial(key).cell for key, _ in (first, second))
        has_other_patients = PATIENTS in self._stored.differences(one, other, metric.split)
        return not (has_other_patients or self._stored.obstacle(one, other, metric))

    def _trial(self, key: str) -> Trial:
        return self._stored.trials[key]

    def _of_model(self, key: str, epoch: int, metric: Metric) -> _Drawn | None:
        if (key, epoch, metric) not in self._drawn:
            # Without the samples' file the patients are unknown, and an interval would be too narrow.
            samples = self._stored.samples_of(self._trial(key), metric.split)
            scored = samples and self._stored.scored(self._trial(key), epoch, metric.split)
            self._drawn[key, epoch, metric] = self._draw(key, epoch, scored, metric) if scored else None
        return self._drawn[key, epoch, metric]

    def _draw(self, key: str, epoch: int, scored: Scored, metric: Metric) -> _Drawn:
        patients = int(scored.patients_n.max()) + 1
        if len(self._counts_ub) != patients:
            self._counts_ub = bootstrap.patient_draws(patients)
        # The groups' own intervals need the same draws, so a gap is computed from the groups' draws.
        parts = [self._of_model(key, epoch, part) for part in scored.parts_of(metric)]
        draws_b = (
            gap([part.draws_b for part in parts if part]) if parts else scored.under(self._counts_ub, metric)
        )
        return _Drawn(scored.value(metric), draws_b)


def _within(interval: Interval, least: float, most: float) -> Interval:
    low, high = np.clip([interval.low, interval.high], least, most).tolist()
    return interval._replace(low=low, high=high)

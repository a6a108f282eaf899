"""Scoring a sweep's stored predictions. Nothing here needs the data or a model."""

import json
import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from ncray.analysis import comparability
from ncray.analysis.combine import CombinedFolder
from ncray.scoring import cutoffs
from ncray.scoring.cohort import probabilities
from ncray.scoring.cutoffs import OperatingPoint
from ncray.scoring.names import OF_CELLS, Metric
from ncray.scoring.scored import Scored
from ncray.store import predictions
from ncray.store.memo import Memo
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial, group_keys, keyed
from ncray.store.predictions import Predictions, Samples, grouping, read_predictions, read_samples

ScoresByEpoch = dict[int, dict[str, float | None]]
CUTOFF = "val/cutoff"
T = TypeVar("T")


class Stored:
    """Reads and scores the predictions that a sweep's trials have stored.

    `operating_point` replaces the sweep's. With `saves`, scores are kept for the next reader.
    """

    def __init__(
        self,
        plan: Plan,
        folder: OutputFolder,
        operating_point: OperatingPoint | None = None,
        saves: bool = False,
    ) -> None:
        self.plan, self.folder = plan, folder
        self._operating_point, self._saves = operating_point, saves
        self.outside_names = folder.outside_names()
        self.checksums: dict[str, int] = {}  # Of each trial's outcome and history, as they were read.
        self.measures: dict[str, None] = {}  # The metrics in those histories that users' measures gave.
        self.has_met_damage = False  # If true, nothing made from these predictions may be reused.
        self._checksums_of = cache(predictions.checksums)  # Many trials share a file of samples.
        self._sources: dict[str, list[object]] = {}
        self._files: dict[tuple[str, str | None], Path] = {}
        self._samples: dict[Path, dict[str, Samples]] = {}
        self._differences: dict[tuple[str, ...], set[str]] = {}
        self._scores: dict[str, ScoresByEpoch] = {}

    @cached_property
    def trials(self) -> dict[str, Trial]:
        return {trial.key: trial for trial in self.plan.trials()}

    @property
    def test_sets(self) -> list[str]:
        return ["test", *self.outside_names]

    def operating_point(self, cell: Cell) -> OperatingPoint:
        return self._operating_point or cell.operating_point or cutoffs.USUAL

    def at_home(self, trial: Trial) -> Trial:
        """The trial as the folder that holds it has planned it, with that folder's audits and paths."""
        return self.folder.at_home(trial.key) if isinstance(self.folder, CombinedFolder) else trial

    def samples_of(self, trial: Trial, split: str) -> Samples | None:
        path = self._samples_file(trial, split)
        if path not in self._samples:
            self._samples[path] = self._read(read_samples, path)
        return self._samples[path].get(split)

    def samples(self, cell: Cell, split: str) -> Samples | None:
        """A cell's samples, with every attribute that any of its trials' folders audits."""
        trials = (self.trials[key] for key in cell.trials.values() if key in self.trials)
        of_trials = [samples for trial in trials if (samples := self.samples_of(trial, split))]
        return comparability.joined(of_trials) if of_trials else None

    def differences(self, cell: Cell, other: Cell, split: str) -> set[str]:
        """What two cells' scores on a split differ in: constants of `comparability`, and attributes.

        The attribute that training sees is named "".
        """
        asked = (split, cell.first_key, other.first_key)
        if asked not in self._differences:
            is_outside = split in self.outside_names
            differing = comparability.differences(
                self.samples(cell, split), self.samples(other, split), is_outside
            )
            if cell.fingerprint != other.fingerprint and cell.class_names != other.class_names:
                differing.add(comparability.CLASSES)
            if not is_outside and _trained_groups(cell) != _trained_groups(other):
                differing |= {"", *group_keys(cell.attributes), *group_keys(other.attributes)}
            self._differences[asked] = differing
        return self._differences[asked]

    def obstacle(self, cell: Cell, other: Cell, metric: Metric) -> str | None:
        """Why the two cells' values of this metric must not be compared, if there is a reason."""
        # Scores on the training split describe a method's own training, whatever that saw.
        differing = (
            set() if metric.split in ("train", "time") else self.differences(cell, other, metric.split)
        )
        if metric.is_by_group and metric.attribute in differing:
            return comparability.GROUPS
        return next(
            (each for each in (comparability.IMAGES, comparability.CLASSES) if each in differing), None
        )

    def _samples_file(self, trial: Trial, split: str) -> Path:
        asked = (trial.key, split if split in self.outside_names else None)
        if asked not in self._files:
            home, cell = self.folder.home(trial.key), self.at_home(trial).cell
            self._files[asked] = home.outside_samples(split) if asked[1] else home.samples(cell)
        return self._files[asked]

    def predictions(self, trial: Trial, *splits: str) -> dict[str, Predictions]:
        """A trial's predictions on val and test, and on the outside sets among `splits`.

        An outside set that has been replaced since it was predicted is left out.
        """
        trial_folder = self.folder.trial(trial.key)
        by_split = self._read(read_predictions, trial_folder.predictions)
        for name in filter(self.outside_names.__contains__, splits):
            samples = self.samples_of(trial, name)
            outside = self._read(read_predictions, trial_folder.outside_predictions(name)).get(name)
            if samples and outside and outside.fingerprint == samples.fingerprint:
                by_split[name] = outside
        return by_split

    def has(self, key: str, epoch: int, split: str) -> bool:
        """Whether a trial has these predictions, and their samples are known."""
        trial = self.trials[key]
        is_scored = f"{split}/brier" in self.scores(trial).get(epoch, {})  # Any predictions have this score.
        return is_scored and self.samples_of(trial, split) is not None

    def scored(self, trial: Trial, epoch: int, split: str) -> Scored | None:
        """A trial's predictions for one epoch and split, ready to score. `None` if they were not stored."""
        return self._scored(trial, self.predictions(trial, split), epoch, split)

    def example(self, trial: Trial, split: str) -> Scored | None:
        """The predictions of any epoch, for questions about the samples alone."""
        by_split = self.predictions(trial, split)
        epochs = by_split[split].logits if split in by_split else ()
        return self._scored(trial, by_split, max(epochs), split) if epochs else None

    def scores(self, trial: Trial) -> ScoresByEpoch:
        """The metrics that a finished trial's history lacks, for each epoch that has predictions."""
        if trial.key not in self._scores:
            self._scores[trial.key] = self._saved_or_new(trial)
        return self._scores[trial.key]

    def sources(self, trial: Trial) -> list[object]:
        """JSON values that change whenever a score of this trial's predictions may."""
        if trial.key not in self._sources:
            trial_folder, cell = self.folder.trial(trial.key), trial.cell
            paths = [trial_folder.predictions, self._samples_file(trial, "test")]
            outside = [name for name in self.outside_names if self._samples_file(trial, name).exists()]
            for name in outside:
                paths += [trial_folder.outside_predictions(name), self._samples_file(trial, name)]
            settings = [self.operating_point(cell), cell.group_names, outside]
            self._sources[trial.key] = [settings, *map(self._checksums_of, paths)]
        return self._sources[trial.key]

    def _read(self, reader: Callable[[Path], dict[str, T]], path: Path) -> dict[str, T]:
        """Read a file, and note damage that `sources` cannot see, since they would miss its repair too."""
        by_split = reader(path)
        self.has_met_damage |= not by_split and predictions.checksums(path) is not None
        return by_split

    def _scored(
        self, trial: Trial, by_split: dict[str, Predictions], epoch: int, split: str
    ) -> Scored | None:
        if (predicted := by_split.get(split)) is None or epoch not in predicted.logits:
            return None
        cell, samples, has_groups = (
            trial.cell,
            self.samples_of(trial, split),
            bool((predicted.groups >= 0).any()),
        )
        group_names = samples.group_names if samples else cell.group_names
        trained = grouping(samples.attribute if samples else "group", group_names, predicted.groups)
        crossed = {
            name: grouping(name, factor.group_names, factor.groups(predicted.groups))
            for name, factor in predicted.factors.items()
        }
        return Scored(
            split,
            predicted.logits[epoch].astype(np.float64),
            predicted.labels,
            samples.patient_numbers if samples else np.arange(len(predicted.labels)),
            self._cutoff(cell, by_split.get("val"), epoch),
            groupings=({"": trained} | keyed(crossed) if has_groups else {})
            | (samples.groupings if samples else {}),
            trained_groups_n=predicted.groups if has_groups else None,
            aligned_k=predicted.aligned,
            lists_groups=predicted.is_scored_by_group,
            factors=keyed(predicted.factors),
        )

    def _cutoff(self, cell: Cell, val: Predictions | None, epoch: int) -> float | None:
        """Fit the operating point's cutoff on the validation split alone, so test data cannot move it."""
        if val is None or epoch not in val.logits or val.logits[epoch].shape[1] != 2:
            return None
        return cutoffs.fit(self.operating_point(cell), probabilities(val.logits[epoch])[:, 1], val.labels)

    def _new(self, trial: Trial) -> ScoresByEpoch:
        by_split, scores = self.predictions(trial, *self.outside_names), ScoresByEpoch()
        for split, predicted in by_split.items():
            for epoch in predicted.logits:
                scored = self._scored(trial, by_split, epoch, split)
                scores.setdefault(epoch, {}).update(_unrecorded(scored) if scored else {})
        return scores

    def _saved_or_new(self, trial: Trial) -> ScoresByEpoch:
        trial_folder = self.folder.trial(trial.key)
        if not trial_folder.predictions.exists():
            return {}
        memo = Memo(trial_folder.saved_scores, self.sources(trial))
        if content := memo.read():
            return {int(epoch): values for epoch, values in json.loads(content).items()}
        scores = self._new(trial)
        if self._saves and not self.has_met_damage:
            memo.write(json.dumps(scores).encode())
        return scores


def _trained_groups(cell: Cell) -> tuple[object, ...]:
    return cell.settings["dataset"].get("attribute"), cell.attributes, cell.group_names


def _unrecorded(scored: Scored) -> Iterator[tuple[str, float | None]]:
    """The scores that a trial's history lacks. Validation gets none by group."""

    def is_wanted(metric: Metric) -> bool:
        is_recorded = scored.split in metric.facts.recorded_on and (
            not metric.attribute or metric.score in OF_CELLS
        )
        return not is_recorded and not (scored.split == "val" and metric.is_by_group)

    if scored.split == "val" and scored.cutoff is not None:
        yield CUTOFF, scored.cutoff
    for metric in filter(is_wanted, scored.metrics()):
        value = scored.value(metric)
        yield str(metric), value if math.isfinite(value) else None

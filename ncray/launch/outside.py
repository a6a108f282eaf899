"""`ncray evaluate`: scoring a sweep's finished trials on a test set from elsewhere."""

import hashlib
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.core.text import plural, some
from ncray.data import DATASETS
from ncray.data.listed import Listed
from ncray.data.sources.cells import meaning, plain
from ncray.data.table import Data, Integers
from ncray.launch import kept_models, predicting
from ncray.launch.predicting import Lacks
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.results.predictions import read_predictions, write_predictions
from ncray.results.samples import read_samples, write_samples
from ncray.sweep.inputs import data_notes
from ncray.training.records import Logits, predictions_of, samples_of
from ncray.training.settings import Settings
from ncray.training.trained import Restored

_PREFIXES_IN_USE = ("train", "val", "test", "time", "selected", "system")
_ROWS_CHECKED = 32
_OTHER_EPOCH = (
    "under this `keep` the selected epoch's weights were not saved. The kept ones have been scored, and "
    "`ncray report --select last` shows them"
)


class _Refused(InputError):
    """The outside set does not suit the data that a trial was trained on."""


def check_name(name: str, folder: OutputFolder) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"--name should be up to 40 letters, digits, _ and -, as in site_b, got {name!r}")
    if name.lower() in _PREFIXES_IN_USE:
        raise InputError(f"--name cannot be {name}, because other metrics begin with {name.lower()}/")
    if other := [each for each in folder.outside_names() if each.lower() == name.lower() and each != name]:
        raise InputError(f"--name: {name} differs from the outside set {other[0]} in letter case alone")


class OutsideSet:
    """`settings` names the dataset. It is read at each trial's own image size."""

    def __init__(self, name: str, settings: Settings, folder: OutputFolder, locations: Locations) -> None:
        self._name, self._settings, self._folder, self._locations = name, settings, folder, locations
        dataset = DATASETS.build(settings.dataset, locations)
        if not isinstance(dataset, Listed):
            raise InputError(f"{dataset.name} cannot be an outside set, because its images are not files")
        self._dataset, self._by_side = dataset, dict[int, Data]()
        self._said: set[str] = set()

    def score(self, plan: Plan) -> tuple[int, Lacks, list[str]]:
        """Returns the number of trials scored, those that could not be, and why any were refused."""
        folder, states = self._folder, list(kept_models.finished(plan.trials(), self._folder))
        if not states:
            raise InputError(f"{folder.path} has no finished trial")
        self._data(states[0].trial)  # Bad input is the same for every trial, so it should end the command.
        scored, lacks, refusals = 0, defaultdict(list), dict[Path, str]()
        for state in states:
            if (source := folder.samples(state.trial.cell)) in refusals:
                continue
            try:
                predicting.add_missing([state], folder, self._locations)  # The cutoff needs them.
                epochs = self._score(state.trial)
            except _Refused as error:
                refusals[source] = str(error)
            except InputError as error:
                lacks[str(error)].append(state.trial)
            else:
                scored += 1
                if (selected := state.selected()) and selected["epoch"] not in epochs:
                    lacks[_OTHER_EPOCH].append(state.trial)
        return scored, lacks, list(dict.fromkeys(refusals.values()))

    def _data(self, trial: Trial) -> Data:
        side = Settings.model_validate(trial.cell.settings).train.stored_size
        if side not in self._by_side:
            data = self._dataset.load_as_outside_set(self._settings.bias_ratio, side)
            # A new name for a class must not leave the old predictions standing.
            named = repr((data.fingerprint, list(data.class_names), list(data.group_names)))
            self._by_side[side] = replace(data, fingerprint=hashlib.sha256(named.encode()).hexdigest())
            self._say(f"{self._name} has {plural(len(data.splits['test']), 'image')}.")
            for note in data_notes(self._name, None, data):
                self._say(f"Note: {note}")
        return self._by_side[side]

    def _score(self, trial: Trial) -> set[int]:
        """Returns the epochs that have been scored."""
        data, own = self._data(trial), self._folder.trial(trial.key)
        earlier = read_predictions(own.outside_predictions(self._name)).get(self._name)
        by_epoch: dict[int, Logits] = {}
        if earlier and earlier.fingerprint == data.fingerprint:
            self._save_samples(data)
            return set(earlier.logits)
        labels = self._labels_for(trial, data)
        for early in kept_models.kept_stages(self._folder, trial):
            with kept_models.kept_model(self._folder, trial, self._locations, early) as model:
                self._check_unseen(data, model.data, trial)
                if model.epoch not in by_epoch:
                    self._check_model(model, trial)
                    say(f"Scoring {trial}, epoch {model.epoch}")
                    by_epoch[model.epoch] = {"test": kept_models.logits(model, data.splits["test"])}
        if not all(np.isfinite(logits["test"]).all() for logits in by_epoch.values()):
            raise InputError("the model's outputs are not finite")
        found = predictions_of(data, by_epoch)["test"]
        # A tie between classes and groups is by the outside set's own numbers of the classes.
        is_renumbered = not np.array_equal(labels, found.labels) or data.classes != len(
            trial.cell.class_names
        )
        found = replace(found, labels=labels, aligned=None if is_renumbered else found.aligned)
        self._save_samples(data)
        write_predictions(own.outside_predictions(self._name), {self._name: found})
        return set(by_epoch)

    def _save_samples(self, data: Data) -> None:
        """This waits for a trial that accepts the set, so that a refusal leaves an earlier set standing."""
        path = self._folder.outside_samples(self._name)
        earlier = read_samples(path).get(self._name)
        if earlier and earlier.fingerprint != data.fingerprint:
            self._say(f"Note: this replaces the other data that was named {self._name}.")
        write_samples(path, {self._name: samples_of(data, self._settings.dataset)["test"]})

    def _labels_for(self, trial: Trial, data: Data) -> Integers:
        """The outside labels, as numbers of the trial's classes."""
        known, labels = list(map(plain, trial.cell.class_names)), data.splits["test"].labels
        # The rest beside a `positive` is named after what it holds, which may differ from site to site.
        is_same_task = data.classes == len(known) == 2 and plain(data.class_names[1]) == known[1]
        if is_same_task and any(
            name.startswith(("not ", "neither ")) for name in (known[0], data.class_names[0])
        ):
            return labels
        numbers = np.zeros(data.classes, np.int64)
        for label in np.unique(labels):
            name = plain(data.class_names[label])
            same = [k for k, each in enumerate(known) if each == name]
            if not (same := same or [k for k, each in enumerate(known) if meaning(each) == meaning(name)]):
                raise _Refused(
                    f"{self._name} has a class that {trial.cell.dataset} lacks: "
                    f"{unknown('class', name, known[:100])} "
                    "Classes are matched by name, and `labels` renames and merges them."
                )
            numbers[label] = same[0]
        if absent := [name for k, name in enumerate(known) if k not in numbers[labels]]:
            self._say(
                f"Note: {self._name} has no image of {some(absent)}, which the models can still predict."
            )
        return numbers[labels]

    def _check_unseen(self, outside: Data, trained_on: Data, trial: Trial) -> None:
        """Validation images count too, because they chose the epoch and the cutoff."""
        who = outside.splits["test"].who()
        seen = [split.who() for name, split in trained_on.splits.items() if name != "test"]
        digests = {digest for each in seen if each.digests is not None for digest in each.digests}
        if copies := [
            name for name, digest in zip(who.ids, _listed(who.digests), strict=True) if digest in digests
        ]:
            raise _Refused(
                f"{self._name} has {plural(len(copies), 'image')} that the trials on {trial.cell.dataset} "
                f"saw in training or validation: {some(copies, 3)}. Leave them out, as `where` can."
            )
        patients = {plain(patient) for each in seen for patient in _listed(each.patients)}
        if shared := patients & set(map(plain, _listed(who.patients))):
            self._say(
                f"Note: {self._name} and training share {plural(len(shared), 'patient ID')}. If those are "
                "the same people, the scores are optimistic."
            )

    def _check_model(self, model: Restored, trial: Trial) -> None:
        recorded = read_predictions(self._folder.trial(trial.key).predictions).get("test")
        test = model.data.splits["test"]
        if recorded is None or model.epoch not in recorded.logits:
            raise InputError("its own predictions are missing, and `ncray predictions` says why")
        rows = np.arange(min(len(test), _ROWS_CHECKED))
        kept_models.require_same(
            kept_models.logits(model, test.subset(rows)), recorded.logits[model.epoch][rows]
        )

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)


def _listed(values: NDArray[Any] | None) -> list[str]:
    return [] if values is None else values.tolist()

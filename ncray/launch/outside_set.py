"""`ncray evaluate`: checking that a test set from elsewhere suits finished trials, and scoring them on it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ncray.config.trial import Settings
from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.core.text import plural, some
from ncray.data import leaks
from ncray.data.datasets.from_files import FileDataset
from ncray.data.loading.pipeline import load_outside_set
from ncray.data.splits import Data, Integers
from ncray.data.tables.values import meaning, plain
from ncray.launch import predict
from ncray.launch.predict import Lacks
from ncray.models import MODELS
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial
from ncray.store.predictions import read_predictions, read_samples, write_predictions, write_samples
from ncray.sweep.data_notes import data_notes
from ncray.sweep.one_dataset import Chosen
from ncray.training.build import planned_data
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from ncray.training.records import Logits, is_about, predictions_of, samples_of
from ncray.training.restore import OTHER_SCORES, Restored

_PREFIXES_IN_USE = ("train", "val", "test", "time", "selected", "system")
_ROWS_CHECKED = 32
_OTHER_EPOCH = (
    "under this `keep` the selected epoch's weights were not saved. The kept ones have been scored, and "
    "`ncray report --select last` shows them"
)


def check_name(name: str, folder: OutputFolder) -> None:
    """Raise `InputError` unless `name` can name an outside set in this folder."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"--name should be up to 40 letters, digits, _ and -, as in site_b, got {name!r}")
    if name.lower() in _PREFIXES_IN_USE:
        raise InputError(f"--name cannot be {name}, because other metrics begin with {name.lower()}/")
    if other := [used for used in folder.outside_names() if used.lower() == name.lower() and used != name]:
        raise InputError(f"--name: {name} differs from the outside set {other[0]} in letter case alone")


class OutsideSet:
    """A test set from elsewhere, on which finished trials are scored.

    The dataset is read at each trial's image size, or with the encoding that each trial has fitted.
    """

    def __init__(
        self, name: str, chosen: Chosen, folder: OutputFolder, locations: Locations, different_patients: bool
    ) -> None:
        dataset, self._settings, _ = chosen
        self._name, self._folder, self._locations = name, folder, locations
        if not isinstance(dataset, FileDataset):
            raise InputError(f"{dataset.name} cannot be an outside set, because its images are not files")
        self._dataset, self._by_reading = dataset, dict[object, Data]()
        self._different_patients = different_patients
        self._patient_columns: list[str] = []
        self._checked: set[object] = set()
        self._said: set[str] = set()

    def score(self, plan: Plan) -> tuple[int, Lacks, list[str]]:
        """Score the finished trials. Return the count scored, the others by cause, and any refusals."""
        folder, states = self._folder, list(predict.finished(plan.trials(), self._folder))
        if not states:
            raise InputError(f"{folder.path} has no finished trial")
        named = (cell.settings["dataset"].get("patient") for cell in plan.cells)
        self._patient_columns = [column for column in named if isinstance(column, str)]
        # Bad input is the same for every trial, so it should end the command.
        with suppress(UnsuitableSet):
            self._data(states[0].trial)
        scored, lacks, refusals = 0, defaultdict(list), dict[Path, str]()
        for state in states:
            if (source := folder.samples(state.trial.cell)) in refusals:
                continue
            try:
                predict.add_missing([state], folder, self._locations)  # The cutoff needs these predictions.
                epochs = self._score(state.trial)
            except UnsuitableSet as error:
                refusals[source] = f"the trials on {state.trial.cell.dataset} cannot be scored: {error}"
            except InputError as error:
                lacks[str(error)].append(state.trial)
            else:
                scored += 1
                if (selected := state.selected()) and selected["epoch"] not in epochs:
                    lacks[_OTHER_EPOCH].append(state.trial)
        return scored, lacks, list(dict.fromkeys(refusals.values()))

    def _data(self, trial: Trial) -> Data:
        train = Settings.model_validate(trial.cell.settings).train
        if (kind := self._settings.train.input_kind) != train.input_kind:
            raise UnsuitableSet(f"they take {train.input_kind}s, and {self._name} has {kind}s")
        reading = train.stored_size if kind == "image" else self._folder.samples(trial.cell)
        if reading not in self._by_reading:
            spec = None if kind == "image" else self._trained_on(trial).spec
            data = load_outside_set(
                self._dataset, self._settings.bias_ratio, train, self._patient_columns, spec
            )
            # A new name for a class must not leave the old predictions standing.
            named = repr((data.fingerprint, list(data.class_names), list(data.group_names)))
            self._by_reading[reading] = replace(data, fingerprint=hashlib.sha256(named.encode()).hexdigest())
            self._say(f"{self._name} has {plural(len(data.splits['test']), data.noun)}.")
            for note in data_notes(self._name, None, data):
                self._say(f"Note: {note}")
        return self._by_reading[reading]

    def _score(self, trial: Trial) -> set[int]:
        """Save one trial's predictions on the set, unless it has them. Return the epochs that they cover."""
        data, trial_folder = self._data(trial), self._folder.trial(trial.key)
        earlier = read_predictions(trial_folder.outside_predictions(self._name)).get(self._name)
        by_epoch: dict[int, Logits] = {}
        labels = matched_labels(self._name, data, trial.cell, self._say)
        self._check_unseen(trial, data)
        if earlier and earlier.fingerprint == data.fingerprint:
            self._save_samples(data)
            return set(earlier.logits)
        for early in predict.kept_stages(self._folder, trial):
            with predict.kept_model(self._folder, trial, self._locations, early) as model:
                if model.epoch not in by_epoch:
                    self._check_model(model, trial)
                    entry = model.method.setup.settings.model
                    for caveat in MODELS[entry["name"]].caveats_on(MODELS.options(entry), data):
                        self._say(f"Note: {self._name}: {caveat}.")
                    say(f"Scoring {trial}, epoch {model.epoch}")
                    by_epoch[model.epoch] = {"test": model.logits(data.splits["test"])}
        if not all(np.isfinite(logits["test"]).all() for logits in by_epoch.values()):
            raise InputError("the model's outputs are not finite")
        predictions = predictions_of(data, by_epoch)["test"]
        # A tie between classes and groups is in the outside set's numbering of the classes.
        is_alike = np.array_equal(labels, predictions.labels) and data.classes == len(trial.cell.class_names)
        predictions = replace(predictions, labels=labels, aligned=predictions.aligned if is_alike else None)
        self._save_samples(data)
        write_predictions(trial_folder.outside_predictions(self._name), {self._name: predictions})
        return set(by_epoch)

    def _check_unseen(self, trial: Trial, data: Data) -> None:
        """Raise `UnsuitableSet` if the set overlaps the trial's data, or is read on another scale.

        A set that has been scored is checked again, because its patients are not in its fingerprint.
        """
        # At a bias ratio, each seed may train on other samples.
        cell = trial.cell
        trained_on = (
            self._folder.samples(cell),
            cell.bias_ratio,
            None if cell.bias_ratio is None else trial.seed,
        )
        if trained_on not in self._checked:
            trial_data = self._trained_on(trial)
            check_unseen(self._name, data, trial_data, self._different_patients)
            check_scale(self._name, data, trial_data, self._settings.dataset)
            self._checked.add(trained_on)

    def _trained_on(self, trial: Trial) -> Data:
        with load_plugins(PluginCode.from_copies(self._folder.path, trial.cell.plugins)):
            return planned_data(trial, self._locations, by_todays_rules=True)

    def _save_samples(self, data: Data) -> None:
        """Save the set's ids.

        Call this only after a trial has accepted the set, so that a refused set overwrites nothing.
        """
        path = self._folder.outside_samples(self._name)
        earlier = read_samples(path).get(self._name)
        if earlier and earlier.fingerprint != data.fingerprint:
            self._say(f"Note: this replaces the other data that was named {self._name}.")
        samples = samples_of(data, self._settings.dataset)["test"]
        write_samples(path, {self._name: samples}, self._dataset.private)

    def _check_model(self, model: Restored, trial: Trial) -> None:
        """Raise unless the restored model gives the recorded logits on the first test images."""
        recorded = read_predictions(self._folder.trial(trial.key).predictions).get("test")
        test = model.data.splits["test"]
        if recorded is None or model.epoch not in recorded.logits:
            raise InputError("its own predictions are missing, and `ncray predictions` says why")
        rows = np.arange(min(len(test), _ROWS_CHECKED))
        if not is_about(model.logits(test.subset(rows)), recorded.logits[model.epoch][rows]):
            raise InputError(OTHER_SCORES)

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)


class UnsuitableSet(InputError):
    """The outside set does not suit the data that a trial was trained on."""


def matched_labels(name: str, outside: Data, cell: Cell, say: Callable[[str], None]) -> Integers:
    """Return the outside set's labels as numbers of the cell's classes, which are matched by name."""
    known, theirs = (list(map(plain, side.class_names)) for side in (cell, outside))
    labels = outside.splits["test"].labels
    # With `positive`, the negative class is named after its members, which vary by site. So match only the
    # positive class.
    has_a_rest = any(names[0].startswith(("not ", "neither ")) for names in (known, theirs))
    if has_a_rest and len(known) == 2 and known[1:] == theirs[1:]:
        return labels
    numbers, meanings = np.zeros(outside.classes, np.int64), list(map(meaning, known))
    for label in np.unique(labels):
        class_name = theirs[label]
        if meaning(class_name) not in meanings:
            raise UnsuitableSet(
                f"{name} has an {unknown('class', class_name, known[:100])} "
                "Classes are matched by name, and `labels` renames and merges them."
            )
        numbers[label] = (
            known.index(class_name) if class_name in known else meanings.index(meaning(class_name))
        )
    if absent := [class_name for label, class_name in enumerate(known) if label not in numbers[labels]]:
        say(f"Note: {name} has no {outside.noun} of {some(absent)}, which the models can still predict.")
    return numbers[labels]


def check_scale(name: str, outside: Data, trained_on: Data, entry: Mapping[str, object]) -> None:
    """Raise `UnsuitableSet` if equal values would give different pixels in the two sets.

    A scale that the outside set's entry gives explicitly is accepted.
    """
    for option, value in outside.scale.items():
        if (trained := trained_on.scale.get(option, value)) != value and entry.get(option) is None:
            raise UnsuitableSet(
                f"their images were read with `{option}: {trained}`, and those of {name} would be with "
                f"`{option}: {value}`, so equal values would give different pixels. Add --set "
                f"'{option}={trained}', or the other value if that is right for {name}."
            )


def check_unseen(name: str, outside: Data, trained_on: Data, different_patients: bool) -> None:
    """Raise `UnsuitableSet` if the outside set shares images or patients with training or validation.

    Validation counts too, because it chose the epoch and the cutoff. The test split chose nothing.
    """
    who = outside.splits["test"].who()
    seen = (samples.who() for split, samples in trained_on.splits.items() if split != "test")
    overlaps = [leak for part in seen for leak in leaks.between({"outside": who, "seen": part})]
    if copies := sorted({row for leak in overlaps for row, _ in leak.copies}):
        raise UnsuitableSet(
            f"{name} has {plural(len(copies), outside.noun)} that they saw in training or validation: "
            f"{some(who.ids[copies], 3)}. Leave those out, as `where` can."
        )
    people = who.people()
    shared = sorted({people[row] or "" for leak in overlaps for row, _ in leak.patients})
    if shared and not different_patients:
        raise UnsuitableSet(
            f"{name} has {plural(len(shared), 'patient ID')} that they saw in training or validation: "
            f"{some(shared, 3)}. Leave those out, as `where` can, or add --different-patients if the same "
            "IDs stand for other people there."
        )

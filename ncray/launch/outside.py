"""`ncray evaluate`: scoring a sweep's finished trials on a test set from elsewhere."""

import hashlib
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.core.text import plural
from ncray.data.listed import FileDataset
from ncray.data.pipeline import load_outside_set
from ncray.data.table import Data
from ncray.launch import kept_models, predicting
from ncray.launch.matching import UnsuitableSet, check_scale, check_unseen, matched_labels
from ncray.launch.predicting import Lacks
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.results.predictions import read_predictions, write_predictions
from ncray.results.samples import read_samples, write_samples
from ncray.sweep.inputs import data_notes
from ncray.sweep.one_dataset import Chosen
from ncray.training.build import planned_data
from ncray.training.plugin_code import PluginCode
from ncray.training.plugins import load_plugins
from ncray.training.records import Logits, is_about, predictions_of, samples_of
from ncray.training.settings import Settings
from ncray.training.trained import Restored

_PREFIXES_IN_USE = ("train", "val", "test", "time", "selected", "system")
_ROWS_CHECKED = 32
_OTHER_EPOCH = (
    "under this `keep` the selected epoch's weights were not saved. The kept ones have been scored, and "
    "`ncray report --select last` shows them"
)


def check_name(name: str, folder: OutputFolder) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"--name should be up to 40 letters, digits, _ and -, as in site_b, got {name!r}")
    if name.lower() in _PREFIXES_IN_USE:
        raise InputError(f"--name cannot be {name}, because other metrics begin with {name.lower()}/")
    if other := [each for each in folder.outside_names() if each.lower() == name.lower() and each != name]:
        raise InputError(f"--name: {name} differs from the outside set {other[0]} in letter case alone")


class OutsideSet:
    """The dataset is read at each trial's own image size."""

    def __init__(
        self, name: str, chosen: Chosen, folder: OutputFolder, locations: Locations, different_patients: bool
    ) -> None:
        dataset, self._settings, _ = chosen
        self._name, self._folder, self._locations = name, folder, locations
        if not isinstance(dataset, FileDataset):
            raise InputError(f"{dataset.name} cannot be an outside set, because its images are not files")
        self._dataset, self._by_side = dataset, dict[int, Data]()
        self._different_patients = different_patients
        self._patient_columns: list[str] = []
        self._checked: set[object] = set()
        self._said: set[str] = set()

    def score(self, plan: Plan) -> tuple[int, Lacks, list[str]]:
        """Returns the number of trials scored, those that could not be, and why any were refused."""
        folder, states = self._folder, list(kept_models.finished(plan.trials(), self._folder))
        if not states:
            raise InputError(f"{folder.path} has no finished trial")
        named = (cell.settings["dataset"].get("patient") for cell in plan.cells)
        self._patient_columns = [each for each in named if isinstance(each, str)]
        self._data(states[0].trial)  # Bad input is the same for every trial, so it should end the command.
        scored, lacks, refusals = 0, defaultdict(list), dict[Path, str]()
        for state in states:
            if (source := folder.samples(state.trial.cell)) in refusals:
                continue
            try:
                predicting.add_missing([state], folder, self._locations)  # The cutoff needs them.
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
        side = train.stored_size
        if side not in self._by_side:
            data = load_outside_set(self._dataset, self._settings.bias_ratio, train, self._patient_columns)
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
        labels = matched_labels(self._name, data, trial.cell, self._say)
        self._check_unseen(trial, data)
        if earlier and earlier.fingerprint == data.fingerprint:
            self._save_samples(data)
            return set(earlier.logits)
        for early in kept_models.kept_stages(self._folder, trial):
            with kept_models.kept_model(self._folder, trial, self._locations, early) as model:
                if model.epoch not in by_epoch:
                    self._check_model(model, trial)
                    say(f"Scoring {trial}, epoch {model.epoch}")
                    by_epoch[model.epoch] = {"test": kept_models.logits(model, data.splits["test"])}
        if not all(np.isfinite(logits["test"]).all() for logits in by_epoch.values()):
            raise InputError("the model's outputs are not finite")
        found = predictions_of(data, by_epoch)["test"]
        # A tie between classes and groups is by the outside set's own numbers of the classes.
        is_alike = np.array_equal(labels, found.labels) and data.classes == len(trial.cell.class_names)
        found = replace(found, labels=labels, aligned=found.aligned if is_alike else None)
        self._save_samples(data)
        write_predictions(own.outside_predictions(self._name), {self._name: found})
        return set(by_epoch)

    def _check_unseen(self, trial: Trial, data: Data) -> None:
        """A set that has been scored is checked again, because its patients are not in its fingerprint."""
        # At a bias ratio, each seed may train on other samples.
        cell = trial.cell
        trained_on = (
            self._folder.samples(cell),
            cell.bias_ratio,
            None if cell.bias_ratio is None else trial.seed,
        )
        if trained_on not in self._checked:
            with load_plugins(PluginCode.from_copies(self._folder.path, cell.plugins)):
                own = planned_data(trial, self._locations, by_todays_rules=True)
            check_unseen(self._name, data, own, self._different_patients)
            check_scale(self._name, data, own, self._settings.dataset)
            self._checked.add(trained_on)

    def _save_samples(self, data: Data) -> None:
        """This waits for a trial that accepts the set, so that a refusal leaves an earlier set standing."""
        path = self._folder.outside_samples(self._name)
        earlier = read_samples(path).get(self._name)
        if earlier and earlier.fingerprint != data.fingerprint:
            self._say(f"Note: this replaces the other data that was named {self._name}.")
        samples = samples_of(data, self._settings.dataset)["test"]
        write_samples(path, {self._name: samples}, self._dataset.private)

    def _check_model(self, model: Restored, trial: Trial) -> None:
        recorded = read_predictions(self._folder.trial(trial.key).predictions).get("test")
        test = model.data.splits["test"]
        if recorded is None or model.epoch not in recorded.logits:
            raise InputError("its own predictions are missing, and `ncray predictions` says why")
        rows = np.arange(min(len(test), _ROWS_CHECKED))
        if not is_about(kept_models.logits(model, test.subset(rows)), recorded.logits[model.epoch][rows]):
            raise InputError(kept_models.OTHER_SCORES)

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)

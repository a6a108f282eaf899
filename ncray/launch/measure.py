"""Measuring finished trials from their kept weights, for `ncray measure`. Nothing is trained."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ncray.config.trial import Metrics
from ncray.core.errors import InputError, first_line
from ncray.core.files import is_disk_full
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.data.batches import BatchSource
from ncray.launch import predict
from ncray.plugin.measure import MEASURES
from ncray.plugin.options import needs_guess
from ncray.store.history import Epoch, of_measures
from ncray.store.measurements import Measurements, parts_of
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial
from ncray.store.trial_folder import parse_history
from ncray.store.trial_state import TrialState
from ncray.sweep import sweep_file
from ncray.training.evaluation import Evaluator
from ncray.training.extras import Extras
from ncray.training.guessing import saved_guess
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.measures import ChosenMeasure, with_measures
from ncray.training.plugins.source import PluginCode
from ncray.training.restore import Restored

_EVERYTHING = "measurements"


class Measuring:
    """Adds to each finished trial what its `metrics:` ask for, once `assignments` have changed them."""

    def __init__(self, folder: OutputFolder, assignments: Sequence[str], locations: Locations) -> None:
        self._folder, self._locations = folder, locations
        self._changes: dict[str, Any] = {}
        for text in assignments:
            ((section, value),) = sweep_file.assignment(text).items()
            if section not in ("metrics", "plugins"):
                raise InputError(f"--set {text}: only metrics and plugins can change without training")
            if section == "metrics":
                self._changes = sweep_file.merge(self._changes, value)
        Metrics.parse(self._changes, "metrics")
        self._plugins = sweep_file.read({}, assignments).plugins
        self.measured: list[Trial] = []  # The trials that have gained something.
        self.lacks: dict[str, predict.Lacks] = defaultdict(lambda: defaultdict(list))  # By what is lacking.

    def run(self, plan: Plan) -> None:
        """Measure the plan's finished trials. Each is saved as it ends, so a second run skips it."""
        for cell in plan.cells:
            with self._asked_of(cell, plan) as (metrics, measures):
                trials = (Trial(key, seed, cell) for seed, key in cell.trials.items())
                for state in predict.finished(trials, self._folder):
                    try:
                        self._measure(state, metrics, measures, plan)
                    except Exception as error:  # One plug-in's bug must not cost the others their numbers.
                        if is_disk_full(error):
                            raise
                        cause = str(error) if isinstance(error, InputError) else first_line(error)
                        self.lacks[_EVERYTHING][cause].append(state.trial)

    @contextmanager
    def _asked_of(self, cell: Cell, plan: Plan) -> Iterator[tuple[Metrics, list[ChosenMeasure]]]:
        """Yield the cell's `metrics:` and its measures, with their plug-ins loaded.

        Plug-ins that are given replace the copies in OUT, and bring their own measures.
        """
        with load_plugins(self._plugins or PluginCode.from_copies(self._folder.path, cell.measure_plugins)):
            stated = cell.settings["metrics"]
            if self._plugins:
                if not MEASURES.components:
                    raise InputError("--set plugins: they define no Measure")
                # A measure keeps the options that the sweep gave it.
                listed = (
                    entry for each in plan.cells for entry in each.settings["metrics"].get("measures", ())
                )
                entries = {entry["name"]: entry for entry in listed}
                stated = stated | {"measures": [entries.get(each.name, each.name) for each in MEASURES]}
            metrics = with_measures(Metrics.parse(stated | self._changes, "metrics"), self._locations)
            measures = [ChosenMeasure(entry) for entry in metrics.measures or ()]
            if not (
                self._plugins or "measures" in self._changes
            ):  # A newer version may have replaced a copy.
                measures = [each for each in measures if each.version in cell.measures.values()]
            yield metrics, measures

    def _measure(
        self, state: TrialState, metrics: Metrics, measures: list[ChosenMeasure], plan: Plan
    ) -> None:
        trial, trial_folder = state.trial, self._folder.trial(state.trial.key)
        history = trial_folder.history_bytes()
        saved, records = Measurements.read(trial_folder, history), parse_history(history)
        saved.add_to(records, trial.cell.measures | {each.name: each.version for each in measures})
        parts, selected = parts_of(metrics.model_dump()), state.selected()
        if not parts <= {*saved.asked} or any(each.version not in saved.measures for each in measures):
            stages, failures = predict.kept_stages(self._folder, trial), dict[str, str]()
            say(f"Measuring {trial}")
            for early in stages:
                with predict.kept_model(self._folder, trial, self._locations, early) as model:
                    predict.check_recorded_loss(model, records)
                    record = records[model.epoch - 1]
                    before = set(record["metrics"])
                    failures |= self._complete(record, model, trial, metrics, measures)
                values, of_users = record["metrics"], of_measures(record)
                own = {name: value for name, value in values.items() if name not in (*before, *of_users)}
                saved.metrics[model.epoch] = saved.metrics.get(model.epoch, {}) | own
                for version, names in record.get("measures", {}).items():
                    saved.measures.setdefault(version, {})[model.epoch] = {
                        name: values[name] for name in names
                    }
            for what, cause in failures.items():
                self.lacks[what][cause].append(trial)
            for each in measures:
                if each.label in failures:  # It is then tried again at every kept epoch.
                    saved.measures.pop(each.version, None)
            if failures.keys() <= {each.label for each in measures}:
                saved.asked = sorted({*saved.asked, *parts})
            saved.write(trial_folder)
            self.measured.append(trial)
        self._adopt([each for each in measures if each.version in saved.measures], plan)
        if selected and selected["epoch"] not in saved.metrics:
            cause = "the weights of that epoch were not kept, so only another epoch was measured"
            self.lacks["measurements of the table's epoch"][cause].append(trial)

    def _complete(
        self, record: Epoch, model: Restored, trial: Trial, metrics: Metrics, measures: list[ChosenMeasure]
    ) -> dict[str, str]:
        """Add what the record lacks. Return why anything is left out, by what it is."""
        method, setup, failures = model.method, model.method.setup, {}
        guesser = trial.guesser if metrics.gradients and needs_guess(method.options) else None
        if guesser and not saved_guess(self._folder.guesser(guesser), setup.device):
            failures["gradients"] = "the method's offsets need its bias guesser's files, which are gone"
            metrics = metrics.model_copy(update={"gradients": False})
        sources = {"train": setup.train} | {
            name: BatchSource(split, setup.spec, setup.settings, setup.dist)
            for name, split in model.data.splits.items()
            if name != "train"
        }
        evaluator = Evaluator(method, model.data, sources, metrics, guesses={})
        extras = Extras(method, sources, evaluator, metrics.layers, measures)
        record["metrics"] |= evaluator.lacking(record)
        extras.add_to(record)
        return failures | extras.failures

    def _adopt(self, measures: Sequence[ChosenMeasure], plan: Plan) -> None:
        """Have the plan show these versions. One that never worked must not hide an earlier one's."""
        versions = {each.name: each.version for each in measures}
        if any(not versions.items() <= cell.measures.items() for cell in plan.cells):
            for code in self._plugins:
                code.copy_into(self._folder.path)
            for cell in plan.cells:
                cell.measures = cell.measures | versions
            self._folder.write_plan(plan)

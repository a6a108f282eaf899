"""Measuring finished trials from their kept weights, for `ncray measure`. Nothing is trained."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from ncray.config.trial import Metrics
from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations
from ncray.core.options import canonical
from ncray.core.terminal import say
from ncray.data.batches import BatchSource
from ncray.launch import predict
from ncray.plugin.measure import MEASURES
from ncray.plugin.options import needs_guess
from ncray.store.history import Epoch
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
from ncray.training.restore import Restored, check_recorded_loss

_REMEMBERED = {"collapse", "gradients", "layers"}


class Measuring:
    """Adds to each finished trial what its `metrics:`, the folder's measures and `assignments` ask for."""

    def __init__(self, folder: OutputFolder, assignments: Sequence[str], locations: Locations) -> None:
        self._folder, self._locations = folder, locations
        changes: dict[str, Any] = {}
        for text in assignments:
            ((section, value),) = sweep_file.assignment(text).items()
            if section not in ("metrics", "plugins"):
                raise InputError(f"--set {text}: only metrics and plugins can change without training")
            if section == "metrics":
                changes = sweep_file.merge(changes, value)
        self._given = Metrics.parse(changes, "metrics")
        self._plugins = [code.as_known_in(folder.path) for code in sweep_file.read({}, assignments).plugins]
        self.lacks: dict[str, predict.Lacks] = defaultdict(lambda: defaultdict(list))  # By what is lacking.

    def run(self, plan: Plan) -> None:
        """Measure the plan's finished trials. Each is saved as it ends, so a second run skips it."""
        with ExitStack() as loaded:
            measures = list(self._measures(plan, loaded))
            self._remember_settings(plan)
            for state in predict.finished(plan.trials(), self._folder):
                try:
                    saved = self._measure(state, _metrics_of(state.trial.cell, plan), measures)
                except Exception as error:  # One plug-in's bug must not cost the others their numbers.
                    self.lacks["measurements"][predict.cause_of(error)].append(state.trial)
                    continue
                # A version that has never worked must not hide an earlier one's values.
                self._use([each for each in measures if each.version in saved.measures], plan)
                if (selected := state.selected()) and selected["epoch"] not in saved.metrics:
                    cause = "the weights of that epoch were not kept, so only another epoch was measured"
                    self.lacks["measurements of the table's epoch"][cause].append(state.trial)

    def _measures(self, plan: Plan, loaded: ExitStack) -> Iterator[ChosenMeasure]:
        """Yield the measures of the given plug-ins, or else the folder's. Their code stays `loaded`."""
        names, known = list(plan.measures), plan.measures
        if self._plugins:
            self._load(self._plugins, loaded)
            if not (names := list(MEASURES.components)):
                raise InputError("--set plugins: they define no Measure")
        entries = self._given.measures
        if entries is None:  # A measure keeps the options that it had.
            entries = tuple(known[name].entry if name in known else {"name": name} for name in names)
        for entry in entries:
            if not self._plugins:
                if (name := canonical(entry["name"])) not in known:
                    raise InputError(
                        f"{unknown('measure', name, known)} `--set plugins=FILE` brings a new one."
                    )
                self._load(PluginCode.from_copies(self._folder.path, known[name].plugins), loaded)
            (resolved,) = with_measures(Metrics(measures=(entry,)), self._locations).measures or ()
            yield ChosenMeasure(resolved)

    @staticmethod
    def _load(codes: Sequence[PluginCode], loaded: ExitStack) -> None:
        loaded.enter_context(load_plugins(codes, in_no_key=[code.place for code in codes]))

    def _remember_settings(self, plan: Plan) -> None:
        given = {name: getattr(self._given, name) for name in self._given.model_fields_set & _REMEMBERED}
        remembered = Metrics.model_validate(plan.measured_afterwards | given).model_dump(
            mode="json", include=_REMEMBERED
        )
        if remembered != plan.measured_afterwards:
            plan.measured_afterwards = remembered
            self._folder.write_plan(plan)

    def _use(self, measures: Sequence[ChosenMeasure], plan: Plan) -> None:
        """Have the folder show these versions, and keep their code."""
        if new := {each.name: each.known for each in measures if plan.measures.get(each.name) != each.known}:
            for code in self._plugins:
                code.copy_into(self._folder.path)
            plan.use_measures(new)
            self._folder.write_plan(plan)

    def _measure(self, state: TrialState, metrics: Metrics, measures: list[ChosenMeasure]) -> Measurements:
        """Measure each kept epoch of the trial, unless that has been done. Return all that it then has."""
        trial, trial_folder = state.trial, self._folder.trial(state.trial.key)
        history, parts = trial_folder.history_bytes(), parts_of(metrics.model_dump())
        saved, records = Measurements.read(trial_folder, history), parse_history(history)
        if parts <= {*saved.asked} and all(each.version in saved.measures for each in measures):
            return saved
        saved.add_to(records, trial.cell.measures | {each.name: each.version for each in measures})
        stages, failures = predict.kept_stages(self._folder, trial), dict[str, str]()
        say(f"Measuring {trial}")
        for early in stages:
            with predict.kept_model(self._folder, trial, self._locations, early) as model:
                check_recorded_loss(model, records)
                record = records[model.epoch - 1]
                before = set(record["metrics"])
                failures |= self._complete(record, model, trial, metrics, measures)
            saved.take(record, before)
        for what, cause in failures.items():
            self.lacks[what][cause].append(trial)
        failed = [each for each in measures if each.label in failures]
        for each in failed:  # It is then tried again at every kept epoch.
            saved.measures.pop(each.version, None)
        if len(failed) == len(failures):
            saved.asked = sorted({*saved.asked, *parts})
        saved.write(trial_folder)
        return saved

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


def _metrics_of(cell: Cell, plan: Plan) -> Metrics:
    """The cell's `metrics:`, with whatever has been asked for afterwards."""
    own, afterwards = cell.settings["metrics"], plan.measured_afterwards
    splits = [*own.get("collapse", ()), *afterwards.get("collapse", ())]
    return Metrics.model_validate(own | afterwards | {"collapse": splits})

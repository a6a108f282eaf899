"""Making MLflow agree with the trial folders. A sweep is one experiment, and each trial is one run.

Each cell also has a run of its seeds' means, and the sweep one run that holds its report.
"""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from ncray.analysis.display import method_colours
from ncray.analysis.prediction_scores import Stored
from ncray.analysis.report_folder import ReportFolder
from ncray.store import privacy, upgrade
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial
from ncray.store.trial_state import TrialState
from ncray.tracking import artifacts, database
from ncray.tracking.run_data import (
    SELECTED,
    Points,
    added_points,
    mean_of_added,
    mean_points,
    params,
    points,
)
from ncray.tracking.run_names import RunNames

_SWEEP, _TRIAL, _IN_PLAN, _SYNCED = "ncray.sweep", "ncray.trial", "ncray.in_plan", "ncray.synced"
KIND, _ADDED, _NAMED = "ncray.kind", "ncray.added", "ncray.named"
_ENDED = {"done": "FINISHED", "failed": "FAILED"}
_WITHHELD = "An error can name a patient, so only `ncray status` shows it."


@dataclass
class _Run:
    """What is known of a run in MLflow."""

    id: str
    status: str
    synced: str | None = None  # Once the trial has ended, a hash of the run's content.
    logged: dict[tuple[str, int], float] | None = None  # `None` until the values are read from MLflow.
    added: str | None = None  # In a mean's run, a hash of the scores from stored predictions.
    params: dict[str, str] = field(default_factory=dict)
    name: str = ""
    named: str | None = None  # The name that ncray gave the run, which the user may have changed since.

    @classmethod
    def of(cls, mlflow_run: Any) -> Self:
        info, tags = mlflow_run.info, mlflow_run.data.tags
        run = cls(info.run_id, info.status, tags.get(_SYNCED), None, tags.get(_ADDED), mlflow_run.data.params)
        run.name, run.named = info.run_name, tags.get(_NAMED)
        return run


class Refusal(NamedTuple):
    """A run that could not be written, and why."""

    what: str
    error: Exception


class MlflowSync:
    """Writes a sweep's runs to MLflow.

    After any exception, make a new instance, because a write that raised may still have succeeded.
    """

    def __init__(self, plan: Plan, folder: OutputFolder) -> None:
        self._plan, self._folder = plan, folder
        name = database.experiment_name(plan.name)
        self._client = database.connect(folder, plan.id)
        self._experiment_id = self._experiment(name)
        self._runs: dict[str, _Run] = {}
        self._find_runs()
        self.refused: dict[str, Refusal] = {}
        self._is_discreet = privacy.is_private(plan) and database.user_tracking_uri() is not None
        shown = privacy.without_paths(plan) if self._is_discreet else plan
        self._shown_cells = {trial.key: trial.cell for trial in shown.all_trials()}
        self._names = RunNames(shown.cells)
        self._colours = method_colours(plan)

    def update(self, trial: Trial) -> None:
        """Make the trial's run agree with its folder. A fault of this run alone is noted in `refused`."""
        with self._sparing_the_others(str(trial), trial.key):
            self._update(trial)

    @contextmanager
    def _sparing_the_others(self, what: str, key: str = "") -> Iterator[None]:
        """Note a fault of one run, and go on. A fault of the whole store is raised."""
        try:
            yield
            self.refused.pop(key or what, None)
        except Exception as error:
            if getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE":
                raise
            # A write that raised may have succeeded. This also raises if the server is down.
            self._runs.pop(key, None)
            for run in self._search_runs(f"tags.`{_TRIAL}` = '{key}'"):
                self._runs[key] = _Run.of(run)
            self.refused[key or what] = Refusal(what, error)

    def _update(self, trial: Trial) -> None:
        running = self._folder.trial(trial.key).is_claimed()
        state = TrialState.read(trial, self._folder)
        if not (state.history or state.result or trial.key in self._runs):
            return
        wanted = points(state) | added_points(state, self._stored())
        status = _ENDED.get(state.status, "RUNNING" if running else "KILLED")
        digest = _digest(status, trial.cell.select, wanted, *filter(None, [state.reason]))
        run, shown = self._runs.get(trial.key), self._shown_cells[trial.key]
        which = "candidate" if trial.cell.candidate else f"seed {trial.seed}"
        self._rename(run, shown, which)
        if run and run.synced == digest and run.status == status:
            return
        settings = params(shown, trial.seed)
        if run and self._contradicts(run, settings, wanted, complete=state.status == "done"):
            self._client.delete_run(run.id)  # MLflow can change no param, and delete no single point.
            run = None
        if run is None:
            start = int(state.history[0]["timestamp"] * 1000) if state.history else None
            tags = {KIND: "candidate" if trial.cell.candidate else "trial", _TRIAL: trial.key}
            run = self._runs[trial.key] = self._create_for(shown, which, tags, start)
        self._log(run, settings, wanted)
        if status != "RUNNING":
            self._close(run, state, status, digest)
        elif run.status != status:
            self._client.update_run(run.id, status=status)
        run.status = status

    def has_summaries(self) -> bool:
        """Whether MLflow holds a run of means or of the report."""
        return bool(self._runs_of_kind("mean") or self._runs_of_kind("report"))

    def summarise(self) -> None:
        """Log the cells' means and the report. They change with every trial, so this is done seldom."""
        earlier, current = self._runs_of_kind("mean"), list[_Run]()
        by_digest = {run.synced: run for run in earlier}
        for cell in self._plan.cells:
            with self._sparing_the_others(f"the mean of {cell.label}"):
                current += filter(None, [self._mean(cell, by_digest)])
        for run_id in {run.id for run in earlier} - {run.id for run in current}:
            self._client.delete_run(run_id)
        with self._sparing_the_others("the report"):
            self._upload_report()

    def _mean(self, cell: Cell, existing: dict[str | None, _Run]) -> _Run | None:
        """Update or create the run of the cell's means. `existing` holds earlier ones by their hash."""
        states = (TrialState.read(Trial(key, seed, cell), self._folder) for seed, key in cell.trials.items())
        done = [state for state in states if state.status == "done"]
        if not done:
            return None
        wanted, seeds = mean_points(done), ", ".join(str(state.trial.seed) for state in done)
        digest = _digest([state.trial.key for state in done], cell.select, wanted)
        # Added scores have a separate hash, so that a run can gain them and keep its address.
        added = mean_of_added(done, self._stored())
        run, added_digest = existing.get(digest), _digest(added) if added else None
        shown, which = self._shown_cells[done[0].trial.key], f"mean of {len(done)}"
        self._rename(run, shown, which)
        if run and run.added == added_digest:
            return run
        settings = params(shown, "mean")
        if run is None or self._contradicts(run, settings, wanted | added, complete=True):
            tags = {KIND: "mean", "ncray.select": cell.select, "ncray.seeds": seeds}
            run = self._create_for(shown, which, tags)
        self._log(run, settings, wanted | added)
        if added_digest:
            self._client.set_tag(run.id, _ADDED, added_digest)
        run.added = added_digest
        self._seal(run, digest)
        return run

    def _stored(self) -> Stored:
        """A fresh reader of stored predictions, because a trial may have got some since the last call."""
        return Stored(self._plan, self._folder, saves=True)

    def _upload_report(self) -> None:
        report, earlier = ReportFolder(self._folder), self._runs_of_kind("report")
        paths = report.shareable_files()
        digest = _digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])
        is_withheld = report.page.exists() and not paths  # It shows private images.
        if is_withheld or [run.synced for run in earlier] == [digest]:
            return
        if paths:
            run = self._create("report", {KIND: "report"})
            for path in paths:
                self._client.log_artifact(run.id, str(path))
            self._seal(run, digest)
        for run in earlier:
            self._client.delete_run(run.id)

    def _seal(self, run: _Run, digest: str) -> None:
        """Mark the run as finished, and tag it with the hash of its content."""
        self._client.set_terminated(run.id)
        self._client.set_tag(run.id, _SYNCED, digest)
        run.synced, run.logged = digest, None

    def _create_for(self, cell: Cell, which: str, tags: dict[str, str], start: int | None = None) -> _Run:
        name = self._names.of(cell, which)
        common_tags = {_IN_PLAN: "true", _NAMED: name, "mlflow.runColor": self._colours[cell.method]}
        return self._create(name, tags | common_tags, start)

    def _rename(self, run: _Run | None, cell: Cell, which: str) -> None:
        """Update the run's name, unless the user gave it. Names change as a sweep grows."""
        name = self._names.of(cell, which)
        if run and run.name != name and (run.name == run.named or upgrade.is_former_run_name(run.name, cell)):
            self._client.set_tag(run.id, "mlflow.runName", name)
            self._client.set_tag(run.id, _NAMED, name)
            run.name = run.named = name

    def _log(self, run: _Run, settings: dict[str, str], wanted: Points) -> None:
        from mlflow.entities import Metric, Param

        logged = self._logged(run)
        new = {place: point for place, point in wanted.items() if place not in logged}
        metrics = [Metric(name, value, time, step) for (name, step), (value, time) in new.items()]
        if not logged:
            self._client.log_batch(
                run.id, params=[Param(*pair) for pair in settings.items()], synchronous=True
            )
            run.params = settings
        if metrics:
            self._client.log_batch(run.id, metrics, synchronous=True)
        logged |= {place: point.value for place, point in new.items()}

    def _close(self, run: _Run, state: TrialState, status: str, digest: str) -> None:
        from mlflow.entities import RunTag

        end = int(state.history[-1]["timestamp"] * 1000) if state.history else None
        self._client.set_terminated(run.id, status, end)
        reason = (_WITHHELD if self._is_discreet else state.reason) if state.reason else ""
        tags = {"ncray.select": state.trial.cell.select, "ncray.error": reason, _SYNCED: digest}
        self._client.log_batch(run.id, tags=[RunTag(*pair) for pair in tags.items()], synchronous=True)
        run.synced, run.logged = digest, None

    def _contradicts(self, run: _Run, settings: dict[str, str], wanted: Points, complete: bool) -> bool:
        """True if a logged value differs from the folder's, or if the folder no longer has it.

        An unfinished trial may yet repeat the epochs that it has lost, but it has no selected scores.
        """
        if not self._logged(run):  # A run with curves keeps its params, even if the data has moved since.
            return any(settings.get(name) != value for name, value in run.params.items())
        return any(
            wanted[place].value != value if place in wanted else complete or place[0].startswith(SELECTED)
            for place, value in self._logged(run).items()
        )

    def _logged(self, run: _Run) -> dict[tuple[str, int], float]:
        if run.logged is None:
            latest, history = self._client.get_run(run.id).data.metrics, self._client.get_metric_history
            # The hundreds of selected scores have one point each, at one step, so they need no requests.
            steps = [point.step for point in history(run.id, f"{SELECTED}epoch")]
            single = {name for name in latest if name.startswith(SELECTED)} if len(steps) == 1 else set()
            curves = (point for name in latest.keys() - single for point in history(run.id, name))
            run.logged = {(point.key, point.step): point.value for point in curves}
            run.logged |= {(name, steps[0]): latest[name] for name in single}
        return run.logged

    def _create(self, name: str, tags: dict[str, str], start: int | None = None) -> _Run:
        created = self._client.create_run(self._experiment_id, start, tags, name)
        return _Run(created.info.run_id, "RUNNING", logged={}, name=name, named=name)

    def _experiment(self, name: str) -> str:
        """The id of the sweep's experiment, which is created if there is none."""
        plan, client = self._plan, self._client
        if experiment := find_experiment(client, plan):
            artifacts.follow_folder(self._folder, plan.id, experiment.artifact_location)
            return experiment.experiment_id
        if client.get_experiment_by_name(name) is not None:
            name = f"{name}-{uuid.uuid4().hex[:6]}"
        return client.create_experiment(name, artifacts.location(self._folder), {_SWEEP: plan.id})

    def _find_runs(self) -> None:
        """Read the trials' existing runs, and tag each with whether the plan still has its trial."""
        planned = {trial.key for trial in self._plan.all_trials()}
        for mlflow_run in self._search_runs():
            tags, run = mlflow_run.data.tags, _Run.of(mlflow_run)
            if key := tags.get(_TRIAL):
                self._runs[key] = run
                if tags.get(_IN_PLAN) != (in_plan := str(key in planned).lower()):
                    self._client.set_tag(run.id, _IN_PLAN, in_plan)

    def _runs_of_kind(self, kind: str) -> list[_Run]:
        return [_Run.of(run) for run in self._search_runs(f"tags.`{KIND}` = '{kind}'")]

    def _search_runs(self, where: str = "") -> list[Any]:
        page = self._client.search_runs([self._experiment_id], where)
        runs = list(page)
        while page.token:
            page = self._client.search_runs([self._experiment_id], where, page_token=page.token)
            runs += page
        return runs


def find_experiment(client: Any, plan: Plan) -> Any:
    """The sweep's experiment, or `None`. It is found by id, because another sweep may have its name."""
    return next(iter(client.search_experiments(filter_string=f"tags.`{_SWEEP}` = '{plan.id}'")), None)


def _digest(*content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()

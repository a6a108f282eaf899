"""Making MLflow agree with the trial folders: one experiment a sweep, one run a trial, each point once."""

import hashlib
import uuid
from dataclasses import dataclass
from typing import Any

from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.store.trial_state import TrialState
from ncray.tracking import database
from ncray.tracking.points import Point, params, points, run_name

_SWEEP, _TRIAL, _IN_PLAN, _SYNCED = "ncray.sweep", "ncray.trial", "ncray.in_plan", "ncray.synced"
_ENDED = {"done": "FINISHED", "failed": "FAILED"}


@dataclass
class _Run:
    id: str
    status: str
    synced: str | None = None
    """A digest of all that it held when its trial had ended."""
    logged: dict[tuple[str, int], float] | None = None
    """`None` until MLflow has been asked."""


class Mirror:
    """After any exception, make a new one: a write that raised may still have landed."""

    def __init__(self, plan: Plan, folder: OutputFolder) -> None:
        self._plan, self._folder = plan, folder
        self._client = database.connect(folder, plan.id)
        self._experiment_id = self._experiment()
        self._runs = self._existing_runs()

    def update(self, trial: Trial) -> None:
        running = self._folder.trial(trial.key).is_claimed()
        state = TrialState.read(trial, self._folder)
        if not (state.history or state.result or trial.key in self._runs):
            return
        wanted = points(state)
        status = _ENDED.get(state.status, "RUNNING" if running else "KILLED")
        digest = hashlib.sha256(repr((status, trial.cell.select, wanted)).encode()).hexdigest()
        run = self._runs.get(trial.key)
        if run and run.synced == digest and run.status == status:
            return
        if run and self._contradicts(run, wanted, complete=state.status == "done"):
            self._client.delete_run(run.id)  # MLflow cannot take a point back
            run = None
        if run is None:
            run = self._runs[trial.key] = self._create(state)
        self._log(run, trial, wanted)
        if status != "RUNNING":
            self._close(run, state, status, digest)
        elif run.status != status:
            self._client.update_run(run.id, status=status)
        run.status = status

    def _log(self, run: _Run, trial: Trial, wanted: dict[tuple[str, int], Point]) -> None:
        from mlflow.entities import Metric, Param

        logged = self._logged(run)
        new = {place: point for place, point in wanted.items() if place not in logged}
        metrics = [Metric(name, value, time, step) for (name, step), (value, time) in new.items()]
        settings = [] if logged else [Param(*pair) for pair in params(trial).items()]
        if metrics or settings:
            self._client.log_batch(run.id, metrics, settings, synchronous=True)
        logged |= {place: point.value for place, point in new.items()}

    def _close(self, run: _Run, state: TrialState, status: str, digest: str) -> None:
        from mlflow.entities import RunTag

        end = int(state.history[-1]["timestamp"] * 1000) if state.history else None
        self._client.set_terminated(run.id, status, end)
        tags = {"ncray.select": state.trial.cell.select, "ncray.error": state.reason or "", _SYNCED: digest}
        self._client.log_batch(run.id, tags=[RunTag(*pair) for pair in tags.items()], synchronous=True)
        run.synced, run.logged = digest, None

    def _contradicts(self, run: _Run, wanted: dict[tuple[str, int], Point], complete: bool) -> bool:
        """As after a change of `select`, or when a GPU repeats an interrupted epoch to other digits."""
        return any(
            wanted[place].value != value if place in wanted else complete
            for place, value in self._logged(run).items()
        )

    def _logged(self, run: _Run) -> dict[tuple[str, int], float]:
        if run.logged is None:
            names = self._client.get_run(run.id).data.metrics
            metrics = (metric for name in names for metric in self._client.get_metric_history(run.id, name))
            run.logged = {(metric.key, metric.step): metric.value for metric in metrics}
        return run.logged

    def _create(self, state: TrialState) -> _Run:
        trial = state.trial
        start = int(state.history[0]["timestamp"] * 1000) if state.history else None
        tags = {_TRIAL: trial.key, _IN_PLAN: "true"}
        created = self._client.create_run(self._experiment_id, start, tags, run_name(trial))
        return _Run(created.info.run_id, "RUNNING", logged={})

    def _experiment(self) -> str:
        """Found by the sweep's id, since on a shared server its name may be another sweep's."""
        plan, client = self._plan, self._client
        if found := client.search_experiments(filter_string=f"tags.`{_SWEEP}` = '{plan.id}'"):
            return found[0].experiment_id
        taken = client.get_experiment_by_name(plan.name) is not None
        name = f"{plan.name}-{uuid.uuid4().hex[:6]}" if taken else plan.name
        # On SQLite the default is under whatever the current directory is.
        artifacts = None if database.own_server() else (self._folder.path / "mlartifacts").as_uri()
        return client.create_experiment(name, artifacts, {_SWEEP: plan.id})

    def _existing_runs(self) -> dict[str, _Run]:
        planned = {trial.key for trial in self._plan.trials()}
        runs = {}
        for run in self._search_runs():
            tags, run_id = run.data.tags, run.info.run_id
            if key := tags.get(_TRIAL):
                runs[key] = _Run(run_id, run.info.status, tags.get(_SYNCED))
                if tags.get(_IN_PLAN) != (in_plan := str(key in planned).lower()):
                    self._client.set_tag(run_id, _IN_PLAN, in_plan)
        return runs

    def _search_runs(self) -> list[Any]:
        page = self._client.search_runs([self._experiment_id])
        runs = list(page)
        while page.token:
            page = self._client.search_runs([self._experiment_id], page_token=page.token)
            runs += page
        return runs

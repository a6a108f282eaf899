"""The steps of a run, in order: plan, train, then write the tables, the report and MLflow's copy."""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ncray.analysis.csv_files import remove_tables, write_candidates, write_tables
from ncray.analysis.frames import Frames, collect
from ncray.analysis.report_folder import ReportFolder
from ncray.config.trial import Settings
from ncray.core.errors import SOME_FAILED, InputError, RunnerError
from ncray.core.files import is_disk_full
from ncray.core.locations import Locations
from ncray.core.own_files import in_the_way
from ncray.core.processes import ending_as_by_ctrl_c
from ncray.core.terminal import say
from ncray.core.text import plural
from ncray.core.versions import git_commit
from ncray.launch import predict
from ncray.launch.announce import runner_notes, work_lines
from ncray.launch.monitor import Monitor
from ncray.report.writing import remove_outdated, write_report
from ncray.runner import in_process
from ncray.runner.placement.packing import by_resources
from ncray.runner.placement.resources import ClusterResources
from ncray.runner.ray.nodes import cluster_at
from ncray.runner.specs import make_experiment
from ncray.store import integrity
from ncray.store.integrity import flaw_notes
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.store.progress import Progress
from ncray.sweep import points
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.planning import Work, make_plan, remaining_work
from ncray.sweep.search import best, plugin_sources
from ncray.sweep.sweep_file import Sweep
from ncray.tracking.tracker import Tracker
from ncray.training.plugins.loader import load_plugins

PathArg = str | os.PathLike[str] | None
_Train = Callable[[Plan, list[Trial], Tracker], None]
_SHOWN = {"cells", "searches"}  # The tables follow from these parts of a plan.


def exit_status(plan: Plan, results: Frames) -> int:
    """Return `SOME_FAILED` if a trial has failed, or a search has crashed or has no winner. Otherwise 0."""
    searches_failed = any(search.crashed or search.winner is None for search in plan.searches)
    return SOME_FAILED if searches_failed or (results.results["status"] == "failed").any() else 0


class Launch:
    """A sweep whose settings have been checked, ready to be previewed or run."""

    def __init__(
        self,
        sweep: Sweep,
        out: PathArg,
        data_root: PathArg,
        in_process: bool = False,
        commit: str | None = None,
    ) -> None:
        self.folder = OutputFolder(out or Path("runs", sweep.name))
        sweep = replace(sweep, plugins=[code.as_known_in(self.folder.path) for code in sweep.plugins])
        self.sweep, self.in_process, self.git_commit = sweep, in_process, commit or git_commit(Path())
        self._locations = Locations.choose(data_root, sweep.base)
        with load_plugins(sweep.plugins):
            self._points = points.resolve(sweep, self._locations)

    @property
    def workers_in_all(self) -> int:
        """The number of workers that the sweep would use if all its trials ran at once."""
        return sum(
            settings.resources.workers * max(len(subgrid.seeds), len(tuning.candidates) if tuning else 0)
            for settings, subgrid, tuning, *_ in self._points
        )

    def refuse_to_overwrite(self) -> None:
        """Raise if a file of the user's stands where this run will write one."""
        self.folder.refuse_to_overwrite()
        ReportFolder(self.folder).refuse_to_overwrite()
        for code in self.sweep.plugins:
            for name, content in code.files.items():
                copy = (self.folder.path / code.place).parent / name
                if copy.is_file() and copy.read_bytes() != content:
                    raise in_the_way(copy)
        if any(point.tuning for point in self._points):
            self.folder.own_files.refuse_others([self.folder.table("search").name])
            best.refuse_to_overwrite(self.folder)

    def preview(self, cluster_name: str | None = None) -> Plan:
        """Say what `run` would do, here or on the named cluster. Nothing is written or downloaded."""
        plan = self._plan(InputCache(self._locations, prepare=False))
        flaws = integrity.flawed_trials(plan, self.folder)
        work, cluster = remaining_work(plan, self.folder, flaws), ClusterResources.local()
        if cluster_name:
            plan.notes.append("The data and finished trials were looked for here, not on the cluster.")
        else:
            try:
                self._locations.check_root()
                self.refuse_to_overwrite()
                self._check_runnable(plan, work, cluster)
            except InputError as error:
                plan.notes.append(f"A run here would be refused: {error}")
        self._announce(plan, work, cluster_name or cluster, flaw_notes(flaws.values()))
        return plan

    def run(
        self,
        address: str | None = None,
        max_hours: float | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> Frames:
        """Train the unfinished trials, write the tables and the report, and return the results.

        `address` names a cluster that this machine is a node of. Raises `Stopped` after a stop request.
        """
        deadline = time.monotonic() + 3600 * (max_hours or math.inf)
        self._locations.check_root()
        self.refuse_to_overwrite()
        cluster = cluster_at(address, say) if address else ClusterResources.local()
        self._locations = replace(self._locations, run=uuid.uuid4().hex)
        inputs = InputCache(self._locations, prepare=True)
        plan = self._plan(inputs)  # Checking before the folder exists means that bad input leaves no trace.
        self._check_runnable(plan, remaining_work(plan, self.folder), cluster)

        def train(plan: Plan, trials: list[Trial], tracker: Tracker) -> None:
            if not trials:
                return
            groups = by_resources(trials, cluster, self.in_process)
            experiment = make_experiment(plan, groups, cluster, self.folder, self._locations)
            monitor = Monitor(trials, self.folder, Progress(plan, self.folder), tracker, deadline, on_start)
            if self.in_process:
                monitor.run_in_process(experiment, self.sweep.plugins)
            else:
                monitor.run_under_ray(experiment)

        try:
            with ending_as_by_ctrl_c(), self.folder.locked():
                return self._search_and_train(inputs, cluster, train, deadline)
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise RunnerError(
                f"the disk that holds {self.folder.path} is full. Finished trials are safe. "
                "Free some space, or set `keep: none` to save no weights. Then run the same command again."
            ) from None

    def _search_and_train(
        self, inputs: InputCache, cluster: ClusterResources, train: _Train, deadline: float
    ) -> Frames:
        """Train the candidates of any searches, then the trials that the tables show. Write the report."""
        if earlier := self.folder.saved_plan():
            integrity.record_names(earlier, self.folder)
            best.recognise(earlier, self.folder)
        # Another run may have changed the folder before this one took the lock.
        plan, notes = self._repaired_plan(inputs)
        work = remaining_work(plan, self.folder)
        self._check_runnable(plan, work, cluster)
        self._announce(plan, work, cluster, notes)
        for code in self.sweep.plugins:
            code.copy_into(self.folder.path)
        plugin_sources.record(self.sweep.plugins, self.folder)
        if work.candidates:
            with self._tracking(plan, work.candidates) as tracker:
                train(plan, work.candidates, tracker)
            plan, notes = self._repaired_plan(inputs, conclude=True)
            work = remaining_work(plan, self.folder)
            say(f"The search has ended. Its winners have {plural(len(work.todo), 'trial')} to run.")
            for note in notes:
                say(f"Note: {note}")
        predict.save_samples(plan, self.folder, lambda cell: inputs.data(Settings(**cell.settings)).data)
        with self._tracking(plan, work.todo) as tracker:
            train(plan, work.todo, tracker)
            tracker.notice(self._add_predictions(plan, work, deadline))
            results = self._write_tables(plan)
            write_report(plan, self.folder, results, self._locations)
        return results

    def _add_predictions(self, plan: Plan, work: Work, deadline: float) -> list[Trial]:
        """Make the predictions that earlier trials lack, from their kept weights."""

        def should_stop() -> bool:
            return time.monotonic() > deadline or self.folder.is_asked_to_stop()

        new = {trial.key for trial in work.todo}
        earlier = predict.finished((trial for trial in plan.trials() if trial.key not in new), self.folder)
        added, lacks = predict.add_missing(earlier, self.folder, self._locations, should_stop)
        for note in predict.lack_notes(lacks):
            say(f"Note: {note}")
        return added

    def _repaired_plan(self, inputs: InputCache, conclude: bool = False) -> tuple[Plan, list[str]]:
        """Make the plan and set its flawed trials aside. Return the plan, and notes on the repairs.

        Setting a trial aside can change a search's winner, so the plan is then made again.
        """
        flaws: dict[str, str] = {}
        while True:
            plan = self._plan(inputs, conclude)
            flaws |= (new_flaws := integrity.flawed_trials(plan, self.folder))
            if not integrity.set_aside(new_flaws, plan, self.folder):
                break
        unmended = (flaw for key, flaw in flaws.items() if not self.folder.trial(key).is_done())
        return plan, [*flaw_notes(unmended), *integrity.remake_settings(plan, self.folder)]

    @contextmanager
    def _tracking(self, plan: Plan, trials: list[Trial]) -> Iterator[Tracker]:
        """Save the plan and track its trials. If the block is interrupted, still write the tables."""
        self._remove_outdated(plan)
        self.folder.write_plan(plan)
        self.folder.last_error.unlink(missing_ok=True)
        best.write_best(plan, self.sweep, self.folder)
        for trial in trials:
            self.folder.trial(trial.key).reopen()
        with Tracker(plan, self.folder, background=not self.in_process) as tracker:
            try:
                yield tracker
            except BaseException:
                self.folder.require_in_place()
                write_report(plan, self.folder, self._write_tables(plan), self._locations, is_hurried=True)
                raise
            finally:
                tracker.notice(trials)

    def _remove_outdated(self, plan: Plan) -> None:
        """Remove the tables and the outdated report files if the plan has changed.

        A killed run cannot rewrite the last plan's tables, so they must not be there to mislead.
        """
        earlier = self.folder.saved_plan()
        if earlier and earlier.model_dump(include=_SHOWN) != plan.model_dump(include=_SHOWN):
            remove_tables(self.folder)
            remove_outdated(plan, self.folder, self._locations)

    def _write_tables(self, plan: Plan) -> Frames:
        results = collect(plan, self.folder)
        write_tables(results, self.folder)
        write_candidates(plan, self.folder)
        return results

    def _plan(self, inputs: InputCache, conclude: bool = False) -> Plan:
        with load_plugins(self.sweep.plugins):
            plan = make_plan(self.sweep, self._points, self.folder, inputs, conclude)
        return plan.model_copy(update={"git_commit": self.git_commit})

    def _check_runnable(self, plan: Plan, work: Work, cluster: ClusterResources) -> None:
        trials = [*work.candidates, *work.todo]
        if self.in_process:
            in_process.check(plan, trials)
        elif trials and not in_process.has_ray():
            raise InputError("Ray is not installed. Install it, or run with --in-process.")
        by_resources(trials, cluster)

    def _announce(self, plan: Plan, work: Work, where: ClusterResources | str, notes: list[str]) -> None:
        for line in work_lines(plan, work, self.folder, where, self.in_process):
            say(line)
        about_the_runner = runner_notes(work, self.sweep.plugins, self.in_process)
        for note in (*notes, *integrity.shortfalls(plan, self.folder), *about_the_runner, *plan.notes):
            say(f"Note: {note}")

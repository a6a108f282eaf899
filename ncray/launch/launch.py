"""A run from start to end: sweep file -> plan -> engine -> trial folders -> MLflow and tables."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ncray.core.errors import SOME_FAILED, InputError, RunnerError
from ncray.core.files import is_disk_full
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.core.versions import git_commit
from ncray.launch.monitor import watch
from ncray.report.writing import write_report
from ncray.results.candidates import write_candidates
from ncray.results.frames import Results, collect, write_tables
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.runner.nodes import pool_at
from ncray.runner.resources import ClusterResources, group_by_needs, idle_gpus
from ncray.runner.specs import make_experiment
from ncray.sweep import points, sweep_file
from ncray.sweep.best import write_best
from ncray.sweep.inputs import InputCache
from ncray.sweep.planning import Work, make_plan, remaining_work
from ncray.tracking.tracker import Tracker
from ncray.training.plugins import load_plugins

Place = str | os.PathLike[str] | None


def exit_status(plan: Plan, results: Results) -> int:
    searches_failed = any(search.crashed or search.winner is None for search in plan.searches)
    return SOME_FAILED if searches_failed or (results.results["status"] == "failed").any() else 0


class Launch:
    """A sweep that has been read and checked."""

    def __init__(
        self, sweep: sweep_file.Sweep, out: Place, data_root: Place, commit: str | None = None
    ) -> None:
        self.sweep, self.git_commit = sweep, commit or git_commit(Path())
        self._locations = Locations.choose(data_root, sweep.base)
        with load_plugins(sweep.plugins):
            self._points = points.resolve(sweep, self._locations)
        self.folder = OutputFolder(out or Path("runs", sweep.name))

    @property
    def workers_in_all(self) -> int:
        return sum(
            settings.resources.workers * max(len(subgrid.seeds), len(tuning.candidates) if tuning else 0)
            for settings, subgrid, tuning in self._points
        )

    def preview(self, elsewhere: str | None = None) -> Plan:
        """Say what `run` would do, here or on the cluster named. Writes, downloads and contacts nothing."""
        plan = self._plan(InputCache(self._locations, prepare=False))
        work, pool = remaining_work(plan, self.folder), ClusterResources.here()
        if elsewhere:
            plan.notes.append(
                "The data and the finished trials were looked for here, and not on the cluster."
            )
        else:
            try:
                self._locations.check_root()
                group_by_needs(work.todo, pool)
            except InputError as error:
                plan.notes.append(f"A run here would be refused: {error}")
        self._announce(plan, work, elsewhere or pool)
        return plan

    def run(
        self,
        address: str | None = None,
        max_hours: float | None = None,
        begun: Callable[[], None] = lambda: None,
    ) -> Results:
        """`address` is that of a cluster which this machine is a node of."""
        deadline = time.monotonic() + 3600 * (max_hours or math.inf)
        self._locations.check_root()
        pool = pool_at(address, say) if address else ClusterResources.here()
        inputs = InputCache(self._locations, prepare=True)
        self._plan(inputs)  # so that bad input leaves no folder behind
        try:
            with self.folder.driving():
                return self._drive(inputs, pool, deadline, begun)
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise RunnerError(
                f"the disk that holds {self.folder.path} is full. Finished trials are whole. "
                "Make room, or keep fewer weights (`keep: none`), and the same command continues."
            ) from None

    def _drive(
        self, inputs: InputCache, pool: ClusterResources, deadline: float, begun: Callable[[], None]
    ) -> Results:
        folder, plan = self.folder, self._plan(inputs)
        work = remaining_work(plan, folder)
        group_by_needs([*work.candidates, *work.todo], pool)
        self._announce(plan, work, pool)
        for code in self.sweep.plugins:
            code.copy_into(folder.path)

        def train(trials: list[Trial], tracker: Tracker) -> None:
            if trials:
                say(f"Starting Ray. Its log is {folder.ray_log}")
                order = make_experiment(plan, trials, pool, folder, self._locations)
                watch(plan, trials, order, folder, tracker, deadline, begun)

        if work.candidates:
            with self._stage(plan, work.candidates) as tracker:
                train(work.candidates, tracker)
            plan = self._plan(inputs, conclude=True)
            work = remaining_work(plan, folder)
            say(f"The search has ended, and {len(work.todo)} trials are to run with its winners.")
        with self._stage(plan, work.todo) as tracker:
            train(work.todo, tracker)
            results = self._write_tables(plan)
            write_report(plan, folder, results, self._locations)
        return results

    @contextmanager
    def _stage(self, plan: Plan, trials: list[Trial]) -> Iterator[Tracker]:
        self.folder.write_plan(plan)
        self.folder.last_error.unlink(missing_ok=True)
        write_best(plan, self.sweep.plugins, self.folder)
        for trial in trials:
            self.folder.trial(trial.key).reopen()
        with Tracker(plan, self.folder, warn=say) as tracker:
            try:
                yield tracker
            except BaseException:
                self._write_tables(plan)
                raise
            finally:
                tracker.notice(trials)

    def _write_tables(self, plan: Plan) -> Results:
        results = collect(plan, self.folder)
        write_tables(results, self.folder)
        write_candidates(plan, self.folder)
        return results

    def _plan(self, inputs: InputCache, conclude: bool = False) -> Plan:
        with load_plugins(self.sweep.plugins):
            plan = make_plan(self.sweep.name, self._points, self.folder, inputs, conclude)
        return plan.model_copy(update={"git_commit": self.git_commit})

    def _announce(self, plan: Plan, work: Work, where: ClusterResources | str) -> None:
        total = sum(len(cell.trials) for cell in plan.cells)
        skipped = total - work.done - len(work.todo)
        say(f"Sweep {plan.name}, on {where}, into {self.folder.path}")
        say(
            f"{total} trial{'s' * (total != 1)}: {work.done} already done, {len(work.todo)} to run"
            + (f", {skipped} skipped" if skipped else "")
        )
        if candidates := len(list(plan.candidates())):
            say(f"A search comes first: {candidates} candidates, of which {len(work.candidates)} are to run")
        if work.stale:
            say(f"{work.stale} finished earlier but are stale: their data or code has changed since.")
        if isinstance(where, ClusterResources) and any(idle_gpus(trial, where) for trial in work.todo):
            say("Note: trials with more workers than there are GPUs train on CPUs. Lower resources.workers.")
        for note in plan.notes:
            say(f"Note: {note}")

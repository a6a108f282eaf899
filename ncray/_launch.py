"""A run from start to end: sweep file -> plan -> engine -> trial folders -> MLflow and tables."""

import errno
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from ncray._errors import EngineError, InputError, Stopped
from ncray._versions import git_commit
from ncray.engine.capacity import Pool, group_by_needs, idle_gpus
from ncray.engine.census import pool_at
from ncray.engine.jobs import Order, make_order
from ncray.engine.start import ray_driver
from ncray.remote.link import take_over
from ncray.report.live import live_progress
from ncray.report.progress import Progress
from ncray.report.results import Results, collect, write_tables
from ncray.report.terminal import say
from ncray.store.files import is_disk_full
from ncray.store.locations import Locations
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
from ncray.store.trial_folder import DISK_FULL
from ncray.sweep import points, sweep_file
from ncray.sweep.planning import Work, make_plan, remaining_work
from ncray.sweep.plugins import plugged_in
from ncray.tracking.tracker import Tracker

Place = str | os.PathLike[str] | None
_SECONDS_BETWEEN_LOOKS = 0.5


def run(sweep: sweep_file.Source, out: Place = None, *, data_root: Place = None) -> Results:
    """Run a sweep on this machine, or continue it, and return its frames.

    `sweep` is a YAML file, the name of a shipped sweep, or a dict laid out like the file. `out` defaults
    to `runs/<name>`. Bad input raises `InputError` before any training. A failed trial raises nothing:
    it shows in `results.status`.
    """
    launch = Launch(sweep_file.read(sweep), out, data_root)
    take_over(launch.folder)
    try:
        return launch.run()
    except Stopped:
        return collect(launch.folder.plan(), launch.folder)


class Launch:
    """A sweep that has been read and checked."""

    def __init__(
        self, sweep: sweep_file.Sweep, out: Place, data_root: Place, commit: str | None = None
    ) -> None:
        self.sweep, self.git_commit = sweep, commit or git_commit(Path())
        self._locations = Locations.choose(data_root, sweep.base)
        with plugged_in(sweep.plugins):
            self._points = points.resolve(sweep, self._locations)
        self.folder = OutputFolder(out or Path("runs", sweep.name))

    @property
    def workers_in_all(self) -> int:
        return sum(point.settings.resources.workers * len(point.subgrid.seeds) for point in self._points)

    def preview(self, elsewhere: str | None = None) -> Plan:
        """Say what `run` would do, here or on the cluster named. Writes, downloads and contacts nothing."""
        plan = self._plan(prepare=False)
        work, pool = remaining_work(plan, self.folder), Pool.here()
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
        pool = pool_at(address, say) if address else Pool.here()
        plan = self._plan(prepare=True)
        try:
            with self.folder.driving():
                return self._drive(plan, pool, deadline, begun)
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise EngineError(
                f"the disk that holds {self.folder.path} is full. Finished trials are whole. "
                "Make room, or keep fewer weights (`keep: none`), and the same command continues."
            ) from None

    def _drive(self, plan: Plan, pool: Pool, deadline: float, begun: Callable[[], None]) -> Results:
        work = remaining_work(plan, self.folder)
        order = make_order(work.todo, pool, self.folder, self._locations)
        self._announce(plan, work, pool)
        for code in self.sweep.plugins:
            code.copy_into(self.folder.path)
        self.folder.write_plan(plan)
        for trial in work.todo:
            self.folder.trial(trial.key).reopen()
        with Tracker(plan, self.folder, warn=say) as tracker:
            try:
                if work.todo:
                    say(f"Starting Ray. Its log is {self.folder.ray_log}")
                    begun()
                    self._train(plan, order, tracker, deadline)
            finally:
                tracker.notice(work.todo)
                results = collect(plan, self.folder)
                write_tables(results, self.folder)
        return results

    def _train(self, plan: Plan, order: Order, tracker: Tracker, deadline: float) -> None:
        progress, folder = Progress(plan, self.folder), self.folder
        with ray_driver(order, folder.ray_log) as ray, live_progress(progress) as show:
            ended = False
            while not ended:
                try:
                    ended = ray.has_ended(wait=_SECONDS_BETWEEN_LOOKS)
                finally:
                    folder.require_space()
                for message in ray.new_messages():
                    say(message)
                if time.monotonic() > deadline:
                    folder.ask_to_stop()
                # Before the refresh: a trial that claims its folder later will see the request itself.
                stopping = folder.is_asked_to_stop()
                changed = progress.refresh()
                tracker.notice(changed)
                show(changed)
                if any(progress.standings[trial.key].reason == DISK_FULL for trial in changed):
                    raise OSError(errno.ENOSPC, DISK_FULL)
                counts = progress.counts()
                if stopping and not counts["running"] and counts["pending"]:
                    raise Stopped
        if counts["pending"] or counts["running"]:
            raise Stopped if stopping else EngineError(f"Ray left trials unfinished. See {folder.ray_log}.")

    def _plan(self, prepare: bool) -> Plan:
        with plugged_in(self.sweep.plugins):
            plan = make_plan(self.sweep.name, self._points, self.folder, self._locations, prepare)
        return plan.model_copy(update={"git_commit": self.git_commit})

    def _announce(self, plan: Plan, work: Work, where: Pool | str) -> None:
        total = sum(len(cell.trials) for cell in plan.cells)
        skipped = total - work.done - len(work.todo)
        say(f"Sweep {plan.name}, on {where}, into {self.folder.path}")
        say(
            f"{total} trial{'s' * (total != 1)}: {work.done} already done, {len(work.todo)} to run"
            + (f", {skipped} skipped" if skipped else "")
        )
        if work.stale:
            say(f"{work.stale} finished earlier but are stale: their data or code has changed since.")
        if isinstance(where, Pool) and any(idle_gpus(trial, where) for trial in work.todo):
            say("Note: trials with more workers than there are GPUs train on CPUs. Lower resources.workers.")
        for note in plan.notes:
            say(f"Note: {note}")

"""A run from start to end: sweep file -> plan -> engine -> trial folders -> MLflow and tables."""

import os
from collections.abc import Sequence
from pathlib import Path

from ncray._errors import EngineError, InputError
from ncray.engine.jobs import Machine, Order, group_by_needs, idle_gpus, make_order
from ncray.engine.local import local_ray
from ncray.report.live import live_progress
from ncray.report.progress import Progress
from ncray.report.results import Results, collect, write_tables
from ncray.report.terminal import say
from ncray.store.locations import Locations
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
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
    return Launch(sweep, out, data_root).run()


class Launch:
    """A sweep that has been read and checked."""

    def __init__(
        self, source: sweep_file.Source, out: Place, data_root: Place, assignments: Sequence[str] = ()
    ) -> None:
        self._sweep = sweep_file.read(source, assignments)
        self._locations = Locations.choose(data_root, self._sweep.base)
        with plugged_in(self._sweep.plugins):
            self._points = points.resolve(self._sweep, self._locations)
        self._machine = Machine.here()
        self.folder = OutputFolder(out or Path("runs", self._sweep.name))

    def preview(self) -> Plan:
        """Say what `run` would do. Writes and downloads nothing."""
        plan = self._plan(prepare=False)
        work = remaining_work(plan, self.folder)
        try:
            self._locations.check_root()
            group_by_needs(work.todo, self._machine)
        except InputError as error:
            plan.notes.append(f"A run here would be refused: {error}")
        self._announce(plan, work)
        return plan

    def run(self) -> Results:
        self._locations.check_root()
        plan = self._plan(prepare=True)
        with self.folder.driving():
            work = remaining_work(plan, self.folder)
            order = make_order(work.todo, self._machine, self.folder, self._locations)
            self._announce(plan, work)
            for code in self._sweep.plugins:
                code.copy_into(self.folder.path)
            self.folder.write_plan(plan)
            for trial in work.todo:
                self.folder.trial(trial.key).reopen()
            with Tracker(plan, self.folder, warn=say) as tracker:
                try:
                    if work.todo:
                        self._train(plan, order, tracker)
                finally:
                    tracker.notice(work.todo)
                    results = collect(plan, self.folder)
                    write_tables(results, self.folder)
            return results

    def _train(self, plan: Plan, order: Order, tracker: Tracker) -> None:
        progress = Progress(plan, self.folder)
        say(f"Starting Ray. Its log is {self.folder.ray_log}")
        with local_ray(order, self.folder.ray_log) as ray, live_progress(progress) as show:
            ended = False
            while not ended:
                ended = ray.has_ended(wait=_SECONDS_BETWEEN_LOOKS)
                changed = progress.refresh()
                tracker.notice(changed)
                show(changed)
        if any(standing.status == "pending" for standing in progress.standings.values()):
            raise EngineError(f"Ray ended with trials unfinished. See {self.folder.ray_log}.")

    def _plan(self, prepare: bool) -> Plan:
        with plugged_in(self._sweep.plugins):
            return make_plan(self._sweep.name, self._points, self.folder, self._locations, prepare)

    def _announce(self, plan: Plan, work: Work) -> None:
        total = sum(len(cell.trials) for cell in plan.cells)
        skipped = total - work.done - len(work.todo)
        say(f"Sweep {plan.name}, on this machine ({self._machine}), into {self.folder.path}")
        say(
            f"{total} trial{'s' * (total != 1)}: {work.done} already done, {len(work.todo)} to run"
            + (f", {skipped} skipped" if skipped else "")
        )
        if work.stale:
            say(f"{work.stale} finished earlier but are stale: their data or code has changed since.")
        if self._machine.gpus and any(idle_gpus(trial, self._machine) for trial in work.todo):
            say("Note: trials with more workers than there are GPUs train on CPUs. Lower resources.workers.")
        for note in plan.notes:
            say(f"Note: {note}")

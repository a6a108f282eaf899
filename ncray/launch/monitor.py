"""Handing trials to a runner, and following them until they have ended or must stop."""

import errno
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from ncray.core import terminal
from ncray.core.errors import RunnerError, Stopped
from ncray.core.terminal import say
from ncray.core.text import plural
from ncray.runner.in_process import InProcessRunner
from ncray.runner.ray.driver import READY, ray_driver
from ncray.runner.specs import ExperimentSpec
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.store.progress import Progress, TrialProgress
from ncray.store.trial_folder import DISK_FULL
from ncray.tracking.tracker import Tracker
from ncray.training.plugins.source import PluginCode

_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_LINES_OF_A_LOG = 5, 30
_RUNNING_SHOWN = 8


@dataclass
class Monitor:
    """Runs trials while it shows their progress, tells the tracker of changes and watches for a stop."""

    trials: Sequence[Trial]
    folder: OutputFolder
    progress: Progress
    tracker: Tracker
    deadline: float
    on_start: Callable[[], None]  # Called once every check has passed, and training can begin.
    _warned: set[str] = field(default_factory=set)

    def run_under_ray(self, experiment: ExperimentSpec) -> None:
        """Run the trials under Ray, with a live display. Raises `Stopped` if a stop leaves any unfinished."""
        say(f"Starting Ray. Its log is {self.folder.ray_log}")
        with ray_driver(experiment, self.folder.ray_log) as ray, live_progress(self.progress) as show:
            ended = False
            while not ended:
                try:
                    ended = ray.has_ended(wait=_SECONDS_BETWEEN_POLLS)
                finally:
                    self.folder.require_space()  # If a full disk has stopped Ray, report that cause.
                for message in ray.new_messages():
                    if message == READY:
                        self.on_start()
                    else:
                        say(message)
                # Check for a stop before reading the progress. A trial that starts later checks for itself.
                stopping = self._should_stop()
                show(self._refresh())
                self._warn_of_stalls()
                unfinished = self._unfinished()
                is_waiting = any(trial.running and not trial.overdue for trial in unfinished)
                if stopping and unfinished and (ended or not is_waiting):
                    if hung := sum(trial.overdue for trial in unfinished):
                        say(f"{plural(hung, 'stalled trial')} had to be ended within an epoch.")
                    raise Stopped
        if unfinished:
            raise RunnerError(f"Ray ended with trials unfinished. See {self.folder.ray_log}.")

    def run_in_process(self, experiment: ExperimentSpec, plugins: Sequence[PluginCode]) -> None:
        """Run the trials in this process. Raises `Stopped` if any is left unfinished.

        Progress is printed in plain lines, because a live display would draw over a debugger's prompt.
        """
        last_line = -math.inf

        def on_progress(trial_ended: bool) -> None:
            nonlocal last_line
            if trial_ended or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                for trial in self._refresh():
                    say(f"{self.progress.describe(trial.key)} [{self.progress.summary()}]")
                self.tracker.sync_if_due()
                last_line = time.monotonic()

        runner = InProcessRunner(plugins, self._should_stop, on_progress)
        runner.run(experiment, self.on_start, self.folder.ray_log)
        if self._unfinished():
            raise Stopped

    def _warn_of_stalls(self) -> None:
        for key, now in self.progress.by_key.items():
            if now.stalled and key not in self._warned:
                self._warned.add(key)
                say(f"Warning: {self.progress.describe(key)}. `ncray stop` would end it.")

    def _should_stop(self) -> bool:
        self.folder.require_in_place()
        if time.monotonic() > self.deadline:
            self.folder.ask_to_stop()
        return self.folder.is_asked_to_stop()

    def _refresh(self) -> list[Trial]:
        changed = self.progress.refresh()
        self.tracker.notice(changed)
        for trial in changed:
            self._warn_of_unmeasured(trial)
        return changed

    def _warn_of_unmeasured(self, trial: Trial) -> None:
        """Say once what a finished trial could not measure, though many trials may meet the same cause."""
        for what, cause in self.progress.by_key[trial.key].unmeasured:
            if what not in self._warned:
                self._warned.add(what)
                say(
                    f"Warning: {trial} lacks {what}: {cause.rstrip('.')}. Training goes on, and "
                    "`ncray measure` can add the numbers later."
                )

    def _unfinished(self) -> list[TrialProgress]:
        """Return the progress of the pending trials. Raises `OSError` if a trial has met a full disk."""
        states = [self.progress.by_key[trial.key] for trial in self.trials]
        if any(trial.reason == DISK_FULL for trial in states):
            raise OSError(errno.ENOSPC, DISK_FULL)
        return [trial for trial in states if trial.status == "pending"]


@contextmanager
def live_progress(progress: Progress) -> Iterator[Callable[[Sequence[Trial]], None]]:
    """Display the sweep's progress within the block. Yield a function to call with the changed trials."""
    screen = terminal.console(stderr=True)
    last_line = time.monotonic()

    def show(changed: Sequence[Trial]) -> None:
        nonlocal last_line
        ended = [trial.key for trial in changed if progress.by_key[trial.key].status != "pending"]
        for key in ended:
            screen.print(progress.describe(key), soft_wrap=True)
        if screen.is_terminal:
            counts, total = progress.counts(), len(progress.trials)
            bar = ProgressBar(total, total - counts["running"] - counts["pending"], width=40)
            live.update(
                Group(bar, "", progress.summary(), *progress.running()[:_RUNNING_SHOWN]), refresh=True
            )
        elif ended or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES_OF_A_LOG:
            screen.print(f"[{progress.summary()}]")
            last_line = time.monotonic()

    with Live(console=screen, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield show

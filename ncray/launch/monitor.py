"""Having Ray run some trials, and watching their folders until they have ended or must stop."""

import errno
import time
from collections.abc import Callable, Sequence

from ncray.core.errors import RunnerError, Stopped
from ncray.core.terminal import say
from ncray.launch.live import live_progress
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.results.progress import Progress
from ncray.results.trial_folder import DISK_FULL
from ncray.runner.specs import ExperimentSpec
from ncray.runner.start import READY, ray_driver
from ncray.tracking.tracker import Tracker

_SECONDS_BETWEEN_LOOKS = 0.5


def watch(
    plan: Plan,
    trials: Sequence[Trial],
    order: ExperimentSpec,
    folder: OutputFolder,
    tracker: Tracker,
    deadline: float,
    begun: Callable[[], None],
) -> None:
    progress = Progress(plan, folder)
    with ray_driver(order, folder.ray_log) as ray, live_progress(progress) as show:
        ended = False
        while not ended:
            try:
                ended = ray.has_ended(wait=_SECONDS_BETWEEN_LOOKS)
            finally:
                folder.require_space()  # if that is why Ray has stopped, say so
            for message in ray.new_messages():
                if message == READY:
                    begun()
                else:
                    say(message)
            if time.monotonic() > deadline:
                folder.ask_to_stop()
            # Before the refresh: a trial that claims its folder later will see the request itself.
            stopping = folder.is_asked_to_stop()
            changed = progress.refresh()
            tracker.notice(changed)
            show(changed)
            by_key = [progress.by_key[trial.key] for trial in trials]
            if any(standing.reason == DISK_FULL for standing in by_key):
                raise OSError(errno.ENOSPC, DISK_FULL)
            unfinished = [standing for standing in by_key if standing.status == "pending"]
            if stopping and unfinished and (ended or not any(standing.running for standing in unfinished)):
                raise Stopped
    if unfinished:
        raise RunnerError(f"Ray ended with trials unfinished. See {folder.ray_log}.")

"""Having Ray run some trials, and watching their folders until they have ended or must stop."""

import errno
import time
from collections.abc import Callable, Sequence

from ncray._errors import EngineError, Stopped
from ncray.engine.jobs import Order
from ncray.engine.start import READY, ray_driver
from ncray.report.live import live_progress
from ncray.report.progress import Progress
from ncray.report.terminal import say
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.store.trial_folder import DISK_FULL
from ncray.tracking.tracker import Tracker

_SECONDS_BETWEEN_LOOKS = 0.5


def watch(
    plan: Plan,
    trials: Sequence[Trial],
    order: Order,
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
            standings = [progress.standings[trial.key] for trial in trials]
            if any(standing.reason == DISK_FULL for standing in standings):
                raise OSError(errno.ENOSPC, DISK_FULL)
            unfinished = [standing for standing in standings if standing.status == "pending"]
            if stopping and unfinished and (ended or not any(standing.running for standing in unfinished)):
                raise Stopped
    if unfinished:
        raise EngineError(f"Ray ended with trials unfinished. See {folder.ray_log}.")

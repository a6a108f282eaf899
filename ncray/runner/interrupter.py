"""Ending a trial that has hung in the caller's own process.

Only a stop ends it, because a trial that waits in a debugger looks just the same.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ncray.core import processes
from ncray.core.errors import INTERRUPTED, RunnerError
from ncray.core.terminal import say
from ncray.results.progress import stall_warning
from ncray.runner.specs import TrialSpec
from ncray.runner.watchdog import Watchdog

_ATTEMPTS = 4
_SIGNAL = signal.SIGURG  # Schedulers use SIGUSR1 and SIGUSR2, and hardly anything uses this.


class Hung(BaseException):
    """This is no `Exception`, so that the trial's own code does not catch it."""


@contextmanager
def interrupter(spec: TrialSpec, should_stop: Callable[[], bool]) -> Iterator[Callable[[Watchdog], None]]:
    """Gives the watchdog's `on_stall`, which has `Hung` raised within the block."""
    main, attempts, has_warned = threading.main_thread(), 0, False
    can_interrupt = threading.current_thread() is main

    def on_stall(watchdog: Watchdog) -> None:
        nonlocal attempts, has_warned
        if not has_warned:
            has_warned = True
            say(f"Warning: {spec.label} has {stall_warning(watchdog.pulse)}. `ncray stop` would end it.")
        with suppress(RunnerError):  # The output folder has gone, and so no stop can be asked for.
            if should_stop() and watchdog.pulse.is_overdue and can_interrupt:
                attempts += 1
                if attempts > _ATTEMPTS:
                    say("The trial cannot be reached, so the process ends. For tables, run `ncray report`.")
                    os._exit(INTERRUPTED)
                signal.pthread_kill(main.ident or 0, _SIGNAL)

    def interrupt() -> None:
        if attempts:
            raise Hung

    with processes.handling(_SIGNAL, interrupt):
        yield on_stall

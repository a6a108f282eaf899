"""Noticing that a trial has hung, and ending it.

A thread beside the trial writes its pulse into the trial's folder. In the caller's own process only a stop
ends a hung trial, because a trial that waits in a debugger looks just the same.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ncray.core import heartbeat, processes
from ncray.core.errors import INTERRUPTED, RunnerError
from ncray.core.terminal import say
from ncray.runner.specs import TrialSpec
from ncray.store.history import Epoch, seconds_of
from ncray.store.progress import stall_warning
from ncray.store.trial_folder import Pulse, TrialFolder

_MOST_SECONDS_APART = 10
_SLOW_EPOCHS = 10  # Parts of an epoch take no batch, so a trial with slow epochs gets more patience.
_HOPELESS = 30  # After this many times `stall_seconds`, a trial is given up.
_ATTEMPTS = 4
_SIGNAL = signal.SIGURG  # Schedulers use SIGUSR1 and SIGUSR2, and hardly anything uses this.


class Watchdog:
    """Measures how long a trial has been silent, and writes its pulse from a second thread.

    `on_stall` is called on the watchdog's thread, again and again for as long as the trial is stalled.
    """

    def __init__(
        self, folder: TrialFolder, stall_seconds: float, on_stall: Callable[["Watchdog"], None]
    ) -> None:
        self._folder, self._stall_seconds, self._on_stall = folder, stall_seconds, on_stall
        self._trainer, self._first_beat = threading.get_ident(), heartbeat.beats
        self._longest_epoch = max(map(seconds_of, folder.history()), default=0.0)
        self._silent = 0.0

    def on_epoch(self, record: Epoch) -> None:
        self._longest_epoch = max(self._longest_epoch, seconds_of(record))

    @property
    def pulse(self) -> Pulse:
        """The trial's present pulse: how long it has been silent, and how long it may be."""
        patience = max(self._stall_seconds, _SLOW_EPOCHS * min(self._longest_epoch, self._stall_seconds))
        return Pulse(at=time.time(), silent=self._silent, patience=patience)

    @property
    def is_hopeless(self) -> bool:
        """Whether the trial has been silent for long enough to be given up.

        This is never true before the data is ready, because decoding it on a new node can take hours.
        """
        limit = max(_HOPELESS * self._stall_seconds, _SLOW_EPOCHS * self._longest_epoch)
        return heartbeat.beats != self._first_beat and self._silent > limit

    def stack(self) -> str:
        """Return the stack trace of the thread that trains."""
        return "".join(traceback.format_stack(sys._current_frames()[self._trainer]))

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()
        thread = threading.Thread(target=self._watch, args=[ended], daemon=True)
        self._folder.path.mkdir(exist_ok=True)
        self._folder.remove_pulse()  # A killed run may have left one.
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._folder.remove_pulse()

    def _watch(self, ended: threading.Event) -> None:
        # Waits are counted in place of the clock's time, so that a suspended machine does not look stalled.
        wait, seen = min(self._stall_seconds / 4, _MOST_SECONDS_APART), heartbeat.beats
        while True:
            with suppress(OSError):  # The trial itself meets and reports any fault of the storage.
                self._folder.write_pulse(self.pulse)
                if self.pulse.is_stalled:
                    self._on_stall(self)
            if ended.wait(wait):
                return
            self._silent, seen = self._silent + wait if heartbeat.beats == seen else 0, heartbeat.beats


class Hung(BaseException):
    """Raised in a stalled trial to end it. It is no `Exception`, so the trial's code does not catch it."""


@contextmanager
def interrupter(spec: TrialSpec, should_stop: Callable[[], bool]) -> Iterator[Callable[[Watchdog], None]]:
    """Yield an `on_stall` for the watchdog, which warns of a stall.

    Once a stop is asked for and the trial is overdue, `on_stall` has `Hung` raised within the block.
    """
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

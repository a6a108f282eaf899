"""Noticing that a trial has hung. A thread beside the trial writes its pulse into the trial's folder."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ncray.core import heartbeat
from ncray.results.history import Epoch, seconds_of
from ncray.results.trial_folder import Pulse, TrialFolder

_MOST_SECONDS_APART = 10
_SLOW_EPOCHS = 10  # Parts of an epoch take no batch, so a trial with slow epochs gets more patience.
_HOPELESS = 30  # After this many times `stall_seconds`, a trial is given up.


class Watchdog:
    """`on_stall` is called on the watchdog's thread, again and again for as long as the trial is stalled."""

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
        patience = max(self._stall_seconds, _SLOW_EPOCHS * min(self._longest_epoch, self._stall_seconds))
        return Pulse(at=time.time(), silent=self._silent, patience=patience)

    @property
    def is_hopeless(self) -> bool:
        """This is never true before the data is ready, because decoding it on a new node can take hours."""
        limit = max(_HOPELESS * self._stall_seconds, _SLOW_EPOCHS * self._longest_epoch)
        return heartbeat.beats != self._first_beat and self._silent > limit

    def stack(self) -> str:
        """Where the trial is."""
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

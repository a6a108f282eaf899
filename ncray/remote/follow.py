"""Relaying a job's log to the terminal."""

import time
from collections.abc import Callable
from typing import Protocol

from ncray.core.terminal import say
from ncray.remote.request import OUTPUT_STARTS, TRAINING_STARTS

_SECONDS_BETWEEN_LOOKS = 1


class JobHandle(Protocol):
    """A detached run or a cluster's job. Its exit status is `None` while it is running."""

    def exit_status(self) -> int | None: ...

    def log(self) -> str: ...


def follow(job: JobHandle, detach: bool, meanwhile: Callable[[], None] = lambda: None) -> int | None:
    """Follow until the job ends, and return its exit status. With `detach`, return `None` once it trains."""
    shown = 0
    while True:
        status = job.exit_status()  # Reading this before the log means that an ended job's log is complete.
        preamble, began, text = job.log().partition(OUTPUT_STARTS + "\n")
        *lines, _unfinished = (text if began or status is None else preamble + "\n").split("\n")
        for line in lines[shown:]:
            if line != TRAINING_STARTS:
                say(line)
        shown = len(lines)
        if status is not None or (detach and TRAINING_STARTS in lines):
            return status
        meanwhile()
        time.sleep(_SECONDS_BETWEEN_LOOKS)

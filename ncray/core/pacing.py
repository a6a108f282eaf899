"""Spacing out a chore, such as saving a checkpoint, so that it takes little time from training."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_WAIT_FACTOR = 20  # After the chore, wait at least this many times as long as it took.


class Pace:
    """Says when a repeated chore is next due."""

    def __init__(self, least_seconds_apart: float) -> None:
        self._apart = least_seconds_apart
        self._due = time.monotonic() + self._apart

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Time the chore that runs in this block. Its duration decides when it is next due."""
        start = time.monotonic()
        yield
        end = time.monotonic()
        self._due = end + max(self._apart, _WAIT_FACTOR * (end - start))

"""When each entry of the cache was last used, and whether a process still needs it.

A hidden file beside the entry says both: by its time, and by the shared lock that its users hold on it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MOST_HELD = 64  # Each takes an open file, and macOS allows a process 256.
_held: dict[Path, ExitStack] = {}
_held_until_next: dict[Path, ExitStack] = {}


def stamp_of(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.used")


def hold(entry: Path, until_next: bool) -> None:
    """Mark the entry as in use, after waiting for any removal that has begun.

    The mark lasts until this process ends or has gone on to many other entries. With `until_next`, it lasts
    until the next such call, so that a long series of small entries does not push the others out.
    """
    held, most = (_held_until_next, 1) if until_next else (_held, _MOST_HELD)
    with held.pop(entry, ExitStack()), suppress(OSError):  # The cache may be read-only.
        held[entry] = mark = ExitStack()
        entry.parent.mkdir(parents=True, exist_ok=True)
        stamp = mark.enter_context(stamp_of(entry).open("a+b"))
        fcntl.flock(stamp, fcntl.LOCK_SH)
        os.utime(stamp.fileno())
    if len(held) > most:
        held.pop(next(iter(held))).close()


@contextmanager
def alone_with(entry: Path) -> Iterator[bool]:
    """Gives whether nothing uses the entry. If so, nothing starts to within the block."""
    with stamp_of(entry).open("a+b") as stamp:
        try:
            fcntl.flock(stamp, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True

"""When each entry of the cache was last used, and whether a process still needs it.

Each entry has a stamp, which is a hidden file beside it. The stamp's time is that of the last use, and
every process that needs the entry holds a shared lock on the stamp.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MOST_HELD = 64  # Each held entry takes an open file, and macOS allows a process 256.
_held: dict[Path, ExitStack] = {}
_held_until_next: dict[Path, ExitStack] = {}
_changing = threading.Lock()  # Without it, one thread could close the stamp that another is opening.


def stamp_of(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.used")


def hold(entry: Path, until_next: bool) -> None:
    """Mark the entry as in use, after waiting for any removal that has begun.

    The mark lasts until this process ends or has gone on to many other entries. With `until_next`, it lasts
    until the next call with `until_next`, so that a long series of small entries does not push others out.
    """
    held, most = (_held_until_next, 1) if until_next else (_held, _MOST_HELD)
    with _changing, held.pop(entry, ExitStack()), suppress(OSError):  # The cache may be read-only.
        held[entry] = mark = ExitStack()
        entry.parent.mkdir(parents=True, exist_ok=True)
        stamp = mark.enter_context(stamp_of(entry).open("a+b"))
        fcntl.flock(stamp, fcntl.LOCK_SH)
        os.utime(stamp.fileno())
    if len(held) > most:
        held.pop(next(iter(held))).close()


@contextmanager
def alone_with(entry: Path) -> Iterator[bool]:
    """Yield whether the entry is unused. If so, no process can start to use it within the block."""
    with stamp_of(entry).open("a+b") as stamp:
        try:
            fcntl.flock(stamp, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True

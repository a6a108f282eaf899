"""When each entry of the cache was last used, and whether a process still needs it.

A hidden file beside the entry says both: by its time, and by the shared lock that its users hold on it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MOST_KEPT = 64  # Each takes an open file, and macOS allows a process 256.
_kept: dict[Path, ExitStack] = {}


def stamp_of(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.used")


@contextmanager
def using(entry: Path) -> Iterator[None]:
    """Enter this before looking at the entry. It waits for a removal that has begun."""
    with ExitStack() as stack:
        with suppress(OSError):  # The cache may be read-only.
            entry.parent.mkdir(parents=True, exist_ok=True)
            stamp = stack.enter_context(stamp_of(entry).open("a+b"))
            fcntl.flock(stamp, fcntl.LOCK_SH)
            os.utime(stamp.fileno())
        yield


def keep(entry: Path) -> None:
    """Use the entry for as long as this process lives, or until it has gone on to many others."""
    held, earlier = ExitStack(), _kept.pop(entry, ExitStack())
    held.enter_context(using(entry))
    earlier.close()
    _kept[entry] = held
    if len(_kept) > _MOST_KEPT:
        _kept.pop(next(iter(_kept))).close()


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

"""Cache entries. Each is created atomically, once even if many trials ask together, and anew if damaged."""

import re
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import filelock

from ncray.core import heartbeat
from ncray.core.cache import checksums, use
from ncray.core.cache.kinds import KINDS
from ncray.core.errors import InputError
from ncray.core.files import PARTIAL, is_locked, make_private
from ncray.core.terminal import say

Fill = Callable[[Path], None]


class NotCached(Exception):
    """The entry is absent or damaged, and the caller asked for nothing to be written."""


def entry(
    root: Path,
    kind: str,
    key: str,
    fill: Fill | None,
    check: Callable[[Path], bool] | None = None,
    private: bool = True,
) -> Path:
    """Return the path of a whole entry in the cache `root`, and mark it so that `ncray cache` spares it.

    `fill` writes an absent or damaged entry at a temporary path. Without `fill`, `NotCached` is raised.
    An entry is a folder whose files get checksums, or with `check` one file that `check` accepts.
    Only its owner can read a `private` entry.
    """
    if not re.fullmatch(KINDS[kind].key_pattern, key):
        raise ValueError(f"`ncray cache` would not know {key} as an entry of the kind {kind}")
    path, is_whole = root / kind / key, check or checksums.is_whole
    if fill is None and not is_whole(path):  # Marking the entry would leave a file, even in a dry run.
        raise NotCached(path)
    use.hold(path, until_next=KINDS[kind].is_read_at_once)
    if private:
        make_private(path)  # A change of mode inside the folder would count as a change of its files.
    if is_whole(path):
        return path
    if fill is None:  # `ncray cache` has just removed the entry.
        raise NotCached(path)
    try:
        with _locked(path):
            if not is_whole(path):  # Another process may have made the entry meanwhile.
                _make(path, fill, is_folder=check is None, private=private)
    except OSError as error:
        if not KINDS[kind].is_optional:
            advice = "Set NCRAY_CACHE to another folder."
            raise InputError(f"cannot write {path}: {error.strerror}. {advice}") from None
    return path


def is_being_made(root: Path, kind: str, key: str) -> bool:
    return is_locked(_lock_of(root / kind / key))


def _make(path: Path, fill: Fill, is_folder: bool, private: bool) -> None:
    """Fill a temporary path, and rename it to `path`.

    A damaged file stays until the rename. A damaged folder is removed first, to make room.
    """
    if is_folder and path.exists():
        damaged = checksums.damaged_file(path)
        say(f"Note: {damaged} is damaged or missing, so that part of the cache is made again.")
        shutil.rmtree(path)
    partial = path.with_name(path.name + PARTIAL)
    _discard(partial)  # A killed run may have left one.
    try:
        if is_folder:
            partial.mkdir(0o700 if private else 0o777)
            fill(partial)
            checksums.record(partial, private)
        else:
            partial.touch(0o600 if private else 0o666)
            fill(partial)
        partial.replace(path)
    finally:
        _discard(partial)


def _discard(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _locked(path: Path) -> AbstractContextManager[object]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(_lock_of(path))
    while True:
        heartbeat.beat()  # A trial that waits for another's work has not stalled.
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=1)

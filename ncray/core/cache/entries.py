"""Cache entries. Each is created atomically, once even if many trials ask together, and anew if damaged."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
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

    If it is absent or damaged, `fill` first writes it at a temporary path, or else `NotCached` is raised.
    An entry is a folder whose files get checksums, or with `check` one file that `check` accepts.
    A `private` entry is for its owner alone.
    """
    if not re.fullmatch(KINDS[kind].key_pattern, key):
        raise ValueError(f"`ncray cache` would not know {key} as an entry of the kind {kind}")
    path, is_whole = root / kind / key, check or checksums.is_whole
    if fill is None and not is_whole(path):  # Marking it would leave a file, even in a dry run.
        raise NotCached(path)
    use.hold(path, until_next=KINDS[kind].is_read_at_once)
    if private:
        make_private(path)  # A change of mode inside the folder would count as a change of its files.
    if is_whole(path):
        return path
    if fill is None:  # `ncray cache` has just removed it.
        raise NotCached(path)
    with _writing(path, KINDS[kind].is_optional), _locked(path):
        if not is_whole(path):  # Another process may have made it meanwhile.
            (_make_file if check else _make_folder)(path, fill, private)
    return path


def is_being_made(root: Path, kind: str, key: str) -> bool:
    return is_locked(_lock_of(root / kind / key))


def _make_file(path: Path, fill: Fill, private: bool) -> None:
    with _replacing(path) as partial:
        partial.touch(0o600 if private else 0o666)
        fill(partial)


def _make_folder(path: Path, fill: Fill, private: bool) -> None:
    if path.exists():
        damaged = checksums.damaged_file(path)
        say(f"Note: {damaged} is damaged or missing, so that part of the cache is made again.")
        shutil.rmtree(path)
    with _replacing(path) as partial:
        partial.mkdir(0o700 if private else 0o777)
        fill(partial)
        if private:
            make_private(*partial.rglob("*"))
        checksums.record(partial, private)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Give a free temporary path, and rename it to `path` if the block succeeds."""
    partial = path.with_name(path.name + PARTIAL)
    _discard(partial)  # A killed run may have left one.
    try:
        yield partial
        partial.replace(path)
    finally:
        _discard(partial)


def _discard(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def _writing(path: Path, is_optional: bool) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_optional:
            raise InputError(
                f"cannot write {path}: {error.strerror}. Set NCRAY_CACHE to another folder."
            ) from None


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _locked(path: Path) -> AbstractContextManager[object]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(_lock_of(path))
    while True:
        heartbeat.beat()  # A trial that waits for another's work has not stalled.
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=1)

"""Cache entries. Each is created atomically, once even if many trials ask together, and anew if damaged."""

import hashlib
import json
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from ncray.core import heartbeat
from ncray.core.errors import InputError
from ncray.core.files import PARTIAL, is_locked, make_private, write_json
from ncray.core.terminal import say
from ncray.data.sources import cache_use

_CONTENTS = ".contents.json"  # This has each file's checksum, and its size and times when that was right.


def signature(paths: Iterable[Path], *more: object) -> str:
    """A hash that changes with any of the files. `ctime` catches a copy that keeps its size and date."""
    digest = hashlib.sha256(repr(more).encode())
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        digest.update(repr((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:24]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Set NCRAY_CACHE to another folder."
        ) from None


def ensure(entry: Path, fill: Callable[[Path], None], private: bool = True) -> Path:
    """Return the folder `entry`, which `ncray cache` then spares for as long as this process lives."""
    cache_use.keep(entry)
    return made(entry, fill, private)


def made(entry: Path, fill: Callable[[Path], None], private: bool = True) -> Path:
    """Return the folder `entry`. Unless it is whole, `fill` first writes it under a temporary name.

    A `private` entry is for its owner alone. Of one that exists only the folder is closed, because a change
    of mode would count as a change of the files.
    """
    if private:
        make_private(entry)
    if is_whole(entry):
        return entry
    with writing(entry), locked(entry):
        if entry.exists():
            if not (damaged := _damaged_file(entry)):
                return entry
            fault = f"{entry} has no checksums" if is_unlisted(entry) else f"{damaged} is damaged or missing"
            say(f"Note: {fault}, so that part of the cache is made again.")
            shutil.rmtree(entry)
        partial = entry.with_name(entry.name + PARTIAL)
        shutil.rmtree(partial, ignore_errors=True)  # A killed run may have left one.
        partial.mkdir(0o700 if private else 0o777)
        try:
            fill(partial)
            if private:
                make_private(*partial.rglob("*"))
            _list_contents(partial)
            if private:
                make_private(partial / _CONTENTS)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return entry


def is_being_made(entry: Path) -> bool:
    return is_locked(_lock_of(entry))


def _lock_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")


def locked(entry: Path) -> AbstractContextManager[object]:
    lock = filelock.FileLock(_lock_of(entry))
    while True:
        heartbeat.beat()  # A trial that waits for another's work has not stalled.
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=1)


def is_unlisted(entry: Path) -> bool:
    """The first releases wrote their entries without checksums."""
    return entry.is_dir() and not (entry / _CONTENTS).exists()


def adopt(entry: Path) -> None:
    """Take such an entry as it is, where making it again would cost too much."""
    with suppress(OSError):  # The cache may be read-only.
        _list_contents(entry)


def _list_contents(entry: Path) -> None:
    made = (path for path in entry.rglob("[!.]*") if path.is_file())
    contents = {str(path.relative_to(entry)): [_checksum(path), _stamp(path)] for path in made}
    write_json(entry / _CONTENTS, contents)


def is_whole(entry: Path) -> bool:
    return _damaged_file(entry) is None


def _damaged_file(entry: Path) -> Path | None:
    """Only a file whose size or times have changed is read again, because an entry may be huge."""
    path, renewed = entry / _CONTENTS, {}
    try:
        contents = dict(json.loads(path.read_bytes()))
        for name, (checksum, stamp) in contents.items():
            if (now := _stamp(path := entry / name)) != stamp:
                if _checksum(path) != checksum:
                    return path
                renewed[name] = [checksum, now]
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return path
    except PermissionError:
        raise InputError(
            f"cannot read {path}. If it is another user's, set NCRAY_CACHE to your own."
        ) from None
    except OSError as error:  # This may pass, and is no reason to delete anything.
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if renewed:
        with suppress(OSError):  # The cache may be read-only.
            write_json(entry / _CONTENTS, contents | renewed)
    return None


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**24):
            checksum = zlib.crc32(chunk, checksum)
    return checksum

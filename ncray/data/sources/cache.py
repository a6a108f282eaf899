"""Cache entries. Each is created atomically, and only once even if many trials ask for it together."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ncray.core.errors import InputError
from ncray.core.files import PARTIAL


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


def ensure(entry: Path, fill: Callable[[Path], None]) -> Path:
    """Return the folder `entry`. If it does not exist, `fill` first writes it under a temporary name."""
    if entry.exists():
        return entry
    with writing(entry), filelock.FileLock(entry.with_name(f"{entry.name}.lock")):
        if not entry.exists():
            partial = entry.with_name(entry.name + PARTIAL)
            shutil.rmtree(partial, ignore_errors=True)  # A killed run may have left one.
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry

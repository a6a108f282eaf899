"""Noticing that an entry's files, or the files that it was made from, have changed."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.files import make_private, write_bytes, write_json

_CONTENTS = ".contents.json"  # Each file's checksum, and its size and times when last verified.


def signature(paths: Iterable[Path], *more: object) -> str:
    """A hash of `more` and of the files' paths, sizes and times.

    `ctime` catches a replacement that keeps the file's size and date.
    """
    digest = hashlib.sha256(repr(more).encode())
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        digest.update(repr((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:24]


def record(entry: Path, private: bool) -> None:
    """Save the checksums of a new entry's files.

    The files are made private first, because that changes their times.
    """
    if private:
        make_private(*entry.rglob("*"))
    made = (path for path in entry.rglob("[!.]*") if path.is_file())
    contents = {str(path.relative_to(entry)): [_checksum(path), _stamp(path)] for path in made}
    write_bytes(entry / _CONTENTS, json.dumps(contents).encode(), private)


def is_whole(entry: Path) -> bool:
    return damaged_file(entry) is None


def damaged_file(entry: Path) -> Path | None:
    """The first file that is missing or changed. Entries may be huge, so only touched files are read."""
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
    except OSError as error:  # The error may be temporary, and is no reason to delete anything.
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

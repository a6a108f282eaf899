"""Atomic writes, careful reads, and checks of files' contents, locks and permissions.

Whenever a process dies, each file that it was writing is either complete or absent.
"""

import errno
import hashlib
import io
import json
import math
import os
import stat
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from ncray.core.errors import InputError

PARTIAL = ".partial"
UNICODE = ("utf_8", "utf_16")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def partial_beside(path: Path) -> Path:
    """A unique temporary name in the folder of `path`."""
    return path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


def make_private(*paths: Path) -> None:
    """Take all access from the group and from others."""
    for path in paths:
        with suppress(OSError):  # The file may be another user's, or its disk read-only or without modes.
            if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
                path.chmod(mode & ~0o077)


@contextmanager
def replacing(path: Path, old_becomes: Path | None = None, private: bool = False) -> Iterator[BinaryIO]:
    """Write to a temporary file beside `path`, and rename it to `path` once everything is on disk."""
    partial = partial_beside(path)
    try:
        if private:
            partial.touch(0o600)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old_becomes and path.exists():
            path.replace(old_becomes)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def as_text(content: bytes, encodings: Sequence[str] = UNICODE) -> tuple[str, str]:
    """Decode with the first of `encodings` that fits every byte. Return the text and the encoding's name."""
    from charset_normalizer import from_bytes  # `ncray status` should not wait for this import.

    # Without a threshold, no text is refused for looking odd, as a table of codes does.
    fitting = from_bytes(content, cp_isolation=list(encodings), threshold=math.inf, enable_fallback=False)
    texts = {name: match for match in fitting for name in match.could_be_from_charset}
    for name in filter(texts.__contains__, encodings):
        return str(texts[name]), name
    raise UnicodeError


def read_bytes(path: Path) -> bytes:
    """Read a file, and retry after a stale NFS handle.

    A handle goes stale when another machine replaces the file during the read.
    """
    for _ in range(5):
        try:
            return path.read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            time.sleep(0.2)
    return path.read_bytes()


class Damaged(ValueError):
    """A file does not hold what was written into it."""


def read_zip(path: Path) -> io.BytesIO:
    """Read a zip file and verify its checksums, which torch does not do for the files that it saves."""
    content = io.BytesIO(read_bytes(path))
    try:
        wrong = zipfile.ZipFile(content).testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise Damaged(str(error)) from None
    if wrong:
        raise Damaged(f"the checksum of {wrong} is wrong")
    content.seek(0)
    return content


def has_right_checksums(path: Path) -> bool:
    """Whether a zip file is whole."""
    with suppress(Damaged):
        return bool(read_zip(path))
    return False


def begins_with(path: Path, text: str) -> bool:
    return path.is_file() and read_bytes(path).startswith(text.encode())


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The file's value, or `None` if there is no such file."""
    try:
        return json.loads(read_bytes(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def is_locked(path: Path) -> bool:
    """Whether a live process holds this lock."""
    try:
        if path.exists():
            with filelock.FileLock(path, timeout=0):
                pass
    except filelock.Timeout:
        return True
    except OSError:  # The folder is read-only, so nothing can be running in it.
        pass
    return False


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()

"""Protecting the user's files: ncray replaces or deletes only files that it wrote and that are unchanged.

A hidden record holds the checksum of each file that ncray wrote. Any other file is the user's. Commands
refuse to start if one is in their way, and one that turns up later, or was edited, is kept under a new name.
"""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Self

import filelock
from pydantic import BaseModel, TypeAdapter

from ncray.core import files
from ncray.core.errors import InputError
from ncray.core.locations import cache_folder
from ncray.core.terminal import say

_LARGE = 1_000_000  # From this many bytes on, a file is hashed again only if its stamp has changed.


class _Version(BaseModel):
    """One content that ncray wrote under a file's name."""

    checksum: str
    made_from: str = ""
    stamp: list[int] | None = None


_RECORD = TypeAdapter(dict[str, list[_Version]])


class OwnFiles:
    """The files that ncray wrote in the folder that holds `record`, by their paths inside it.

    If there is no record, `recognise` names the files that show by their form that they are ncray's.
    """

    def __init__(self, record: Path, recognise: Callable[[], Iterable[str]]) -> None:
        self.folder, self._record, self._recognise = record.parent, record, recognise
        self._versions: dict[str, list[_Version]] = {}

    def refuse_others(self, names: Iterable[str]) -> None:
        """Raise if one of these names belongs to a file that ncray never wrote."""
        known = set(self.names())
        for name in names:
            if name not in known and os.path.lexists(self.folder / name):
                raise in_the_way(self.folder / name)

    def names(self) -> list[str]:
        """The files that ncray wrote, whether or not they have been edited since."""
        saved = self._read()
        return list(self._recognise() if saved is None else saved)

    @contextmanager
    def changing(self) -> Iterator[Self]:
        """Lock and load the record, and save it after the block. The methods below work only inside it."""
        self.folder.stat()  # The lock would otherwise make a new folder in place of one that was moved.
        with filelock.FileLock(self._record.with_suffix(".lock")):
            saved = self._read()
            self._versions = saved or {}
            if saved is None:
                for name in self._recognise():
                    self.adopt(name)
                self._save()
            yield self
            self._save()

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._versions))

    def is_unchanged(self, name: str) -> bool:
        """Whether the file exists and holds what ncray wrote."""
        return self._present_version(name) is not None

    def made_from(self, name: str) -> str:
        """What the file was made from, as given when it was written. Editing the file does not alter this."""
        versions = self._versions.get(name)
        return (self._present_version(name) or versions[-1]).made_from if versions else ""

    def adopt(self, name: str, made_from: str = "", is_edited: bool = False) -> None:
        """Record a file that ncray wrote without recording it."""
        if (path := self.folder / name).is_file():
            checksum = "" if is_edited else files.file_digest(path)
            self._versions[name] = [_Version(checksum=checksum, made_from=made_from)]

    @contextmanager
    def replacing(self, name: str, made_from: str = "", private: bool = False) -> Iterator[BinaryIO]:
        """Write a file atomically, and record it. A user's file of that name is kept under a new name."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        with files.replacing(path, private=private) as file:
            yield file
            file.flush()
            new = _Version(checksum=files.file_digest(Path(file.name)), made_from=made_from)
            old = self._present_version(name)
            if old is None:
                _keep_aside(path)
            # Both versions are recorded first, so that the file is known as ncray's whenever a kill comes.
            self._versions[name] = [old, new] if old else [new]
            self._save()
        new.stamp = file_stamp(path)
        self._versions[name] = [new]

    def write(self, name: str, content: bytes, made_from: str = "", private: bool = False) -> None:
        with self.replacing(name, made_from, private) as file:
            file.write(content)

    def remove(self, name: str) -> None:
        """Delete a file that ncray wrote, and leave any other file as it is.

        An edited file is renamed instead, so that it cannot pass for current.
        """
        if self.is_unchanged(name):
            (self.folder / name).unlink()
        elif name in self._versions:
            _keep_aside(self.folder / name)
        self._versions.pop(name, None)

    def _present_version(self, name: str) -> _Version | None:
        """The recorded version that the file now holds, or `None` if it holds none."""
        path, versions = self.folder / name, self._versions.get(name)
        if not (versions and path.is_file() and (stamp := file_stamp(path))):
            return None
        if stamp[0] >= _LARGE and versions[-1].stamp == stamp:
            return versions[-1]
        checksum = files.file_digest(path)
        present = next((version for version in reversed(versions) if version.checksum == checksum), None)
        if present:
            present.stamp, self._versions[name] = stamp, [present]
        return present

    def _read(self) -> dict[str, list[_Version]] | None:
        try:
            saved = _RECORD.validate_json(files.read_bytes(self._record))
        except (OSError, ValueError):
            return None
        return {name: versions for name, versions in saved.items() if _stays_inside(name)}

    def _save(self) -> None:
        files.write_bytes(self._record, _RECORD.dump_json(self._versions))


def in_the_way(path: Path, option: str = "--out") -> InputError:
    """The error for a user's file that ncray would overwrite."""
    return InputError(
        f"{path} was not written by ncray, or has been changed since, and would be overwritten. "
        f"Move it away, or choose another {option}."
    )


class NamedFile:
    """A single file that the user asks for with `option`. The constructor raises if a user's file is there.

    The file's checksum is kept in the cache, so that no record is left in the user's folder.
    """

    def __init__(self, path: Path, content: bytes, option: str) -> None:
        self.path, self._content, self._option = path, content, option
        self._checksum = hashlib.sha256(content).hexdigest()
        self._holds_something = os.path.isfile(path) and path.stat().st_size > 0
        if self._holds_something and not self._is_own():
            raise in_the_way(path, option)

    def write(self) -> None:
        with suppress(OSError):  # The cache may be read-only.
            self._mark(self._checksum).parent.mkdir(parents=True, exist_ok=True)
            self._mark(self._checksum).touch()
        if self._holds_something or not self.path.exists():
            files.write_bytes(self.path.resolve(), self._content)
        else:
            self.path.write_bytes(self._content)  # The path may be a pipe or a device.

    def _is_own(self) -> bool:
        with suppress(OSError):
            checksum = files.file_digest(self.path)
            return checksum == self._checksum or self._mark(checksum).exists()
        return False

    def _mark(self, checksum: str) -> Path:
        return cache_folder() / "written" / f"{self._option.strip('-')}-{checksum}"


def file_stamp(path: Path) -> list[int] | None:
    """The file's size and times. Any write changes these, even one that restores the modification time."""
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _keep_aside(path: Path) -> None:
    """Rename the user's file, if there is one, to a free name such as `table.yours.csv`."""
    if not os.path.lexists(path):
        return
    endings = itertools.chain(["yours"], (f"yours-{number}" for number in itertools.count(2)))
    places = (path.with_name(f"{path.stem}.{ending}{path.suffix}") for ending in endings)
    place = path.rename(next(itertools.filterfalse(os.path.lexists, places)))
    say(f"Note: your version of {path} is kept as {place.name}.")


def _stays_inside(name: str) -> bool:
    return not (name.startswith("/") or ".." in PurePosixPath(name).parts)

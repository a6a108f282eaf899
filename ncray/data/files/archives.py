"""Reading zip and tar archives, and unpacking them into the cache.

Links are skipped, and nothing is written outside the cache.
"""

import functools
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from ncray.core import cache
from ncray.core.errors import InputError

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
FAULTS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, RuntimeError)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def unpacked(archive: Path, cache_folder: Path, unpack: bool, private: bool = True) -> Path:
    """The folder with the archive's contents. Without `unpack`, raises `NotCached` if there is none."""
    fill = functools.partial(_unpack, archive) if unpack else None
    return cache.entry(cache_folder, "unpacked", cache.signature([archive]), fill, private=private)


def _unpack(archive: Path, folder: Path) -> None:
    print(f"Unpacking {archive}", file=sys.stderr)
    room = shutil.disk_usage(folder).free
    try:
        for name, size, content in members(archive):
            inside = PurePosixPath(name.replace("\\", "/"))
            if inside.is_absolute() or ".." in inside.parts:
                raise InputError(f"{archive} is refused: its member {name} would land outside the cache")
            if (room := room - size) < 0:
                raise InputError(
                    f"{archive} does not fit in {folder.parent}. Set NCRAY_CACHE to a larger disk."
                )
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            with content, (folder / inside).open("wb") as file:
                shutil.copyfileobj(content, file)
    except FAULTS as error:
        raise InputError(
            f"cannot unpack {archive}: {str(error).partition(':')[0]}. Is the download complete?"
        ) from None


def members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, size and open content of each regular file in the archive."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, zipped.open(info)
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if member.isfile() and (content := tarred.extractfile(member)):
                    yield member.name, member.size, content

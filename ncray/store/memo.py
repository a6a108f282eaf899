"""Reusing derived files, which save time and can always be made again from an output folder's records.

A derived file is current if it is undamaged, and was made from the same sources by the same code and
libraries. Otherwise it counts as missing. So nothing may be kept here that could not be made again.
"""

import hashlib
import json
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ncray.core import files
from ncray.core.locations import PACKAGE
from ncray.core.own_files import OwnFiles
from ncray.store.plan import Plan

_LIBRARIES = ("numpy", "scipy", "pandas", "pydantic-core", "matplotlib")


def code_digest(package: Path) -> bytes:
    """Hash all the package's Python files, and the versions of the libraries that make reports."""
    source = b"".join(path.read_bytes() for path in sorted(package.rglob("[!.]*.py")))
    return hashlib.sha256(source + " ".join(map(metadata.version, _LIBRARIES)).encode()).digest()


# Taken on import, so that a run which outlasts an upgrade does not pass its files off as the new code's.
_CODE = code_digest(PACKAGE)


def stamp(*sources: object) -> str:
    """Hash these JSON values together with the code."""
    return hashlib.sha256(_CODE + json.dumps(sources).encode()).hexdigest()[:32]


def plan_stamp(plan: Plan) -> str:
    """Stamp the parts of a plan that `best.yaml` follows from."""
    return stamp(plan.model_dump(mode="json", include={"name", "names", "order", "cells", "searches"}))


class Memo:
    """A hidden derived file. Its first line is a stamp of its sources and of the content that follows."""

    def __init__(self, path: Path, *sources: object) -> None:
        self._path, self._sources = path, sources

    def read(self) -> bytes | None:
        """Return the content if the file is current."""
        with suppress(OSError):
            heading, _, content = files.read_bytes(self._path).partition(b"\n")
            if heading == self._heading(content):
                return content
        return None

    def write(self, content: bytes) -> None:
        """Save the content, unless the folder cannot be written to."""
        # A torn write fails its stamp, so there is no need to wait for the disk in each trial's folder.
        with suppress(OSError):
            self._path.unlink(missing_ok=True)  # The old file may be another user's, or a link.
            self._path.write_bytes(self._heading(content) + b"\n" + content)

    def _heading(self, content: bytes) -> bytes:
        return stamp(self._sources, zlib.crc32(content)).encode()


def is_current(own_files: OwnFiles, name: str, wanted_stamp: str) -> bool:
    """Whether a derived file that users open, such as a figure, is current.

    The file has no room for a stamp, so the stamp is one word of what `own_files` records about the file.
    """
    return own_files.is_unchanged(name) and wanted_stamp in own_files.made_from(name).split()

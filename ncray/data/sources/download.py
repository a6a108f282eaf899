"""Downloading a file into the cache, where it appears only once it has passed its check."""

import hashlib
import http.client
import shutil
import sys
import urllib.request
from collections.abc import Callable
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.files import partial_beside
from ncray.data.dataset import MissingData
from ncray.data.sources.cache import signature, writing

_verified: set[str] = set()  # A reused worker checks each download once, unless the file changes.


def fetch(url: str, target: Path, check: Callable[[Path], object], absent: str, download: bool) -> Path:
    """Download unless `target` is whole. `absent` starts the error message, and `check` verifies the file."""
    if target.is_file():
        try:
            if (unchanged := signature([target])) not in _verified:
                check(target)
                _verified.add(unchanged)
            return target
        except InputError:
            absent = f"{target} is damaged."
            if download:
                print(f"Note: {target} is damaged, so it is downloaded again.", file=sys.stderr)
    if not download:
        raise MissingData(f"{absent} A run downloads it.")
    partial = partial_beside(target)
    with writing(target):
        try:
            with partial.open("wb") as file:
                try:
                    with urllib.request.urlopen(url, timeout=30) as response:
                        print(f"Downloading {url}", file=sys.stderr)
                        shutil.copyfileobj(response, file)
                except (OSError, http.client.HTTPException) as error:
                    raise MissingData(f"{absent} Downloading {url} failed: {error}") from None
            check(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return target


def checksum(algorithm: str, begins: str, origin: str) -> Callable[[Path], None]:
    def check(path: Path) -> None:
        if not file_digest(path, algorithm).startswith(begins):
            raise InputError(f"the file from {origin} has the wrong checksum. Try again, or get it yourself.")

    return check


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()

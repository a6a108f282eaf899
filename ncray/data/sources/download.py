"""Downloading a file into the cache, once, where it appears only once it has passed its check."""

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
from ncray.data.sources import cache, cache_use

_verified: set[str] = set()  # A reused worker checks each download once, unless the file changes.


def fetch(url: str, target: Path, check: Callable[[Path], object], absent: str, download: bool) -> Path:
    """Download unless `target` is whole. `absent` starts the error message, and `check` verifies the file."""
    if download:
        cache_use.keep(target)
    if _is_whole(target, check):
        return target
    if not download:
        raise MissingData(f"{f'{target} is damaged.' if target.is_file() else absent} A run downloads it.")
    with cache.writing(target), cache.locked(target):
        if _is_whole(target, check):  # Another process has downloaded it meanwhile.
            return target
        if target.is_file():
            absent = f"{target} is damaged."
            print(f"Note: {target} is damaged, so it is downloaded again.", file=sys.stderr)
        _download(url, target, check, absent)
    return target


def _is_whole(target: Path, check: Callable[[Path], object]) -> bool:
    try:
        if (unchanged := cache.signature([target])) not in _verified:
            check(target)
            _verified.add(unchanged)
    except InputError:
        return False
    return True


def _download(url: str, target: Path, check: Callable[[Path], object], absent: str) -> None:
    partial = partial_beside(target)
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


def checksum(algorithm: str, begins: str, origin: str) -> Callable[[Path], None]:
    def check(path: Path) -> None:
        if not file_digest(path, algorithm).startswith(begins):
            raise InputError(f"the file from {origin} has the wrong checksum. Try again, or get it yourself.")

    return check


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()

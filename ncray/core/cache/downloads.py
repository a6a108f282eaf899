"""Downloading a file into the cache, once. The file appears there only after passing its check."""

import http.client
import shutil
import sys
import urllib.request
from collections.abc import Callable
from pathlib import Path

from ncray.core import cache
from ncray.core.errors import InputError, MissingData
from ncray.core.files import file_digest

_verified: set[str] = set()  # A reused worker checks each download once, unless the file changes.


def fetch(
    root: Path, kind: str, key: str, url: str, check: Callable[[Path], object], absent: str, download: bool
) -> Path:
    """Return the file's path in the cache, and download the file if it is absent or damaged.

    The user may have put the file there. `check` raises `InputError` for a wrong file. `absent` starts the
    error message if there is no file.
    """
    target = root / kind / key

    def fault() -> str:
        return f"{target} is damaged." if target.is_file() else absent

    def fill(partial: Path) -> None:
        if target.is_file():
            print(f"Note: {target} is damaged, so it is downloaded again.", file=sys.stderr)
        with partial.open("wb") as file:
            try:
                with urllib.request.urlopen(url, timeout=30) as response:
                    print(f"Downloading {url}", file=sys.stderr)
                    shutil.copyfileobj(response, file)
            except (OSError, http.client.HTTPException) as error:
                raise MissingData(f"{fault()} Downloading {url} failed: {error}") from None
        check(partial)

    try:
        return cache.entry(
            root, kind, key, fill if download else None, lambda path: _is_whole(path, check), private=False
        )
    except cache.NotCached:
        raise MissingData(f"{fault()} A run downloads it.") from None


def _is_whole(target: Path, check: Callable[[Path], object]) -> bool:
    try:
        if (unchanged := cache.signature([target])) not in _verified:
            check(target)
            _verified.add(unchanged)
    except InputError:
        return False
    return True


def checksum(algorithm: str, begins: str, origin: str) -> Callable[[Path], None]:
    """Return a check for `fetch` that accepts a file whose digest starts with `begins`."""

    def check(path: Path) -> None:
        if not file_digest(path, algorithm).startswith(begins):
            raise InputError(f"the file from {origin} has the wrong checksum. Try again, or get it yourself.")

    return check

"""Telling whether something that was saved for speed still follows from its sources."""

import hashlib
import json
from functools import cache
from pathlib import Path


def seal(*sources: object) -> str:
    """A hash of these JSON values, and of the code that turns trials into reports."""
    return hashlib.sha256(_code() + json.dumps(sources).encode()).hexdigest()[:32]


def file_stamp(path: Path) -> list[int] | None:
    """Any write changes this, even one that restores the time of modification."""
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@cache
def _code() -> bytes:
    package = Path(__file__).parents[1]
    paths = (path for part in ("results", "scoring", "report") for path in (package / part).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(paths)))).digest()

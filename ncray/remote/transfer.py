"""Copying an output folder's changes to its mirror, without weights, checkpoints and MLflow's files.

The mirror sends a hash of each file's name, size and time, so neither side has to remember earlier copies.
"""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ncray.core import files
from ncray.core.errors import RunnerError
from ncray.remote import link

_MOST_BYTES = 30_000_000
_INDEX = ".index"
_RESULT, _ERRORS = "result.json", ("error.txt", "last-error.txt")
_OF_A_SEARCH = ("best.yaml", "search.csv")  # These go when their search does.


def inventory(out: Path) -> dict[str, str]:
    """The name of each file, by a hash of its name, size and time."""
    return {_stamp(name, status): name for name, status in _walk(out)}


def pack(out: Path, mirror_stamps: set[str], resume_after: str) -> bytes:
    """Zip the files that the mirror lacks. A large change takes several packs, each resuming the last."""
    content, times, stamps, rest = io.BytesIO(), {}, set(), ""
    resumed = not resume_after
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, status in _walk(out):
            stamps.add(stamp := _stamp(name, status))
            if resumed and not rest and stamp not in mirror_stamps:
                try:
                    archive.writestr(name, files.read_bytes(out / name))
                except FileNotFoundError:
                    continue
                times[name] = status.st_mtime_ns
                rest = name if content.tell() > _MOST_BYTES else ""
            resumed = resumed or name == resume_after
        index = {"times": times, "outdated": sorted(mirror_stamps - stamps), "rest": rest}
        archive.writestr(_INDEX, json.dumps(index))
    return content.getvalue()


def unpack(content: bytes, mirror: Path, before: dict[str, str]) -> str:
    """Returns `resume_after` for the next pack, or "" once the mirror is complete."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        index = json.loads(archive.read(_INDEX))
        for name in filter(None, map(before.get, index["outdated"])):
            if name not in index["times"] and (name in _OF_A_SEARCH or _is_past_failure(mirror / name)):
                (mirror / name).unlink(missing_ok=True)
        for name, nanoseconds in index["times"].items():
            parts = PurePosixPath(name).parts
            if name.startswith("/") or not all(map(_is_mirrored, parts)):
                raise RunnerError(f"the cluster sent a file that does not belong to the sweep: {name}")
            path = mirror.joinpath(*parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_bytes(path, archive.read(name))
            os.utime(path, ns=(nanoseconds, nanoseconds))
    return index["rest"]


def _is_past_failure(path: Path) -> bool:
    """Of a trial, only records of failures are deleted, because the mirror may hold its only copy."""
    return path.name in _ERRORS or (
        path.name == _RESULT and (files.read_json(path) or {}).get("status") != "done"
    )


def _is_mirrored(name: str) -> bool:
    return not (
        name.startswith((".", "mlflow.db"))
        or name.endswith((".pt", files.PARTIAL))
        or name in ("mlartifacts", link.FILE)
    )


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """A trial's result is listed last, so that it never arrives before its complete history."""
    names = sorted(os.listdir(folder), key=lambda name: (name == _RESULT, name)) if folder.is_dir() else []  # noqa: PTH208
    for name in filter(_is_mirrored, names):
        path = folder / name
        if path.is_symlink():
            continue
        if path.is_dir():
            yield from _walk(path, f"{prefix}{name}/")
            continue
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        yield prefix + name, status


def _stamp(name: str, status: os.stat_result) -> str:
    return hashlib.sha256(f"{name} {status.st_size} {status.st_mtime_ns // 10**6}".encode()).hexdigest()[:12]

"""Copying an output folder's changes to its mirror, without weights, checkpoints and MLflow's files.

The sweep's *records* follow the head. The tables and the report are not copied, because the mirror rebuilds
them from the records. Any other file is copied only if the mirror has none of that name.

The mirror sends a stamp of each file that it has, so neither side has to remember earlier copies.
"""

import hashlib
import io
import json
import os
import stat
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ncray.core import files
from ncray.core.errors import RunnerError
from ncray.remote import link

CHANGED = ".records-changed"  # A mirror has this file until its tables have been rebuilt.
_MOST_BYTES = 30_000_000
_INDEX = ".index"
_RESULT, _HISTORY, _ERRORS = "result.json", "history.jsonl", ("error.txt", "last-error.txt")
_SAMPLES = "samples"
_SOURCES = ("sweep.json", _SAMPLES, "trials", "guessers")  # The tables and the report follow from these.
_RECORDS = (*_SOURCES, "slices", "set-aside", "last-error.txt", "ray.log", "run.log")
_DERIVED = ("results.csv", "history.csv", "summary.csv", "search.csv", "best.yaml", "report")


def inventory(out: Path) -> dict[str, str]:
    """The name of each file, by its stamp."""
    return {_stamp(name, status): name for name, status in _walk(out)}


def pack(out: Path, mirror_stamps: set[str], resume_after: str) -> bytes:
    """Zip the files that the mirror lacks. A large change takes several packs, each resuming the last."""
    content, times, stamps, rest = io.BytesIO(), {}, set(), ""
    modes: dict[str, int] = {}
    resumed = not resume_after
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, status in _walk(out):
            stamps.add(stamp := _stamp(name, status))
            if _top(name) == _SAMPLES:  # These name patients.
                modes |= {_SAMPLES: (out / _SAMPLES).stat().st_mode, name: status.st_mode}
            elif _top(name) == "slices" or name.endswith("/marks.npz"):  # These show or name samples.
                modes[name] = status.st_mode
            if resumed and not rest and stamp not in mirror_stamps:
                try:
                    archive.writestr(name, files.read_bytes(out / name))
                except FileNotFoundError:
                    continue
                times[name] = status.st_mtime_ns
                rest = name if content.tell() > _MOST_BYTES else ""
            resumed = resumed or name == resume_after
        index = {"times": times, "modes": modes, "outdated": sorted(mirror_stamps - stamps), "rest": rest}
        archive.writestr(_INDEX, json.dumps(index))
    return content.getvalue()


def unpack(content: bytes, mirror: Path, before: dict[str, str]) -> str:
    """Apply one pack to the mirror, whose inventory was `before`.

    Return `resume_after` for the next pack, or "" once the mirror is complete.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        index = json.loads(archive.read(_INDEX))
        times, modes = index["times"], index["modes"]
        for name in (*times, *modes):
            if not _is_mirrored(name):
                raise RunnerError(f"the cluster sent a file that does not belong to the sweep: {name}")
        outdated = {name for name in filter(None, map(before.get, index["outdated"])) if name not in times}
        if _SAMPLES in modes:
            (mirror / _SAMPLES).mkdir(parents=True, exist_ok=True)
        for name, mode in modes.items():
            _restrict(mirror / name, mode)
        for name in outdated:
            if _top(name) in _RECORDS and _is_past_failure(mirror / name):
                _remove(mirror, name)
        for name, nanoseconds in times.items():
            if _top(name) in _RECORDS or not os.path.lexists(mirror / name):
                _receive(mirror, name, archive.read(name), modes.get(name), outdated)
                os.utime(mirror / name, ns=(nanoseconds, nanoseconds))
    return index["rest"]


def _receive(mirror: Path, name: str, content: bytes, mode: int | None, outdated: Collection[str]) -> None:
    path = mirror / name
    if path.is_file() and path.stat().st_size == len(content) and files.read_bytes(path) == content:
        return
    if path.name == _HISTORY and _top(name) in _RECORDS:
        # If the head has trained the trial again, the first result and predictions no longer hold.
        for ending in (path.with_name(_RESULT), *path.parent.glob("predictions*.npz")):
            if (ending_name := ending.relative_to(mirror).as_posix()) in outdated:
                _remove(mirror, ending_name)
    path.parent.mkdir(parents=True, exist_ok=True)
    _note_change(mirror, name)
    with files.replacing(path) as file:
        if mode is not None:
            _restrict(file.fileno(), mode)
        file.write(content)


def _remove(mirror: Path, name: str) -> None:
    _note_change(mirror, name)
    (mirror / name).unlink(missing_ok=True)


def _note_change(mirror: Path, name: str) -> None:
    if _top(name) in _SOURCES:
        (mirror / CHANGED).touch()


def _restrict(file: Path | int, mode: int) -> None:
    """Take from the group and from others whatever access this mode does not give them."""
    with suppress(FileNotFoundError, PermissionError):  # Some file systems have no modes.
        os.chmod(file, stat.S_IMODE(os.stat(file).st_mode) & (mode | ~0o077))  # noqa: PTH101, PTH116


def _is_past_failure(path: Path) -> bool:
    """Whether the file records a failure, and so may be deleted once the head's copy has gone.

    A finished trial is not deleted with the head's, because the mirror may hold its only copy.
    """
    return path.name in _ERRORS or (
        path.name == _RESULT and (files.read_json(path) or {}).get("status") != "done"
    )


def _top(name: str) -> str:
    return name.partition("/")[0]


def _is_mirrored(name: str) -> bool:
    """Whether the file at this path in OUT is copied to the mirror.

    Hidden files and a report's `files.json` describe the files beside them, so they stay behind.
    """
    if not name or name.startswith("/") or _top(name) in _DERIVED:
        return False
    return not any(
        part.startswith((".", "mlflow.db"))
        or part.endswith((".pt", files.PARTIAL))
        or part in ("mlartifacts", "files.json", link.FILE)
        for part in PurePosixPath(name).parts
    )


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield the name and status of each mirrored file.

    A trial's result is listed last, so that it never arrives before its complete history.
    """
    names = sorted(os.listdir(folder), key=lambda name: (name == _RESULT, name)) if folder.is_dir() else []  # noqa: PTH208
    for name in names:
        path = folder / name
        if not _is_mirrored(prefix + name) or path.is_symlink():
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
    """A hash of a record's name, size and time. Any other file is never replaced, so its name is enough."""
    version = f"{status.st_size} {status.st_mtime_ns // 10**6}" if _top(name) in _RECORDS else ""
    return hashlib.sha256(f"{name} {version}".encode()).hexdigest()[:12]

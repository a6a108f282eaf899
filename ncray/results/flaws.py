"""Why a trial's folder cannot be trusted, although it has the right key. Such a trial counts as pending."""

import functools
import hashlib
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ncray.core.files import has_right_checksums
from ncray.core.own_files import file_stamp
from ncray.core.text import plural, some
from ncray.results import upgrade
from ncray.results.history import GUESSED, Epoch
from ncray.results.plan import Cell
from ncray.results.result import TrialResult
from ncray.results.trial_folder import Names, TrialFolder, parse_history

STALE = "went stale:"


def names_of(cell: Cell) -> Names:
    return Names(classes=cell.class_names, groups=cell.group_names)


def flaw_of(
    own: TrialFolder,
    cell: Cell,
    result: TrialResult | None,
    history: bytes,
    parsed: list[Epoch] | None = None,
) -> str | None:
    """Say how the trial's folder is damaged or stale, or return `None` if it is neither.

    `result` and `history` are what was read from the folder, in that order. The history is parsed only
    if it has no checksum, and the caller has not `parsed` it already.
    """
    is_done = result is not None and result.status == "done"
    if result and is_done and not upgrade.has_no_history_checksum(result):
        is_whole = zlib.crc32(history) == result.history_checksum
        return _renamed(own, cell, []) if is_whole else described(own.history_file)
    records = parse_history(history) if parsed is None else parsed
    if result and is_done:
        pruned_at = max(len(history.splitlines()), own.asked_end() or 1)
        if not upgrade.has_every_epoch(records, result, cell, pruned_at):
            return described(own.history_file)
    if result is None and _has_lost_its_result(own, cell, records):
        return described(own.result_file)
    return _renamed(own, cell, records)


def flaw_notes(flaws: Iterable[str]) -> list[str]:
    """Sentences for these trials' flaws. Each damaged file is named, and each renaming is told once."""
    counts = Counter(flaws)
    notes = [f"{plural(n, 'trial')} {flaw}" for flaw, n in counts.items() if flaw.startswith(STALE)]
    if damaged := [flaw for flaw in counts if not flaw.startswith(STALE)]:
        notes.append(some(damaged, 10))
    return [f"{note}. Such a trial has no scores until a run has trained it again." for note in notes]


def unguessed_note(trials: int) -> str:
    return (
        f"{plural(trials, 'trial')} finished without this bias guesser's {GUESSED}, so it selects no "
        "epoch there, and tables show no score. Other rules still do. A run with this `select` trains "
        "such a trial again."
    )


def flawed_weights(own: TrialFolder) -> str | None:
    """Reading every trial's weights would be slow, so only those newer than the result are read whole."""
    for path in filter(Path.is_file, (own.weights, own.stop_weights)):
        if not zipfile.is_zipfile(path):
            return described(path)
        if path.stat().st_mtime_ns > own.result_file.stat().st_mtime_ns and not has_right_checksums(path):
            return described(path)
    return None


def changed_file(own: TrialFolder) -> str | None:
    """The name of a file that has changed since a plug-in read it. One that is gone does not count."""
    for path, digest in own.files_read().items():
        if (stamp := file_stamp(Path(path))) and _digest(Path(path), *stamp) != digest:
            return Path(path).name
    return None


@functools.cache  # Many trials read one file. Its stamp is an argument, so a change is a new call.
def _digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def described(path: Path) -> str:
    """The path starts within OUT, because a report may be passed on."""
    return f"{Path(*path.parts[-3:])} is {'damaged' if path.exists() else 'missing'}"


def _has_lost_its_result(own: TrialFolder, cell: Cell, records: list[Epoch]) -> bool:
    has_ended = own.weights.is_file() or (len(records) == cell.epochs and own.was_trained_here())
    goes_on = own.checkpoint.exists() or own.error.exists() or own.is_claimed()
    is_lost = own.result_file.exists() or (has_ended and not goes_on)
    return is_lost and own.result() is None  # The trial may have finished since it was first read.


def _renamed(own: TrialFolder, cell: Cell, records: list[Epoch]) -> str | None:
    """Say which classes or groups have other names now than when the trial was trained."""
    then = own.names()
    for kind, now in names_of(cell):
        if then and now and getattr(then, kind) != now:
            return f"{STALE} the {kind} were named {some(getattr(then, kind))}, and are now {some(now)}"
    if former := upgrade.former_group_names(records, cell):
        return f"{STALE} the groups were named {some(former)}, and are now {some(cell.group_names)}"
    return None

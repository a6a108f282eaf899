"""Why a trial's folder cannot be trusted, although it has the right key. Such a trial counts as pending."""

import functools
import hashlib
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ncray.core.own_files import file_stamp
from ncray.core.text import plural, some
from ncray.results.history import GUESSED, Epoch
from ncray.results.plan import Cell, group_keys
from ncray.results.trial_folder import Names, TrialFolder, TrialResult, parse_history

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
    """`result` and `history` are what was read from the folder, in that order.

    The history is parsed only if it has no checksum, and the caller has not done so already.
    """
    if result and result.history_checksum is not None:
        is_whole = zlib.crc32(history) == result.history_checksum
        return _renamed(own, cell, []) if is_whole else described(own.history_file)
    records = parse_history(history) if parsed is None else parsed
    if result and result.status == "done" and not _is_complete(own, records, history, result, cell):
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


def has_right_checksums(path: Path) -> bool:
    """torch saves a zip file, and does not verify its checksums when it loads it."""
    try:
        with zipfile.ZipFile(path) as saved:
            return saved.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError, zlib.error):
        return False


def described(path: Path) -> str:
    """The path starts within OUT, because a report may be passed on."""
    return f"{Path(*path.parts[-3:])} is {'damaged' if path.exists() else 'missing'}"


def _is_complete(
    own: TrialFolder, records: list[Epoch], history: bytes, result: TrialResult, cell: Cell
) -> bool:
    """Without a checksum, the way in which the trial ended says how many epochs there must be."""
    ends = {"epochs": cell.epochs, "early_stopping": result.stop_epoch}
    last = ends.get(result.stop_reason or "") or max(len(history.splitlines()), own.asked_end() or 1)
    return [record["epoch"] for record in records] == list(range(1, last + 1))


def _has_lost_its_result(own: TrialFolder, cell: Cell, records: list[Epoch]) -> bool:
    has_ended = own.weights.is_file() or (len(records) == cell.epochs and own.was_trained_here())
    goes_on = own.checkpoint.exists() or own.error.exists() or own.is_claimed()
    is_lost = own.result_file.exists() or (has_ended and not goes_on)
    return is_lost and own.result() is None  # The trial may have finished since it was first read.


def _renamed(own: TrialFolder, cell: Cell, records: list[Epoch]) -> str | None:
    """The first releases recorded no names, but their metrics show those of the groups."""
    then = own.names()
    for kind, now in names_of(cell):
        if then and now and getattr(then, kind) != now:
            return f"{STALE} the {kind} were named {some(getattr(then, kind))}, and are now {some(now)}"
    metrics = records[-1]["metrics"] if records else {}
    scored = dict.fromkeys(name.split("/")[2] for name in metrics if name.startswith(("val/f1/", "test/f1/")))
    if cell.group_names and not scored.keys() <= set(group_keys(cell.group_names)):
        return f"{STALE} the groups were named {some(scored)}, and are now {some(cell.group_names)}"
    return None

"""Finding trial folders that are damaged or stale despite the right key, and readying them for a run.

A flawed trial counts as pending, and a run sets its folder aside.
"""

import functools
import uuid
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from ncray.core.files import file_digest, has_right_checksums
from ncray.core.own_files import file_stamp
from ncray.core.text import plural, some
from ncray.scoring.names import GUESSED
from ncray.store import upgrade
from ncray.store.history import Epoch, selected_epoch
from ncray.store.measurements import Measurements, parts_of
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial
from ncray.store.result import TrialResult
from ncray.store.trial_folder import Names, TrialFolder, parse_history

STALE = "went stale:"


def names_of(cell: Cell) -> Names:
    """The names of the cell's classes and groups."""
    return Names(classes=cell.class_names, groups=cell.group_names)


def flaw_of(
    trial_folder: TrialFolder,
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
        return _renamed(trial_folder, cell, []) if is_whole else described(trial_folder.history_file)
    records = parse_history(history) if parsed is None else parsed
    if result and is_done:
        pruned_at = max(len(history.splitlines()), trial_folder.asked_end() or 1)
        if not upgrade.has_every_epoch(records, result, cell, pruned_at):
            return described(trial_folder.history_file)
    if result is None and _has_lost_its_result(trial_folder, cell, records):
        return described(trial_folder.result_file)
    return _renamed(trial_folder, cell, records)


def flaw_notes(flaws: Iterable[str]) -> list[str]:
    """Sentences for these trials' flaws. Each damaged file is named, and each renaming is told once."""
    counts = Counter(flaws)
    notes = [f"{plural(n, 'trial')} {flaw}" for flaw, n in counts.items() if flaw.startswith(STALE)]
    if damaged := [flaw for flaw in counts if not flaw.startswith(STALE)]:
        notes.append(some(damaged, 10))
    return [f"{note}. Such a trial has no scores until a run has trained it again." for note in notes]


def unguessed_note(trials: int) -> str:
    """The note for trials that finished without the guesser's score by which `select` chooses."""
    return (
        f"{plural(trials, 'trial')} finished without this bias guesser's {GUESSED}, so it selects no "
        "epoch there, and tables show no score. Other rules still do. A run with this `select` trains "
        "such a trial again."
    )


def flawed_weights(folder: TrialFolder) -> str | None:
    """Say which of a trial's weights files is damaged, if one is.

    Reading every trial's weights would be slow, so only files newer than the result are read whole.
    """
    for path in filter(Path.is_file, (folder.weights, folder.stop_weights)):
        if not zipfile.is_zipfile(path):
            return described(path)
        if path.stat().st_mtime_ns > folder.result_file.stat().st_mtime_ns and not has_right_checksums(path):
            return described(path)
    return None


def changed_file(trial_folder: TrialFolder) -> str | None:
    """The name of a file that has changed since a plug-in read it. One that is gone does not count."""
    for path, digest in trial_folder.files_read().items():
        if (stamp := file_stamp(Path(path))) and _digest(Path(path), *stamp) != digest:
            return Path(path).name
    return None


@functools.cache  # Many trials read one file. Its stamp is an argument, so a change is a new call.
def _digest(path: Path, *stamp: int) -> str:
    return file_digest(path)


def described(path: Path) -> str:
    """Say that a file is damaged or missing. Its path starts within OUT, since a report may be passed on."""
    return f"{Path(*path.parts[-3:])} is {'damaged' if path.exists() else 'missing'}"


def _has_lost_its_result(folder: TrialFolder, cell: Cell, records: list[Epoch]) -> bool:
    has_ended = folder.weights.is_file() or (len(records) == cell.epochs and folder.was_trained_here())
    goes_on = folder.checkpoint.exists() or folder.error.exists() or folder.is_claimed()
    is_lost = folder.result_file.exists() or (has_ended and not goes_on)
    return is_lost and folder.result() is None  # The trial may have finished since it was first read.


def _renamed(trial_folder: TrialFolder, cell: Cell, records: list[Epoch]) -> str | None:
    """Say which classes or groups have other names now than when the trial was trained."""
    then = trial_folder.names()
    for kind, now in names_of(cell):
        if then and now and getattr(then, kind) != now:
            return f"{STALE} the {kind} were named {some(getattr(then, kind))}, and are now {some(now)}"
    if former := upgrade.former_group_names(records, cell):
        return f"{STALE} the groups were named {some(former)}, and are now {some(cell.group_names)}"
    return None


def flawed_trials(plan: Plan, folder: OutputFolder) -> dict[str, str]:
    """The flaw of each trial that has to be trained again, by its key."""
    return {
        trial.key: flaw
        for trial, trial_folder in _started(plan, folder)
        if (flaw := _flaw(trial, trial_folder))
    }


def _flaw(trial: Trial, trial_folder: TrialFolder) -> str | None:
    result = trial_folder.result()
    if flaw := flaw_of(trial_folder, trial.cell, result, trial_folder.history_bytes()):
        return flaw
    if name := changed_file(trial_folder):
        return f"{STALE} {name}, which a plug-in reads, has changed"
    if result is None or result.status != "done":
        return None
    damage = None if trial.cell.settings["keep"] == "none" else flawed_weights(trial_folder)
    return damage or (None if trial.cell.candidate else _lack_of_selected_epoch(trial, trial_folder, result))


def _lack_of_selected_epoch(trial: Trial, trial_folder: TrialFolder, result: TrialResult) -> str | None:
    """Say why a finished trial cannot give the epoch that `select` now chooses, if it cannot.

    `select` and `keep` are in no key, but the tables, predictions and weights must all be of one epoch.
    """
    then, now = trial_folder.settings(), trial.cell.settings
    if now["select"] == GUESSED and result.guesser != trial.guesser:
        return f"{STALE} `select` needs this bias guesser's {GUESSED}, which was not recorded"
    if then is None or all(then[name] == now[name] for name in ("select", "keep")):
        return None
    history = trial_folder.history()
    selected = selected_epoch(history, now["select"], result.stop_epoch)
    kept_then, kept_now = (_kept_epochs(each, history, result) for each in (then, now))
    predicted = {selected_epoch(history, then["select"], result.stop_epoch), len(history), *kept_then}
    if selected in predicted and (selected in kept_then or selected not in kept_now):
        return None
    return (
        f"{STALE} the epoch that `select` chooses was not kept (`ncray report --select` shows another rule's "
        "scores without training)"
    )


def _kept_epochs(settings: dict[str, Any], history: list[Epoch], result: TrialResult) -> set[int | None]:
    """The epochs whose weights a trial saves under these settings."""
    last, selected = len(history), selected_epoch(history, settings["select"], result.stop_epoch)
    kept: dict[str, set[int | None]] = {
        "selected": {selected},
        "last": {last},
        "stages": {result.stop_epoch or last, last},
    }
    return kept.get(settings["keep"], set())


def record_names(earlier: Plan, folder: OutputFolder) -> None:
    """Give trials that lack `names.json` the names in the saved plan, before a run overwrites that plan."""
    for trial, trial_folder in _started(earlier, folder):
        if trial_folder.names() is None and not flaw_of(
            trial_folder, trial.cell, trial_folder.result(), trial_folder.history_bytes()
        ):
            trial_folder.write_names(names_of(trial.cell))


def set_aside(flawed: Collection[str], plan: Plan, folder: OutputFolder) -> bool:
    """Move the flawed trials away, and bring back those that fit again. Returns whether any moved."""
    earlier = defaultdict(list)
    for path in sorted(folder.set_aside.glob("*-*")):
        earlier[path.name.rpartition("-")[0]].append(TrialFolder(path))
    for key in flawed:
        _move_aside(key, folder)
    has_moved = bool(flawed)
    for trial in {trial.key: trial for trial in plan.all_trials() if trial.key in earlier}.values():
        trial_folder = folder.trial(trial.key)
        if trial_folder.is_done():
            continue
        # A finished folder replaces an unfinished one. An unfinished folder returns only if there is none.
        useful = (old for old in earlier[trial.key] if old.is_done() or not trial_folder.path.exists())
        fitting = [old for old in useful if not _flaw(trial, old)]
        if best := max(fitting, key=TrialFolder.is_done, default=None):
            _move_aside(trial.key, folder)
            best.path.rename(trial_folder.path)
            has_moved = True
    return has_moved


def _move_aside(key: str, folder: OutputFolder) -> None:
    if (path := folder.trial(key).path).exists():
        folder.set_aside.mkdir(exist_ok=True)
        path.rename(folder.set_aside / f"{key}-{uuid.uuid4().hex[:8]}")


def remake_settings(plan: Plan, folder: OutputFolder) -> Iterator[str]:
    """Write `settings.json` again for each finished trial that has lost it, and yield a note for each."""
    for trial, trial_folder in _started(plan, folder):
        if trial_folder.settings() is None and trial_folder.is_done():
            yield f"{described(trial_folder.settings_file)}, and is written again from the plan."
            trial_folder.write_settings(trial.cell.settings | {"seed": trial.seed})


def shortfalls(plan: Plan, folder: OutputFolder) -> Iterator[str]:
    """Notes on trials whose scores are right, but which lack something that a fresh folder would have."""
    lost, other, unmeasured, interrupted = [], 0, 0, 0
    for trial, trial_folder in _started(plan, folder):
        then, now = trial_folder.settings(), trial.cell.settings
        if then is None or trial.cell.candidate:
            continue
        changed = {name for name in ("select", "keep") if then.get(name) != now[name]}
        if not trial_folder.is_done():
            if now["select"] == GUESSED and then.get("guesser") != now["guesser"]:
                changed.add("select")
            interrupted += bool(changed) and trial_folder.checkpoint.exists()
            continue
        other += "keep" in changed
        unmeasured += _lacks_measurements(trial_folder, then["metrics"], trial.cell)
        kept = {"none": [], "stages": [trial_folder.weights, trial_folder.stop_weights]}.get(
            now["keep"], [trial_folder.weights]
        )
        lost += [described(path) for path in kept if "keep" not in changed and not path.exists()]
    again = "To train one again, remove its folder."
    if lost:
        yield f"{some(lost, 3)}. The scores are whole, but such a trial's model cannot be loaded. {again}"
    if other:
        yield f"{plural(other, 'trial')} finished under another `keep`, and gains no weights. {again}"
    if unmeasured:
        yield (
            f"{plural(unmeasured, 'trial')} finished without all that `metrics` or a measure now asks. "
            "After this run, `ncray measure` on its folder adds that from the kept weights."
        )
    if interrupted:
        yield (
            f"{plural(interrupted, 'trial')} began under another `select` or `keep`. If the checkpoint lacks "
            "the weights that are now wanted, such a trial starts again."
        )


def _lacks_measurements(trial_folder: TrialFolder, trained_under: dict[str, Any], cell: Cell) -> bool:
    wanted = cell.settings["metrics"]
    parts = parts_of(wanted) - parts_of(trained_under)
    versions = {cell.measures[entry["name"]] for entry in wanted.get("measures", ())}
    if not (parts or versions):
        return False
    history = trial_folder.history_bytes()
    added = Measurements.read(trial_folder, history)
    recorded = (version for record in parse_history(history) for version in record.get("measures", ()))
    return bool(parts - {*added.asked} or versions - {*added.measures, *recorded})


def _started(plan: Plan, folder: OutputFolder) -> Iterator[tuple[Trial, TrialFolder]]:
    started, trials = folder.started_keys(), {trial.key: trial for trial in plan.all_trials()}
    return ((trial, folder.trial(key)) for key, trial in trials.items() if key in started)

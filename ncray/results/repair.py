"""Readying an output folder for a run: flawed trials make way, and small files are made again."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from ncray.core.text import plural, some
from ncray.results.flaws import STALE, changed_file, described, flaw_of, flawed_weights, names_of
from ncray.results.history import GUESSED, Epoch, selected_epoch
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.results.result import TrialResult
from ncray.results.trial_folder import TrialFolder


def flawed_trials(plan: Plan, folder: OutputFolder) -> dict[str, str]:
    """The flaw of each trial that has to be trained again, by its key."""
    return {trial.key: flaw for trial, own in _started(plan, folder) if (flaw := _flaw(trial, own))}


def _flaw(trial: Trial, own: TrialFolder) -> str | None:
    result = own.result()
    if flaw := flaw_of(own, trial.cell, result, own.history_bytes()):
        return flaw
    if name := changed_file(own):
        return f"{STALE} {name}, which a plug-in reads, has changed"
    if result is None or result.status != "done":
        return None
    damage = None if trial.cell.settings["keep"] == "none" else flawed_weights(own)
    return damage or (None if trial.cell.candidate else _lack_of_selected_epoch(trial, own, result))


def _lack_of_selected_epoch(trial: Trial, own: TrialFolder, result: TrialResult) -> str | None:
    """`select` and `keep` are in no key. But the tables, predictions and weights must be of one epoch."""
    then, now = own.settings(), trial.cell.settings
    if now["select"] == GUESSED and result.guesser != trial.guesser:
        return f"{STALE} `select` needs this bias guesser's {GUESSED}, which was not recorded"
    if then is None or all(then[name] == now[name] for name in ("select", "keep")):
        return None
    history = own.history()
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
    for trial, own in _started(earlier, folder):
        if own.names() is None and not flaw_of(own, trial.cell, own.result(), own.history_bytes()):
            own.write_names(names_of(trial.cell))


def set_aside(flawed: Collection[str], plan: Plan, folder: OutputFolder) -> bool:
    """Move the flawed trials away, and bring back those that fit again. Returns whether any moved."""
    earlier = defaultdict(list)
    for path in sorted(folder.set_aside.glob("*-*")):
        earlier[path.name.rpartition("-")[0]].append(TrialFolder(path))
    for key in flawed:
        _move_aside(key, folder)
    has_moved = bool(flawed)
    for trial in {trial.key: trial for trial in plan.all_trials() if trial.key in earlier}.values():
        own = folder.trial(trial.key)
        if own.is_done():
            continue
        # A finished one replaces a new start, and an unfinished one only fills a gap.
        useful = (each for each in earlier[trial.key] if each.is_done() or not own.path.exists())
        fitting = [each for each in useful if not _flaw(trial, each)]
        if best := max(fitting, key=TrialFolder.is_done, default=None):
            _move_aside(trial.key, folder)
            best.path.rename(own.path)
            has_moved = True
    return has_moved


def _move_aside(key: str, folder: OutputFolder) -> None:
    if (path := folder.trial(key).path).exists():
        folder.set_aside.mkdir(exist_ok=True)
        path.rename(folder.set_aside / f"{key}-{uuid.uuid4().hex[:8]}")


def remake_settings(plan: Plan, folder: OutputFolder) -> Iterator[str]:
    """Yields a note for each finished trial that has lost its `settings.json`."""
    for trial, own in _started(plan, folder):
        if own.settings() is None and own.is_done():
            yield f"{described(own.settings_file)}, and is written again from the plan."
            own.write_settings(trial.cell.settings | {"seed": trial.seed})


def shortfalls(plan: Plan, folder: OutputFolder) -> Iterator[str]:
    """Notes on trials whose scores are right, but which lack something that a fresh folder would have."""
    lost, other, interrupted = [], 0, 0
    for trial, own in _started(plan, folder):
        then, now = own.settings(), trial.cell.settings
        if then is None or trial.cell.candidate:
            continue
        changed = {name for name in ("select", "keep", "metrics") if then.get(name) != now[name]}
        if not own.is_done():
            if now["select"] == GUESSED and then.get("guesser") != now["guesser"]:
                changed.add("select")
            interrupted += bool(changed - {"metrics"}) and own.checkpoint.exists()
            continue
        other += bool(changed - {"select"})
        kept = {"none": [], "stages": [own.weights, own.stop_weights]}.get(now["keep"], [own.weights])
        lost += [described(path) for path in kept if "keep" not in changed and not path.exists()]
    again = "To train one again, remove its folder."
    if lost:
        yield f"{some(lost, 3)}. The scores are whole, but such a trial's model cannot be loaded. {again}"
    if other:
        yield (
            f"{plural(other, 'trial')} finished under another `keep` or `metrics`, and gains no weights and "
            f"no measurements. {again}"
        )
    if interrupted:
        yield (
            f"{plural(interrupted, 'trial')} began under another `select` or `keep`. If the checkpoint lacks "
            "the weights that are now wanted, such a trial starts again."
        )


def _started(plan: Plan, folder: OutputFolder) -> Iterator[tuple[Trial, TrialFolder]]:
    started, trials = folder.started_keys(), {trial.key: trial for trial in plan.all_trials()}
    return ((trial, folder.trial(key)) for key, trial in trials.items() if key in started)

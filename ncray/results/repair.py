"""Readying an output folder for a run: flawed trials make way, and small files are made again."""

import hashlib
import uuid
from collections.abc import Collection, Iterator

from ncray.core.text import plural, some
from ncray.results.flaws import described, flaw_of, flawed_weights, names_of, unguessed_note
from ncray.results.history import GUESSED, selected_epoch
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.results.trial_folder import Names, TrialFolder


def flawed_trials(plan: Plan, folder: OutputFolder) -> dict[str, str]:
    """The flaw of each trial that has to be trained again, by its key."""
    flaws = {}
    for trial, own in _started(plan, folder):
        result = own.result()
        flaw = flaw_of(own, trial.cell, result, own.history_bytes())
        if not flaw and result and result.status == "done" and trial.cell.settings["keep"] != "none":
            flaw = flawed_weights(own)
        if flaw:
            flaws[trial.key] = flaw
    return flaws


def record_names(earlier: Plan, folder: OutputFolder) -> None:
    """The first releases kept the names only in the plan, which the next run overwrites."""
    for trial, own in _started(earlier, folder):
        if own.names() is None and not flaw_of(own, trial.cell, own.result(), own.history_bytes()):
            own.write_names(names_of(trial.cell))


def set_aside(flawed: Collection[str], plan: Plan, folder: OutputFolder) -> bool:
    """Move the flawed trials away. A stale one comes back when its names do. Returns whether any moved."""
    trials, has_moved = {trial.key: trial for trial in plan.all_trials()}, bool(flawed)
    for key in flawed:
        own = folder.trial(key)
        names = own.names()
        place = folder.set_aside / _stale_name(key, names)
        if names == names_of(trials[key].cell) or place.exists():
            place = folder.set_aside / f"{key}-{uuid.uuid4().hex[:8]}"
        folder.set_aside.mkdir(exist_ok=True)
        own.path.rename(place)
    for key, trial in trials.items() if folder.set_aside.is_dir() else ():
        earlier, own = folder.set_aside / _stale_name(key, names_of(trial.cell)), folder.trial(key)
        if earlier.is_dir() and not own.path.exists():
            earlier.rename(own.path)
            has_moved = True
    return has_moved


def _stale_name(key: str, names: Names | None) -> str:
    written = names.model_dump_json() if names else ""
    return f"{key}-{hashlib.sha256(written.encode()).hexdigest()[:8]}"


def remake_settings(plan: Plan, folder: OutputFolder) -> Iterator[str]:
    """Yields a note for each finished trial that has lost its `settings.json`."""
    for trial, own in _started(plan, folder):
        if own.settings() is None and own.is_done():
            yield f"{described(own.settings_file)}, and is written again from the plan."
            own.write_settings(trial.cell.settings | {"seed": trial.seed})


def shortfalls(plan: Plan, folder: OutputFolder) -> Iterator[str]:
    """Notes on trials whose scores are right, but which lack something that a fresh folder would have."""
    lost, other, interrupted, unguessed = [], 0, 0, 0
    for trial, own in _started(plan, folder):
        then, now, result = own.settings(), trial.cell.settings, own.result()
        if then is None or trial.cell.candidate:
            continue
        changed = {name for name in ("select", "keep", "metrics") if then.get(name) != now[name]}
        if result is None or result.status != "done":
            if now["select"] == GUESSED and then.get("guesser") != now["guesser"]:
                changed.add("select")
            interrupted += bool(changed - {"metrics"}) and own.checkpoint.exists()
            continue
        if now["select"] == GUESSED and result.guesser != trial.guesser:
            unguessed += 1
            continue
        if changed == {"select"}:
            history = own.history()
            epochs = {selected_epoch(history, each["select"], result.stop_epoch) for each in (then, now)}
            changed = changed if len(epochs) > 1 else set()
        other += bool(changed)
        kept = {"none": [], "stages": [own.weights, own.stop_weights]}.get(now["keep"], [own.weights])
        lost += [described(path) for path in kept if "keep" not in changed and not path.exists()]
    again = "To train one again, remove its folder."
    if lost:
        yield f"{some(lost, 3)}. The scores are whole, but such a trial's model cannot be loaded. {again}"
    if unguessed:
        yield unguessed_note(unguessed)
    if other:
        yield (
            f"{plural(other, 'trial')} finished under another `select`, `keep` or `metrics`. Scores follow "
            "the new rule, but the weights, the predictions, the probe and any skipped NC are of the old "
            f"epochs. {again}"
        )
    if interrupted:
        yield (
            f"{plural(interrupted, 'trial')} began under another `select` or `keep`. If the checkpoint lacks "
            "the weights that are now wanted, such a trial starts again."
        )


def _started(plan: Plan, folder: OutputFolder) -> Iterator[tuple[Trial, TrialFolder]]:
    started, trials = folder.started_keys(), {trial.key: trial for trial in plan.all_trials()}
    return ((trial, folder.trial(key)) for key, trial in trials.items() if key in started)

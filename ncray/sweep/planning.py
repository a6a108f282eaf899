"""Giving cells their keys, which needs the data, and comparing the plan with what a folder holds."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from ncray._versions import git_commit, versions
from ncray.data import DATASETS
from ncray.store.locations import Locations
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial
from ncray.sweep import keys


def make_plan(
    name: str, cells: list[Cell], notes: list[str], folder: OutputFolder, locations: Locations, fetch: bool
) -> Plan:
    """Without `fetch`, missing data becomes a note and its trials get no key."""
    fingerprints: dict[str, str | None] = {}
    notes = list(notes)
    for cell in cells:
        if cell.dataset not in fingerprints:
            dataset = DATASETS.build(cell.settings["dataset"], locations)
            missing = None if fetch else dataset.missing()
            fingerprints[cell.dataset] = None if missing else dataset.prepare()
            if missing:
                notes.append(f"Missing data for {cell.dataset}: {missing}.")
        if fingerprint := fingerprints[cell.dataset]:
            cell.trials = {seed: keys.trial_key(cell.identity, seed, fingerprint) for seed in cell.trials}
    earlier = folder.saved_plan()
    return Plan(
        id=earlier.id if earlier else uuid.uuid4().hex,
        name=name,
        cells=cells,
        notes=notes,
        fingerprints={dataset: value for dataset, value in fingerprints.items() if value},
        versions=versions(),
        git_commit=git_commit(Path()),
    )


@dataclass(frozen=True)
class Work:
    todo: list[Trial]
    done: int
    stale: int
    """Trials to do that had finished under an earlier revision of a part, or on other data."""


def remaining_work(plan: Plan, folder: OutputFolder) -> Work:
    finished = {key for key in folder.started_keys() if folder.trial(key).is_done()}
    trials = [trial for trial in plan.trials() if not trial.cell.skipped]
    todo = [trial for trial in trials if trial.key not in finished]
    finished_settings = set(map(keys.settings_part, finished))
    stale = sum(keys.settings_part(trial.key) in finished_settings for trial in todo)
    return Work(todo, len(trials) - len(todo), stale)

"""Making the plan, and comparing it with what a folder holds."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from ncray._versions import versions
from ncray.store.locations import Locations
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Trial
from ncray.sweep import keys
from ncray.sweep.cells import make_cells
from ncray.sweep.points import Point
from ncray.sweep.survey import Survey


def make_plan(
    name: str, points: Sequence[Point], folder: OutputFolder, locations: Locations, prepare: bool
) -> Plan:
    """With `prepare`, this downloads and decodes whatever the trials will need."""
    earlier, survey = folder.saved_plan(), Survey(locations, prepare)
    return Plan(
        id=earlier.id if earlier else uuid.uuid4().hex,
        name=name,
        cells=make_cells(points, survey),
        notes=list(dict.fromkeys(survey.notes)),
        versions=versions(),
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

"""Making the plan, and comparing it with what a folder holds."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ncray.core.versions import versions
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Trial
from ncray.sweep import display_names, keys
from ncray.sweep.cells import make_cells
from ncray.sweep.inputs import InputCache
from ncray.sweep.points import GridPoint
from ncray.sweep.searches import Searches
from ncray.sweep.sweep_file import Sweep


def make_plan(
    sweep: Sweep,
    points: Sequence[GridPoint],
    folder: OutputFolder,
    inputs: InputCache,
    conclude: bool = False,
) -> Plan:
    """A search that has ended gets its winner. With `conclude`, it does so even if candidates crashed."""
    earlier, searches = folder.saved_plan(), Searches(inputs, folder, conclude)
    cells = make_cells(points, inputs, searches, folder)
    inputs.notes += display_names.check(sweep, points, cells, inputs, folder)
    return Plan(
        id=earlier.id if earlier else uuid.uuid4().hex,
        name=sweep.name,
        names=sweep.names,
        cells=cells,
        searches=searches.planned,
        notes=list(dict.fromkeys(inputs.notes)),
        versions=versions(),
    )


@dataclass(frozen=True)
class Work:
    todo: list[Trial]  # This includes trials that wait for a search's winner.
    done: int
    stale: int  # This many of `todo` had finished before, with other code or other data.
    candidates: list[Trial]  # These search candidates are still to run.


def remaining_work(plan: Plan, folder: OutputFolder, flawed: Collection[str] = ()) -> Work:
    results = {key: folder.trial(key).result() for key in folder.started_keys() - set(flawed)}
    finished = {key for key, result in results.items() if result and result.status == "done"}
    diverged = {key for key, result in results.items() if result and result.diverged}
    trials = [trial for trial in plan.trials() if not trial.cell.skipped]
    todo = [trial for trial in trials if trial.key not in finished]
    finished_settings = set(map(keys.settings_part, finished))
    stale = sum(keys.settings_part(trial.key) in finished_settings for trial in todo)
    open_searches = (search for search in plan.searches if not search.ended)
    candidates = [
        trial
        for search in open_searches
        for trial in search.trials()
        if not (trial.key in finished or trial.key in diverged or trial.cell.skipped)
    ]
    return Work(todo, len(trials) - len(todo), stale, candidates)

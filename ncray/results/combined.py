"""Reading several output folders as one sweep."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.results import pooling, privacy
from ncray.results.flaws import names_of
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Cell, Plan, Search
from ncray.results.samples import read_samples
from ncray.results.trial_folder import TrialFolder


class CombinedFolder(OutputFolder):
    """Each trial is read from the folder that has it. The plan exists only in memory."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        if not paths:
            raise InputError("the list of output folders is empty")
        self.folders = list({folder.path: folder for folder in map(OutputFolder, paths)}.values())
        super().__init__(self.folders[0].path)
        self._homes: dict[str, OutputFolder] = {}
        self._combined = self._combine([folder.plan() for folder in self.folders])

    def saved_plan(self) -> Plan:
        return self._combined

    def home(self, key: str) -> OutputFolder:
        return self._homes[key]

    def trial(self, key: str) -> TrialFolder:
        return self.home(key).trial(key)

    def samples(self, cell: Cell) -> Path:
        return _first_existing([folder.samples(cell) for folder in self.folders])

    def outside_samples(self, name: str) -> Path:
        return _first_existing([folder.outside_samples(name) for folder in self.folders])

    def outside_names(self) -> list[str]:
        return sorted({name for folder in self.folders for name in folder.outside_names()})

    def _combine(self, plans: Sequence[Plan]) -> Plan:
        labels, holders = _labels(self.folders), defaultdict(list)
        for folder, plan in zip(self.folders, plans, strict=True):
            for trial in plan.all_trials():
                holders[trial.key].append((folder, trial.cell))
        for key, own in holders.items():
            # Copies may differ in how far they have got, and in the names that they were trained under.
            alike = [folder for folder, cell in own if names_of(cell) == names_of(own[0][1])]
            done = (folder for folder in alike if len(alike) > 1 and folder.trial(key).is_done())
            self._homes[key] = next(done, alike[0])
        parts = [(label, cell) for label, plan in zip(labels, plans, strict=True) for cell in plan.cells]
        pooled = pooling.told_apart(pooling.pooled(parts))
        point = plans[0].cells[0].operating_point
        plan = Plan(
            id=hashlib.sha256("".join(plan.id for plan in plans).encode()).hexdigest()[:32],
            name=" + ".join(dict.fromkeys(plan.name for plan in plans)),
            cells=[cell.model_copy(update={"operating_point": point}) for _, cell in pooled],
            searches=_searches(labels, plans),
            notes=list(dict.fromkeys(note for plan in plans for note in plan.notes)),
            names={old: new for plan in reversed(plans) for old, new in plan.names.items()},
            versions=plans[0].versions,
            git_commit=", ".join(dict.fromkeys(filter(None, (plan.git_commit for plan in plans)))) or None,
        )
        shown = privacy.without_paths(plan).cells if privacy.is_private(plan) else plan.cells
        plan.differences += pooling.differences(list(zip((label for label, _ in pooled), shown, strict=True)))
        plan.differences += [*pooling.overruled(parts), *self._clashing_outside_sets(labels)]
        if shared := sum(len(holders[trial.key]) > 1 for trial in plan.trials()):
            plan.notes.append(f"{plural(shared, 'trial')} stood in several folders, and each counts once.")
        return plan

    def _clashing_outside_sets(self, labels: Sequence[str]) -> Iterator[str]:
        for name in self.outside_names():
            found = (read_samples(folder.outside_samples(name)).get(name) for folder in self.folders)
            prints = {label: own.fingerprint for label, own in zip(labels, found, strict=True) if own}
            if len(set(prints.values())) > 1:
                yield (
                    f"The folders differ in the images of the outside set {name}. Only scores on that of "
                    f"{next(iter(prints))} are shown, and other trials count as having no predictions there."
                )


def _first_existing(paths: Sequence[Path]) -> Path:
    return next(filter(Path.exists, paths), paths[0])


def _labels(folders: Sequence[OutputFolder]) -> list[str]:
    names = [folder.path.name for folder in folders]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def _searches(labels: Sequence[str], plans: Sequence[Plan]) -> list[Search]:
    """Each distinct search once. Its candidates name its folder, which shows where two searches are alike."""
    found: dict[tuple[str, ...], Search] = {}
    for label, plan in zip(labels, plans, strict=True):
        for search in plan.searches:
            candidates = [pooling.with_origin(cell, pooling.FOLDER, label) for cell in search.candidates]
            keys = tuple(trial.key for trial in search.trials())
            found.setdefault(keys, search.model_copy(update={"candidates": candidates}))
    return list(found.values())

"""Reading several output folders as one sweep."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path

from ncray.analysis import comparability, pooling
from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.store import privacy
from ncray.store.integrity import names_of
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Search, Trial
from ncray.store.predictions import Samples, read_samples
from ncray.store.trial_folder import TrialFolder


class CombinedFolder(OutputFolder):
    """Several output folders, read as one.

    Each trial is read from its home, the folder that has it. The combined plan exists only in memory.
    """

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        if not paths:
            raise InputError("the list of output folders is empty")
        self.folders = list({folder.path: folder for folder in map(OutputFolder, paths)}.values())
        super().__init__(self.folders[0].path)
        self._homes: dict[str, OutputFolder] = {}
        self._at_home: dict[str, Trial] = {}
        self._outside_names = sorted({name for folder in self.folders for name in folder.outside_names()})
        self._read_samples = cache(read_samples)
        self._combined = self._combine([folder.plan() for folder in self.folders])

    def saved_plan(self) -> Plan:
        return self._combined

    def home(self, key: str) -> OutputFolder:
        return self._homes[key]

    def trial(self, key: str) -> TrialFolder:
        return self.home(key).trial(key)

    def at_home(self, key: str) -> Trial:
        """The trial as its home folder planned it."""
        return self._at_home[key]

    def outside_names(self) -> list[str]:
        return self._outside_names

    def _combine(self, plans: Sequence[Plan]) -> Plan:
        labels, holders = _labels(self.folders), defaultdict(list)
        for folder, plan in zip(self.folders, plans, strict=True):
            for trial in plan.all_trials():
                holders[trial.key].append((folder, trial))
        for key, copies in holders.items():
            # Copies may differ in how far they have got, and in the names that they were trained under.
            alike = [copy for copy in copies if names_of(copy[1].cell) == names_of(copies[0][1].cell)]
            done = (copy for copy in alike if len(alike) > 1 and copy[0].trial(key).is_done())
            self._homes[key], self._at_home[key] = next(done, alike[0])
        parts = [(label, cell) for label, plan in zip(labels, plans, strict=True) for cell in plan.cells]
        homes = {key: labels[self.folders.index(home)] for key, home in self._homes.items()}
        pooled = pooling.told_apart(pooling.pooled(parts, homes, lambda *keys: any(self._clashes(*keys))))
        point = plans[0].cells[0].operating_point
        plan = Plan(
            id=hashlib.sha256("".join(plan.id for plan in plans).encode()).hexdigest()[:32],
            name=" + ".join(dict.fromkeys(plan.name for plan in plans)),
            cells=[cell.model_copy(update={"operating_point": point}) for _, cell in pooled],
            searches=_searches(labels, plans),
            notes=list(dict.fromkeys(note for plan in plans for note in plan.notes)),
            names={old: new for plan in reversed(plans) for old, new in plan.names.items()},
            order=next((plan.order for plan in plans if plan.order), []),
            versions=plans[0].versions,
            git_commit=", ".join(dict.fromkeys(filter(None, (plan.git_commit for plan in plans)))) or None,
        )
        plan.use_measures({name: known for each in reversed(plans) for name, known in each.measures.items()})
        plan.differences += _other_measures(labels, plans, plan)
        shown = privacy.without_paths(plan).cells if privacy.is_private(plan) else plan.cells
        plan.differences += pooling.differences(list(zip((label for label, _ in pooled), shown, strict=True)))
        plan.differences += [*pooling.overruled(parts), *self._scoring_differences(plan.cells)]
        if shared := sum(len(holders[trial.key]) > 1 for trial in plan.trials()):
            plan.notes.append(f"{plural(shared, 'trial')} stood in several folders, and each counts once.")
        return plan

    def _clashes(self, key: str, other: str) -> Iterator[str]:
        """Yield the images, patients or groups that differ in the scoring of two trials of the same data."""
        for split in ("test", *self._outside_names):
            one, another = (self._samples_of(each, split) for each in (key, other))
            where = "" if split == "test" else f" of the outside set {split}"
            for difference in sorted(comparability.differences(one, another, is_outside=split != "test")):
                kinds = {comparability.IMAGES: "images", comparability.PATIENTS: "patients"}
                yield f"the {kinds.get(difference, f'groups of {difference}')}{where}"

    def _samples_of(self, key: str, split: str) -> Samples | None:
        home = self.home(key)
        path = home.samples(self.at_home(key).cell) if split == "test" else home.outside_samples(split)
        return self._read_samples(path).get(split)

    def _scoring_differences(self, cells: Sequence[Cell]) -> Iterator[str]:
        examples: dict[object, dict[Path, str]] = defaultdict(dict)
        for cell in cells:
            for key in cell.trials.values():
                source = self.home(key).samples(self.at_home(key).cell)
                examples[cell.dataset, cell.fingerprint][source] = key
        pairs = (pair for by_source in examples.values() for pair in combinations(by_source.values(), 2))
        apart = (pair for pair in pairs if self.home(pair[0]) is not self.home(pair[1]))
        if clashes := dict.fromkeys(clash for pair in apart for clash in self._clashes(*pair)):
            yield (
                f"The folders differ in {', '.join(clashes)}. Each trial is scored on its own folder's, and "
                "such scores are never pooled or compared."
            )


def _labels(folders: Sequence[OutputFolder]) -> list[str]:
    names = [folder.path.name for folder in folders]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def _other_measures(labels: Sequence[str], plans: Sequence[Plan], combined: Plan) -> Iterator[str]:
    for label, plan in zip(labels, plans, strict=True):
        for name, known in plan.measures.items():
            if known.version != combined.measures[name].version:
                yield (
                    f"The measure {name} has other code or options in {label}, whose values are left out. "
                    "`ncray measure` can give every folder the same version."
                )


def _searches(labels: Sequence[str], plans: Sequence[Plan]) -> list[Search]:
    """Each distinct search once. Its candidates carry their folder's label, to tell like searches apart."""
    by_keys: dict[tuple[str, ...], Search] = {}
    for label, plan in zip(labels, plans, strict=True):
        for search in plan.searches:
            candidates = [pooling.with_origin(cell, pooling.FOLDER, label) for cell in search.candidates]
            keys = tuple(trial.key for trial in search.trials())
            by_keys.setdefault(keys, search.model_copy(update={"candidates": candidates}))
    return list(by_keys.values())

"""What Ray is asked to run."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ncray._errors import EngineError
from ncray.engine.capacity import Needs, Pool, group_by_needs
from ncray.store.locations import Locations, cache_folder
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan, Rule, Trial
from ncray.store.trial_folder import TrialFolder


class Job(BaseModel):
    """One trial. Paths are absolute, since Ray's workers start in another folder."""

    key: str
    settings: dict[str, Any]
    seed: int
    fingerprint: str | None
    out: Path
    beacon: Path
    """A file in OUT that is new with each run, so that a copy of OUT cannot pass for it."""
    plugins: list[str]
    locations: Locations
    needs: Needs
    candidate: bool
    judged_by: str | None
    """The one metric that Tune is told. It keeps statistics of each until the sweep ends."""

    @property
    def folder(self) -> TrialFolder:
        return OutputFolder(self.out).trial(self.key)

    def is_asked_to_stop(self) -> bool:
        return OutputFolder(self.out).is_asked_to_stop()

    def locations_on_this_node(self) -> Locations:
        return (
            self.locations if self.locations.cache.is_dir() else replace(self.locations, cache=cache_folder())
        )

    def require_shared_storage(self) -> None:
        """Without it, a node would train into a folder of its own that nobody ever reads."""
        if not self.beacon.exists():
            raise EngineError(
                f"the output folder {self.out} cannot be seen. With several nodes, it must be on a mount "
                "that they all have, under the same path."
            )


class Contest(BaseModel):
    """The candidates of one search, whether or not they have ended."""

    rule: Rule
    keys: list[str]
    epochs: int


class Order(BaseModel):
    """All that the Ray driver is told."""

    pool: Pool
    groups: list[list[Job]]
    """Within one group all jobs have the same needs."""
    contests: list[Contest]
    beacon: Path

    @property
    def storage(self) -> Path:
        """For Ray's own files, none of which outlives the run."""
        return self.beacon.parent


def make_order(
    plan: Plan, trials: Sequence[Trial], pool: Pool, folder: OutputFolder, locations: Locations
) -> Order:
    beacon = folder.path / ".ray" / uuid.uuid4().hex
    judged_by = {trial.key: search.rule.metric for search in plan.searches for trial in search.trials()}

    def job(trial: Trial, needs: Needs) -> Job:
        key, seed, cell = trial
        return Job(
            key=key,
            settings=cell.settings,
            seed=seed,
            fingerprint=cell.fingerprint,
            out=folder.path,
            beacon=beacon,
            plugins=cell.plugins,
            locations=locations,
            needs=needs,
            candidate=cell.candidate,
            judged_by=judged_by.get(key),
        )

    groups = [[job(trial, needs) for trial in group] for needs, group in group_by_needs(trials, pool).items()]
    contests = [
        Contest(
            rule=search.rule,
            keys=[trial.key for trial in search.trials()],
            epochs=max(cell.epochs for cell in search.candidates),
        )
        for search in plan.searches
        if search.rule.scheduler != "none" and not search.ended
    ]
    return Order(pool=pool, groups=groups, contests=contests, beacon=beacon)

"""What Ray is asked to run."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ncray.core.errors import RunnerError
from ncray.core.locations import Locations, cache_folder
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, Rule, Trial
from ncray.results.trial_folder import TrialFolder
from ncray.runner.resources import ClusterResources, TrialResources, group_by_needs


class TrialSpec(BaseModel):
    """One trial. Paths are absolute, since Ray's workers start in another folder."""

    key: str
    settings: dict[str, Any]
    seed: int
    fingerprint: str | None
    out: Path
    storage_marker: Path
    """A file in OUT that is new with each run, so that a copy of OUT cannot pass for it."""
    plugins: list[str]
    locations: Locations
    needs: TrialResources
    candidate: bool
    metric: str | None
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
        if not self.storage_marker.exists():
            raise RunnerError(
                f"the output folder {self.out} cannot be seen. With several nodes, it must be on a mount "
                "that they all have, under the same path."
            )


class SchedulerSpec(BaseModel):
    """The candidates of one search, whether or not they have ended."""

    rule: Rule
    keys: list[str]
    epochs: int


class ExperimentSpec(BaseModel):
    """All that the Ray driver is told."""

    pool: ClusterResources
    groups: list[list[TrialSpec]]
    """Within one group all jobs have the same needs."""
    schedulers: list[SchedulerSpec]
    storage_marker: Path

    @property
    def storage(self) -> Path:
        """For Ray's own files, none of which outlives the run."""
        return self.storage_marker.parent


def make_experiment(
    plan: Plan, trials: Sequence[Trial], pool: ClusterResources, folder: OutputFolder, locations: Locations
) -> ExperimentSpec:
    storage_marker = folder.path / ".ray" / uuid.uuid4().hex
    metric = {trial.key: search.rule.metric for search in plan.searches for trial in search.trials()}

    def job(trial: Trial, needs: TrialResources) -> TrialSpec:
        key, seed, cell = trial
        return TrialSpec(
            key=key,
            settings=cell.settings,
            seed=seed,
            fingerprint=cell.fingerprint,
            out=folder.path,
            storage_marker=storage_marker,
            plugins=cell.plugins,
            locations=locations,
            needs=needs,
            candidate=cell.candidate,
            metric=metric.get(key),
        )

    groups = [[job(trial, needs) for trial in group] for needs, group in group_by_needs(trials, pool).items()]
    schedulers = [
        SchedulerSpec(
            rule=search.rule,
            keys=[trial.key for trial in search.trials()],
            epochs=max(cell.epochs for cell in search.candidates),
        )
        for search in plan.searches
        if search.rule.scheduler != "none" and not search.ended
    ]
    return ExperimentSpec(pool=pool, groups=groups, schedulers=schedulers, storage_marker=storage_marker)

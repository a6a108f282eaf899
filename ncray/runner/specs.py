"""What a runner is asked to run. These models travel to Ray's processes as JSON."""

import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ncray.core.errors import RunnerError
from ncray.core.locations import Locations, cache_folder
from ncray.runner.placement.resources import ClusterResources, TrialResources
from ncray.store.history import Epoch
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Rule, Trial
from ncray.store.trial_folder import TrialFolder


class TrialSpec(BaseModel):
    """A trial of the plan, with where and how to run it.

    Its paths are absolute, because Ray's workers start in another folder.
    """

    trial: Trial
    out: Path
    storage_marker: Path  # This file is new in every run. Only nodes on the shared storage can see it.
    locations: Locations
    resources: TrialResources
    metric: str | None  # The metric by which a search compares its candidates.
    fallback: str | None = None  # How a speed-up has failed in this run, if one has.
    inputs_on_host: bool = False  # True once this kind of trial has run out of memory on a whole GPU.

    @property
    def key(self) -> str:
        return self.trial.key

    @property
    def cell(self) -> Cell:
        return self.trial.cell

    @property
    def folder(self) -> TrialFolder:
        return OutputFolder(self.out).trial(self.key)

    @property
    def label(self) -> str:
        return f"{self.cell.method} with {self.cell.model} on {self.cell.dataset}"

    def is_asked_to_stop(self) -> bool:
        return OutputFolder(self.out).is_asked_to_stop()

    def locations_on_this_node(self) -> Locations:
        """Return the trial's locations, with this node's cache folder if it lacks the driver's."""
        cache = self.locations.cache
        return replace(self.locations, cache=cache if cache.is_dir() else cache_folder())

    def require_shared_storage(self) -> None:
        """Raise unless this node shares OUT and its locks. It might otherwise train into a local folder."""
        if not self.storage_marker.exists():
            raise RunnerError(
                f"the output folder {self.out} cannot be seen. Put it on storage that every node mounts "
                "under the same path."
            )
        if not OutputFolder(self.out).is_running():
            raise RunnerError(
                f"the run's lock on {self.out} cannot be seen, so two workers could write to one trial. "
                "File locks must hold across nodes: mount Lustre with `flock`, set BeeGFS's "
                "`tuneUseGlobalFileLocks = true`, and mount NFS without `nolock` or `local_lock`."
            )


def scheduler_result(record: Epoch, metric: str | None) -> dict[str, Any]:
    """Return what Tune is told of an epoch.

    Tune gets only the search's metric, because it keeps all results in memory.
    """
    value = {name: value for name, value in record["metrics"].items() if name == metric}
    return value | {"epoch": record["epoch"], "last_phase": record["last_phase"]}


class SchedulerSpec(BaseModel):
    """One search that prunes. `keys` lists all of its candidates, including those that have ended."""

    rule: Rule
    keys: list[str]
    epochs: int


class ExperimentSpec(BaseModel):
    """Everything that a runner is told."""

    cluster: ClusterResources
    specs: list[TrialSpec]
    schedulers: list[SchedulerSpec]
    storage_marker: Path

    @property
    def groups(self) -> list[list[TrialSpec]]:
        """The trials, grouped by their resources and by whether they use plug-ins."""
        groups = defaultdict(list)
        for spec in self.specs:
            groups[spec.resources, bool(spec.cell.all_plugins)].append(spec)
        return list(groups.values())

    @property
    def uses_gpus(self) -> bool:
        return any(spec.resources.gpus_per_worker for spec in self.specs)

    @property
    def storage(self) -> Path:
        """The folder for Ray's files and the setbacks. It is deleted after the run."""
        return self.storage_marker.parent

    @contextmanager
    def fresh_storage(self) -> Iterator[None]:
        """Provide an empty `storage`, with this run's marker, for the duration of the block."""
        shutil.rmtree(self.storage, ignore_errors=True)  # A killed run leaves its files behind.
        self.storage.mkdir(exist_ok=True)
        try:
            self.storage_marker.touch()
            yield
        finally:
            shutil.rmtree(self.storage, ignore_errors=True)


def make_experiment(
    plan: Plan,
    groups: Mapping[TrialResources, Sequence[Trial]],
    cluster: ClusterResources,
    folder: OutputFolder,
    locations: Locations,
) -> ExperimentSpec:
    """Build what a runner needs to run the trials in `groups`. Trials with plug-ins come last."""
    # The run deletes this folder. If OUT is the home folder, `.ray` would be the one with Ray's token.
    marker = folder.path / ".ncray-ray" / uuid.uuid4().hex
    metrics = {trial.key: search.rule.metric for search in plan.searches for trial in search.trials()}

    def spec(trial: Trial, resources: TrialResources) -> TrialSpec:
        return TrialSpec(
            trial=trial,
            out=folder.path,
            storage_marker=marker,
            locations=locations,
            resources=resources,
            metric=metrics.get(trial.key),
        )

    specs = [spec(trial, resources) for resources, trials in groups.items() for trial in trials]
    # In one process, a plug-in can affect whatever follows it.
    specs.sort(key=lambda spec: bool(spec.cell.all_plugins))
    schedulers = [
        SchedulerSpec(
            rule=search.rule,
            keys=[trial.key for trial in search.trials()],
            epochs=max(cell.epochs for cell in search.candidates),
        )
        for search in plan.searches
        if search.is_pruning
    ]
    return ExperimentSpec(cluster=cluster, specs=specs, schedulers=schedulers, storage_marker=marker)

"""What Ray is asked to run, and whether the machine can hold it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from ncray._errors import InputError
from ncray.store.locations import Locations
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.store.trial_folder import TrialFolder


class Machine(NamedTuple):
    cpus: int
    gpus: int

    @classmethod
    def here(cls) -> Self:
        """Within the process's affinity, its container's limits and `CUDA_VISIBLE_DEVICES`."""
        import joblib  # Ray's processes load this module too, and most of them need neither
        import torch

        return cls(joblib.cpu_count(), torch.cuda.device_count())

    def __str__(self) -> str:
        return f"{_counted(self.cpus, 'CPU')} and {_counted(self.gpus, 'GPU')}"


class Needs(NamedTuple):
    """One trial's resources."""

    workers: int
    cpus_per_worker: float
    gpus_per_worker: float
    ray_train: bool

    @classmethod
    def of(cls, resources: dict[str, Any], machine: Machine) -> Self:
        workers, gpus = resources["workers"], resources["gpus_per_worker"]
        if gpus == "auto":
            gpus = 1 if machine.gpus >= workers else 0
        return cls(
            workers, resources["cpus_per_worker"], gpus, workers > 1 or resources["executor"] == "train"
        )

    def trials_at_once(self, machine: Machine) -> int:
        workers = int(machine.cpus / self.cpus_per_worker)
        if self.gpus_per_worker:
            workers = min(workers, machine.gpus * int(1 / self.gpus_per_worker))
        return workers // self.workers

    def __str__(self) -> str:
        each = f"{_counted(self.cpus_per_worker, 'CPU')} and {_counted(self.gpus_per_worker, 'GPU')}"
        return f"{_counted(self.workers, 'worker')} with {each}{' each' if self.workers > 1 else ''}"


class Job(BaseModel):
    """One trial. Paths are absolute, since Ray's workers start in another folder."""

    key: str
    settings: dict[str, Any]
    seed: int
    fingerprint: str | None
    out: Path
    plugins: list[str]
    locations: Locations
    needs: Needs

    @property
    def folder(self) -> TrialFolder:
        return OutputFolder(self.out).trial(self.key)


def idle_gpus(trial: Trial, machine: Machine) -> bool:
    """Whether `auto` leaves this trial without a GPU."""
    resources = trial.cell.settings["resources"]
    return resources["gpus_per_worker"] == "auto" and not Needs.of(resources, machine).gpus_per_worker


def group_by_needs(trials: Sequence[Trial], machine: Machine) -> dict[Needs, list[Trial]]:
    """Refuses a trial that can never start, for which Ray would wait for ever."""
    groups = defaultdict(list)
    for trial in trials:
        needs = Needs.of(trial.cell.settings["resources"], machine)
        if needs.trials_at_once(machine) == 0:
            raise InputError(
                f"{trial} needs {needs}, and this machine has {machine}. "
                "Lower resources.workers, resources.cpus_per_worker or resources.gpus_per_worker."
            )
        groups[needs].append(trial)
    return groups


class Order(BaseModel):
    """All that the Ray driver is told."""

    machine: Machine
    groups: list[list[Job]]
    """Within one group all jobs have the same needs."""
    storage: str


def make_order(
    trials: Sequence[Trial], machine: Machine, folder: OutputFolder, locations: Locations
) -> Order:
    def job(trial: Trial, needs: Needs) -> Job:
        key, seed, cell = trial
        return Job(
            key=key,
            settings=cell.settings,
            seed=seed,
            fingerprint=cell.fingerprint,
            out=folder.path,
            plugins=cell.plugins,
            locations=locations,
            needs=needs,
        )

    groups = [
        [job(trial, needs) for trial in group] for needs, group in group_by_needs(trials, machine).items()
    ]
    return Order(machine=machine, groups=groups, storage=str(folder.path / ".ray"))


def _counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"

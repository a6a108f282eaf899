"""What a trial needs, and how many of them the machines can hold."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ncray.core.errors import InputError
from ncray.results.plan import Trial


class Node(NamedTuple):
    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{_counted(self.cpus, 'CPU')} and {_counted(self.gpus, 'GPU')}"


class ClusterResources(NamedTuple):
    """This machine, or a cluster's nodes with those that its autoscaler may add."""

    nodes: list[Node]
    address: str | None = None

    @classmethod
    def here(cls) -> Self:
        """Within the process's affinity, its container's limits and `CUDA_VISIBLE_DEVICES`."""
        import joblib  # Ray's processes load this module too, and most of them need neither
        import torch

        return cls([Node(joblib.cpu_count(), torch.cuda.device_count())])

    @property
    def total(self) -> Node:
        return Node(sum(cpus for cpus, _ in self.nodes), sum(gpus for _, gpus in self.nodes))

    def __str__(self) -> str:
        if self.address is None:
            return f"this machine ({self.total})"
        return f"the cluster (up to {_counted(len(self.nodes), 'node')}, with {self.total})"


class TrialResources(NamedTuple):
    """One trial's resources."""

    workers: int
    cpus_per_worker: float
    gpus_per_worker: float
    ray_train: bool
    retries: int

    @classmethod
    def of(cls, resources: dict[str, Any], pool: ClusterResources) -> Self:
        workers, gpus = resources["workers"], resources["gpus_per_worker"]
        if gpus == "auto":
            gpus = 1 if pool.total.gpus >= workers else 0
        ray_train = workers > 1 or resources["executor"] == "train"
        return cls(workers, resources["cpus_per_worker"], gpus, ray_train, resources["retries"])

    @property
    def of_one_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus_per_worker, "GPU": self.gpus_per_worker}

    def trials_at_once(self, pool: ClusterResources) -> int:
        """A trial's workers may be on different machines, but each is on one."""
        return sum(map(self._workers_on, pool.nodes)) // self.workers

    def _workers_on(self, machine: Node) -> int:
        workers = int(machine.cpus / self.cpus_per_worker)
        return min(workers, machine.gpus * int(1 / self.gpus_per_worker)) if self.gpus_per_worker else workers

    def __str__(self) -> str:
        each = f"{_counted(self.cpus_per_worker, 'CPU')} and {_counted(self.gpus_per_worker, 'GPU')}"
        return f"{_counted(self.workers, 'worker')} with {each}{' each' if self.workers > 1 else ''}"


def idle_gpus(trial: Trial, pool: ClusterResources) -> bool:
    """Whether there are GPUs, and `auto` leaves this trial without one."""
    resources = trial.cell.settings["resources"]
    return resources["gpus_per_worker"] == "auto" and 0 < pool.total.gpus < resources["workers"]


def group_by_needs(trials: Sequence[Trial], pool: ClusterResources) -> dict[TrialResources, list[Trial]]:
    """Refuses a trial that can never start, for which Ray would wait for ever."""
    groups = defaultdict(list)
    for trial in {trial.key: trial for trial in trials}.values():  # a winner may equal another cell
        needs = TrialResources.of(trial.cell.settings["resources"], pool)
        if needs.trials_at_once(pool) == 0:
            raise InputError(
                f"{trial} needs {needs}, which {pool} cannot hold. "
                "Lower resources.workers, resources.cpus_per_worker or resources.gpus_per_worker."
            )
        groups[needs].append(trial)
    return groups


def _counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"

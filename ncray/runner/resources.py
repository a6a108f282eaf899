"""The CPUs and GPUs that a trial needs, and how many trials the nodes can run at once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.results.plan import Trial


class Node(NamedTuple):
    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{plural(self.cpus, 'CPU')} and {plural(self.gpus, 'GPU')}"


class ClusterResources(NamedTuple):
    """This machine, or a cluster's nodes together with those that its autoscaler may add."""

    nodes: list[Node]
    address: str | None = None

    @classmethod
    def local(cls) -> Self:
        """Count what this process may use, within its container's limits and `CUDA_VISIBLE_DEVICES`."""
        import joblib  # Ray's processes import this module too, and most of them need neither library.
        import torch

        return cls([Node(joblib.cpu_count(), torch.cuda.device_count())])

    @property
    def total(self) -> Node:
        return Node(sum(node.cpus for node in self.nodes), sum(node.gpus for node in self.nodes))

    def __str__(self) -> str:
        if self.address is None:
            return f"this machine ({self.total})"
        return f"the cluster (up to {plural(len(self.nodes), 'node')}, with {self.total})"


class TrialResources(NamedTuple):
    """A trial's `resources:` section, with each `auto` decided."""

    workers: int
    cpus_per_worker: float
    gpus_per_worker: float
    ray_train: bool
    retries: int

    @classmethod
    def of(cls, section: dict[str, Any], cluster: ClusterResources) -> Self:
        workers, gpus = section["workers"], section["gpus_per_worker"]
        if gpus == "auto":
            gpus = 1 if cluster.total.gpus >= workers else 0
        ray_train = workers > 1 or section["executor"] == "train"
        return cls(workers, section["cpus_per_worker"], gpus, ray_train, section["retries"])

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus_per_worker, "GPU": self.gpus_per_worker}

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus_per_worker))

    def trials_at_once(self, cluster: ClusterResources) -> int:
        """A trial's workers may be on different nodes, but one worker cannot span two."""
        return sum(map(self._workers_on, cluster.nodes)) // self.workers

    def _workers_on(self, node: Node) -> int:
        workers = int(node.cpus / self.cpus_per_worker)
        return min(workers, node.gpus * int(1 / self.gpus_per_worker)) if self.gpus_per_worker else workers

    def __str__(self) -> str:
        each = f"{plural(self.cpus_per_worker, 'CPU')} and {plural(self.gpus_per_worker, 'GPU')}"
        return f"{plural(self.workers, 'worker')} with {each}{' each' if self.workers > 1 else ''}"


def leaves_gpus_idle(trial: Trial, cluster: ClusterResources) -> bool:
    """Whether `auto` puts this trial on CPUs because there are fewer GPUs than it has workers."""
    section = trial.cell.settings["resources"]
    return section["gpus_per_worker"] == "auto" and 0 < cluster.total.gpus < section["workers"]


def by_resources(trials: Sequence[Trial], cluster: ClusterResources) -> dict[TrialResources, list[Trial]]:
    """Raises `InputError` for a trial that can never fit, because Ray would wait for it for ever."""
    groups = defaultdict(list)
    for trial in {trial.key: trial for trial in trials}.values():  # A search's winner may repeat a key.
        resources = TrialResources.of(trial.cell.settings["resources"], cluster)
        if resources.trials_at_once(cluster) == 0:
            raise InputError(
                f"{trial} needs {resources}, which is more than {cluster} has. "
                "Lower resources.workers, resources.cpus_per_worker or resources.gpus_per_worker."
            )
        groups[resources].append(trial)
    return groups

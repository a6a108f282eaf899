"""The CPUs and GPUs that a trial needs, and how many trials the nodes can run at once."""

import math
from typing import Any, NamedTuple, Self

from ncray.core.processes import cpu_count
from ncray.core.text import plural

_ASSUMED_GPU_MEMORY = 15 * 2**30  # A T4's. Nodes that have not started yet cannot be asked.


class Node(NamedTuple):
    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{plural(self.cpus, 'CPU')} and {plural(self.gpus, 'GPU')}"


class ClusterResources(NamedTuple):
    """This machine, or a cluster's nodes together with those that its autoscaler may add."""

    nodes: list[Node]
    address: str | None = None
    gpu_memory: int = _ASSUMED_GPU_MEMORY  # The smallest GPU's, in bytes.

    @classmethod
    def local(cls) -> Self:
        """Count what this process may use, within its container's limits and `CUDA_VISIBLE_DEVICES`."""
        import torch  # Ray's processes import this module too, and most of them do not need torch.

        node = Node(cpu_count(), torch.cuda.device_count())
        if not torch.cuda.is_available():
            return cls([node])
        memories = (torch.cuda.get_device_properties(gpu).total_memory for gpu in range(node.gpus))
        return cls([node], gpu_memory=min(memories))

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

    @property
    def sharers(self) -> int:
        """How many workers with this share Ray puts on one GPU. It is 0 for a trial on CPUs."""
        return int(1 / self.gpus_per_worker) if self.gpus_per_worker else 0

    def shared_by(self, sharers: int) -> Self:
        """Return these resources with 1/`sharers` of a GPU, rounded down to Ray's ten-thousandths."""
        return self._replace(gpus_per_worker=math.floor(10_000 / sharers) / 10_000)

    def spread(self, trials: int, gpus: int) -> list[Self]:
        """Return what each of these trials reserves, so that they are spread evenly over the GPUs.

        Ray fills one GPU before the next, so nine trials with a third each would leave the fourth GPU idle.
        Six of them reserve a half instead. The larger shares come first, which Ray then packs without gaps.
        """
        if self.sharers < 2 or trials >= self.sharers * gpus:
            return [self] * trials
        fewer, fuller_gpus = divmod(trials, gpus)
        sharers = [fewer] * (fewer * (gpus - fuller_gpus)) + [fewer + 1] * ((fewer + 1) * fuller_gpus)
        return [self.shared_by(count) for count in sharers]

    def trials_at_once(self, cluster: ClusterResources) -> int:
        """Count the trials with these resources that the cluster can run at once.

        A trial's workers may be on different nodes, but one worker cannot span two.
        """
        return sum(map(self._workers_on, cluster.nodes)) // self.workers

    def _workers_on(self, node: Node) -> int:
        workers = int(node.cpus / self.cpus_per_worker)
        return min(workers, node.gpus * self.sharers) if self.gpus_per_worker else workers

    def __str__(self) -> str:
        each = f"{plural(self.cpus_per_worker, 'CPU')} and {plural(self.gpus_per_worker, 'GPU')}"
        return f"{plural(self.workers, 'worker')} with {each}{' each' if self.workers > 1 else ''}"

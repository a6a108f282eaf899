"""Where a sweep is to run."""

import re
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ncray.core.errors import InputError
from ncray.runner.ray import cluster_file


class Target(BaseModel):
    """A cluster, given by its address or its cluster file. With neither, the target is this machine."""

    address: str | None = None
    cluster: Path | None = None

    @classmethod
    def choose(cls, local: bool, address: str | None, cluster: Path | None) -> Self:
        """Choose the target from the flags. Without any, an edited `cluster.yaml` is used if there is one."""
        if local + (address is not None) + (cluster is not None) > 1:
            raise InputError("choose one of --local, --address and --cluster")
        if address is not None:
            match = re.fullmatch(r"https?://\S+|auto|[^\s/]+:(?P<port>[0-9]{1,5})", address)
            if not match or not 0 < int(match["port"] or 1) < 2**16:
                raise InputError(
                    f"--address {address}: give the dashboard's address, such as http://HOST:8265, "
                    "or on one of the cluster's nodes HOST:6379 or auto"
                )
            return cls(address=address.rstrip("/"))
        if cluster is None and not local and cluster_file.is_edited(cluster_file.DEFAULT):
            cluster = cluster_file.DEFAULT
        if cluster is None:
            return cls()
        cluster_file.read(cluster)
        return cls(cluster=cluster.absolute())

    @property
    def is_local(self) -> bool:
        return self.address is None and self.cluster is None

    @property
    def takes_jobs(self) -> bool:
        """True if the sweep is submitted as a Ray job. Otherwise its driver runs on this machine."""
        return self.cluster is not None or (self.address or "").startswith(("http://", "https://"))

    def __str__(self) -> str:
        if self.cluster:
            return f"the cluster of {self.cluster}"
        return (
            f"the cluster at {re.sub(r'://[^/]*@', '://', self.address)}" if self.address else "this machine"
        )

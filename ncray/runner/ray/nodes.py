"""Listing a cluster's nodes, in a child process: `python -m ncray.runner.ray.nodes ADDRESS FILE`."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ncray.core import processes
from ncray.core.errors import InputError
from ncray.runner.placement.resources import ClusterResources, Node
from ncray.runner.ray.cluster_file import of_this_head, worker_types

_SECONDS_TO_CONNECT, _SECONDS_TO_JOIN = 120, 600


class _NodeList(BaseModel):
    nodes: list[Node]
    absent: int  # `ray up` is still setting up this many nodes, so their size is not known yet.


def cluster_at(address: str, say: Callable[[str], None]) -> ClusterResources:
    """List the nodes of the cluster at `address`. Wait for any that `ray up` is still setting up."""
    listed, deadline = _list_nodes(address), time.monotonic() + _SECONDS_TO_JOIN
    if listed.absent:
        say(f"Waiting up to 10 minutes for {listed.absent} more nodes to join. See `ray monitor`.")
    while listed.absent and time.monotonic() < deadline:
        time.sleep(10)
        listed = _list_nodes(address)
    return ClusterResources(listed.nodes, address)


def _list_nodes(address: str) -> _NodeList:
    unreachable = f"no Ray cluster can be joined at {address}"
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:  # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except OSError as error:
            raise InputError(f"{unreachable}: {error.strerror or error}") from None
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("wb") as log:
        answer = Path(scratch, "answer")
        with processes.child(processes.python(__name__, address, answer), os.environ, log) as process:
            try:
                failed = process.wait(_SECONDS_TO_CONNECT)
            except subprocess.TimeoutExpired:
                raise InputError(f"{unreachable}. Is this machine one of its nodes?") from None
        if failed:
            cause = answer if answer.exists() else Path(log.name)
            raise InputError(f"{unreachable}: {' '.join(cause.read_text(errors='replace').split())[-400:]}")
        return _NodeList.model_validate_json(answer.read_bytes())


def _count(nodes: list[dict[str, Any]], config: dict[str, Any]) -> _NodeList:
    def size(resources: dict[str, float]) -> Node:
        return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))

    alive = [node["Resources"] for node in nodes if node["Alive"]]
    kinds = worker_types(config)
    if not kinds or not all("CPU" in kind.resources for kind in kinds):
        expected = 1 + sum(kind.least for kind in kinds)
        return _NodeList(nodes=list(map(size, alive)), absent=max(expected - len(alive), 0))
    heads = [size(resources) for resources in alive if "node:__internal_head__" in resources]
    workers = [size(kind.resources) for kind in kinds for _ in range(kind.most)]
    largest_first = sorted(workers, key=lambda each: (each.gpus, each.cpus), reverse=True)
    return _NodeList(nodes=heads + largest_first[: config.get("max_workers")], absent=0)


def _main(address: str, answer: Path) -> None:
    processes.die_with_parent()
    import ray

    try:
        ray.init(address)
    except Exception as error:
        answer.write_text(str(error))
        os._exit(1)
    answer.write_text(_count(ray.nodes(), of_this_head()).model_dump_json())
    os._exit(0)


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))

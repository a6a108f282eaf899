"""What each of Ray Train's workers does before torch connects it to the others."""

import os
import socket
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig

from ncray.runner.specs import TrialSpec


@dataclass
class PreparedTorchConfig(TorchConfig):
    spec: str = ""  # This is the trial's `TrialSpec`, as JSON.

    @property
    def backend_cls(self) -> type:
        torch_backend: Any = super().backend_cls

        class Prepared(torch_backend):  # type: ignore[misc]
            def on_start(self, worker_group: Any, backend_config: PreparedTorchConfig) -> None:
                worker_group.execute(_prepare, backend_config.spec)
                super().on_start(worker_group, backend_config)

        return Prepared


def interface_of(address: str) -> str | None:
    """The network interface that has this address. Ray may also know a node by its host name."""
    own = {found[4][0] for found in socket.getaddrinfo(address, None)}
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, held in interfaces if own & {each.address for each in held}), None)


def _prepare(spec_json: str) -> None:
    from ncray.runner import worker

    spec = TrialSpec.model_validate_json(spec_json)
    # gloo would bind the address of the host's name, which is 127.0.1.1 on Debian and Ubuntu.
    if "GLOO_SOCKET_IFNAME" not in os.environ and (name := interface_of(ray.util.get_node_ip_address())):
        os.environ["GLOO_SOCKET_IFNAME"] = name
    worker.fill_cache(spec)

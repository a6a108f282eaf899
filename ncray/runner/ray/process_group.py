"""Connecting Ray Train's workers, so that they listen on their node's address and on no other."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig
from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from ncray.runner.ray.start_up import import_training
from ncray.runner.specs import TrialSpec

_open_stores: list[TCPStore] = []  # A store's server ends once nothing refers to it.


@dataclass
class PreparedTorchConfig(TorchConfig):
    """Ray Train's torch backend, changed to fill each worker's cache and to listen on one address."""

    spec: str = ""  # The trial's `TrialSpec`, as JSON.

    @property
    def backend_cls(self) -> type:
        torch_backend: Any = super().backend_cls

        class Prepared(torch_backend):  # type: ignore[misc]
            def on_start(self, worker_group: Any, backend_config: PreparedTorchConfig) -> None:
                """Prepare the workers, and join them into a process group.

                Ray's version of this method lets torch open the store, which then listens on every interface.
                """
                nodes = worker_group.execute(_prepare, backend_config.spec)
                # Another node resolves the first one's name, which on that node itself may mean loopback.
                asked = next((rank for rank, node in enumerate(nodes) if node != nodes[0]), 0)
                host = worker_group.execute_single(asked, _resolve, nodes[0])
                port = worker_group.execute_single(0, _open_store, host)
                worker_group.execute(_join, host, port, backend_config)

        return Prepared


def interface_of(address: str) -> str | None:
    """The network interface that has this address. Ray may also know a node by its host name."""
    addresses = {info[4][0] for info in socket.getaddrinfo(address, None)}
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, held in interfaces if addresses & {each.address for each in held}), None)


def _prepare(spec_json: str) -> str:
    """Choose the worker's network interface, fill its cache, and return its node's address.

    Under a local Ray, that address is loopback.
    """
    spec = TrialSpec.model_validate_json(spec_json)
    import_training(spec)
    from ncray.runner import worker

    address = ray.util.get_node_ip_address()
    if name := interface_of(address):
        # gloo would bind the address of the host's name, which is 127.0.1.1 on Debian and Ubuntu.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
        # NCCL would choose for itself, perhaps a public interface. Without "=", eth1 also means eth10.
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    # Filling the cache now keeps other workers from timing out on this one. The trial meets any fault again.
    with suppress(Exception):
        worker.fill_cache(spec)
    return address


def _resolve(node: str) -> str:
    return str(socket.getaddrinfo(node, None)[0][4][0])


def _open_store(host: str) -> int:
    """Serve the store in which the workers meet, and return its port.

    The server is multi-tenant, so torch uses it when this process joins, and opens none of its own.
    """
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    options: dict[str, Any] = {"is_master": True, "multi_tenant": True, "wait_for_workers": False}
    _open_stores.append(TCPStore(host, port, master_listen_fd=listener.detach(), **options))
    return port


def _join(host: str, port: int, config: TorchConfig) -> None:
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    _set_torch_distributed_env_vars()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    _setup_torch_process_group(str(config.backend), rank, size, "env://", config.timeout_s)

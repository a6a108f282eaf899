"""Reading the cluster file that `ray up` takes."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ncray.core.errors import InputError

DEFAULT = Path("cluster.yaml")
_PLACEHOLDERS = {"EDIT-REGION", "EDIT-IMAGE", "EDIT-GROUP", "EDIT-EFS"}  # The shipped file has these.


class WorkerType(NamedTuple):
    """One kind of worker node, with the least and the most instances of it."""

    name: str
    least: int
    most: int
    resources: dict[str, float]


def is_edited(path: Path) -> bool:
    """Whether this is a Ray cluster file with a placeholder filled in. Other tools use the name too."""
    if not path.is_file() or not re.search(rb"\bprovider\b[\"']?\s*:", _content(path)):
        return False
    config = _parse(path)
    return "provider" in config and not _placeholders(config) >= _PLACEHOLDERS


def read(path: Path) -> dict[str, Any]:
    """Read a cluster file. Raises `InputError` if it is not valid, or still has placeholders."""
    config = _parse(path)
    if not isinstance(config.get("provider"), dict):
        raise InputError(f"{path} is not a cluster file for `ray up`: it has no provider")
    if left := _placeholders(config):
        raise InputError(f"{path} still has {', '.join(sorted(left))}. Fill it in, or run with --local.")
    try:
        most_instances(config, 1)
    except (AttributeError, TypeError):
        raise InputError(f"{path}: available_node_types or max_workers is not valid for `ray up`") from None
    return config


def of_this_head() -> dict[str, Any]:
    """Read the cluster file that `ray up` leaves on the head, or return {} if there is none.

    That copy has each instance type's CPUs and GPUs filled in.
    """
    path = Path.home() / "ray_bootstrap_config.yaml"
    return _parse(path) if path.exists() else {}


def worker_types(config: dict[str, Any]) -> list[WorkerType]:
    """List the kinds of worker node that the cluster may have.

    The head's type is included if it has workers, as in a lab where all machines have one type.
    """
    kinds = []
    for name, kind in (config.get("available_node_types") or {}).items():
        usual = 0 if name == config.get("head_node_type") else config.get("max_workers", 2)
        if most := kind.get("max_workers", usual):
            instance = (kind.get("node_config") or {}).get("InstanceType", name)
            kinds.append(WorkerType(instance, kind.get("min_workers", 0), most, kind.get("resources") or {}))
    return kinds


def most_instances(config: dict[str, Any], workers: int) -> str:
    """Describe the most instances that a sweep can use, if its trials have `workers` workers in all."""
    if "worker_ips" in config["provider"]:
        return f"the head and {len(config['provider']['worker_ips'])} more of your machines"
    kinds = worker_types(config)
    limit = config.get("max_workers", 2)
    most = min(limit, sum(kind.most for kind in kinds), workers + sum(kind.least for kind in kinds))
    head = (config.get("available_node_types") or {}).get(config.get("head_node_type"), {})
    head_name = (head.get("node_config") or {}).get("InstanceType", "its default type")
    names = " or ".join(kind.name for kind in kinds) or "their default type"
    return f"the head ({head_name}) and {most if kinds else limit} worker instances ({names})"


def _placeholders(config: dict[str, Any]) -> set[str]:
    return set(re.findall(r"\bEDIT-[A-Z]+", repr(config)))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the cluster file {path}: {error.strerror}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(_content(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return config if isinstance(config, dict) else {}

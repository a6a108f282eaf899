"""Checking, before training starts, that every GPU works and every node can reach the storage and the data.

A node that joins later is checked by its first trial.
"""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ncray.core.errors import InputError, RunnerError
from ncray.core.options import model_options
from ncray.runner.placement.devices import check_gpus, gpu_is_real
from ncray.runner.specs import ExperimentSpec, TrialSpec

_SECONDS_BETWEEN_MESSAGES = 60


class _NodeCheck(NamedTuple):
    fault: str | None = None
    real_gpus: bool = True


def check(experiment: ExperimentSpec, tell: Callable[[str], None]) -> bool:
    """Check the nodes, and return whether their GPUs are real.

    Raises `InputError` for the first node that cannot train.
    """
    on_cluster, first = experiment.cluster.address is not None, experiment.specs[0]
    real_gpus = True
    if on_cluster:
        tell("Checking that the nodes can reach the output folder and the data")
        for spec, *_ in experiment.groups:
            # Asking for a worker's resources makes the autoscaler add a node, if there is none yet.
            worker = {"num_cpus": spec.resources.cpus_per_worker, "num_gpus": spec.resources.gpus_per_worker}
            _await([_check.options(**worker).remote(spec, [])], "a node to start", tell)
    if experiment.uses_gpus:
        real_gpus = _await([task.remote() for task in _on_each("GPU", _check_gpus)], "the GPUs' check", tell)
    if not real_gpus:
        tell("Note: Ray was told of GPUs that its nodes do not have, so the trials compute on CPUs.")
    if on_cluster:
        specs = list({_inputs(spec): spec for spec in experiment.specs}.values())
        checks = [task.remote(first, specs) for task in _on_each("CPU", _check)]
        _await(checks, "the nodes to prepare the data", tell)
    return real_gpus


def _on_each(resource: str, task: Any) -> list[Any]:
    """The task, bound to each live node that has the resource."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    strategies = (NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes)
    return [task.options(scheduling_strategy=strategy) for strategy in strategies]


def _inputs(spec: TrialSpec) -> str:
    """Return a key that is equal for trials that read the same data and pretrained weights."""
    settings, train = spec.cell.settings, spec.cell.settings["train"]
    models = (train["model"], model_options(settings["method"]))
    return repr(
        (settings["dataset"], settings["bias_ratio"], spec.cell.input_size, train.get("crop"), models)
    )


def _await(checks: list[Any], awaited: str, tell: Callable[[str], None]) -> bool:
    """Wait for the checks, and return whether the GPUs are real. Raises `InputError` at the first fault."""
    real_gpus = True
    while checks:
        ready, checks = ray.wait(checks, timeout=_SECONDS_BETWEEN_MESSAGES)
        if not ready:
            tell(f"Waiting for {awaited}. If this goes on, see `ray monitor FILE` or the head's logs.")
            continue
        try:
            outcome = ray.get(ready[0])
        except RayTaskError as error:
            raise InputError(f"a node cannot run ncray: {error.cause!r}") from None
        except RayError:  # The node has gone, as spot nodes do.
            continue
        if outcome.fault:
            raise InputError(outcome.fault)
        real_gpus &= outcome.real_gpus
    return real_gpus


# This imports plug-ins, so Ray must not hand its process to a trial afterwards.
@ray.remote(num_cpus=0, max_calls=1)
def _check(spec: TrialSpec, to_prepare: Sequence[TrialSpec]) -> _NodeCheck:
    try:
        spec.require_shared_storage()
        tempfile.TemporaryFile(dir=spec.storage_marker.parent).close()
        if to_prepare:
            _prepare_data(to_prepare)
        return _NodeCheck()
    except (RunnerError, InputError, OSError) as error:
        return _fault(error)


# A task that reserves no GPU sees them all. Its process ends after the call, and so frees their memory.
@ray.remote(num_cpus=0, max_calls=1)
def _check_gpus() -> _NodeCheck:
    try:
        if not gpu_is_real():
            return _NodeCheck(real_gpus=False)
        check_gpus()
        return _NodeCheck()
    except (RunnerError, InputError) as error:
        return _fault(error)


def _fault(error: Exception) -> _NodeCheck:
    return _NodeCheck(f"on the node {ray.util.get_node_ip_address()}, {error}")


def _prepare_data(specs: Sequence[TrialSpec]) -> None:
    from ncray.runner.worker import prepare_inputs  # These import torch.
    from ncray.training.build import OtherData
    from ncray.training.plugins.loader import load_plugins
    from ncray.training.plugins.source import PluginCode

    for spec in specs:
        try:
            # All its plug-ins are loaded, because a node may lack a library that one imports.
            with load_plugins(PluginCode.from_copies(spec.out, spec.cell.all_plugins)):
                prepare_inputs(spec.trial, spec.locations_on_this_node())
        except OtherData:
            raise InputError(f"the copy of {spec.cell.dataset} differs from the head's") from None

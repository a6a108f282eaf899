"""Before any training on a cluster: can every node reach the storage and the data?

A node that joins later finds out in its first trial.
"""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ncray.core.errors import InputError, RunnerError
from ncray.core.options import model_options
from ncray.runner.devices import gpu_is_real
from ncray.runner.specs import ExperimentSpec, TrialSpec

_SECONDS_BETWEEN_MESSAGES = 60


class _Finding(NamedTuple):
    fault: str | None = None
    real_gpus: bool = True


def check_nodes(order: ExperimentSpec, tell: Callable[[str], None]) -> bool:
    """Raises `InputError` for the first node that cannot train. Returns whether the GPUs are real."""
    tell("Checking that the nodes can reach the output folder and the data")
    real_gpus = True
    for job, *_ in order.groups:
        # Asking for what a worker needs makes the autoscaler add a node, where there is none yet.
        check = _check.options(num_cpus=job.needs.cpus_per_worker, num_gpus=job.needs.gpus_per_worker)
        real_gpus &= _await([check.remote(job, [], job.needs.gpus_per_worker > 0)], "a node to start", tell)
    if not real_gpus:
        tell("Note: Ray was told of GPUs that its nodes do not have, so the trials compute on CPUs.")

    jobs = list({_inputs(job): job for group in order.groups for job in group}.values())
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    on_each = (
        _check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)) for node in nodes
    )
    _await([check.remote(jobs[0], jobs, False) for check in on_each], "the nodes to prepare the data", tell)
    return real_gpus


def _inputs(job: TrialSpec) -> str:
    settings, train = job.settings, job.settings["train"]
    models = (train["model"], model_options(settings["method"]))
    return repr((settings["dataset"], settings["bias_ratio"], train["image_size"], train["crop"], models))


def _await(checks: list[Any], awaited: str, tell: Callable[[str], None]) -> bool:
    real_gpus = True
    while checks:
        ready, checks = ray.wait(checks, timeout=_SECONDS_BETWEEN_MESSAGES)
        if not ready:
            tell(f"Waiting for {awaited}. If that lasts, `ray monitor FILE` or the head's logs say why.")
            continue
        try:
            finding = ray.get(ready[0])
        except RayTaskError as error:
            raise InputError(f"a node cannot run ncray: {error.cause!r}") from None
        except RayError:  # the node has gone, as spot machines do
            continue
        if finding.fault:
            raise InputError(finding.fault)
        real_gpus &= finding.real_gpus
    return real_gpus


@ray.remote(num_cpus=0)
def _check(job: TrialSpec, to_prepare: Sequence[TrialSpec], has_gpu: bool) -> _Finding:
    try:
        job.require_shared_storage()
        tempfile.TemporaryFile(dir=job.storage_marker.parent).close()
        if to_prepare:
            _prepare_data(to_prepare)
        return _Finding(real_gpus=not has_gpu or gpu_is_real())
    except (RunnerError, InputError, OSError) as error:
        return _Finding(f"on the node {ray.util.get_node_ip_address()}, {error}")


def _prepare_data(jobs: Sequence[TrialSpec]) -> None:
    from ncray.sweep import keys
    from ncray.sweep.inputs import InputCache
    from ncray.training.plugin_code import PluginCode
    from ncray.training.plugins import load_plugins
    from ncray.training.settings import Settings

    inputs = InputCache(jobs[0].locations_on_this_node(), prepare=True)
    for job in jobs:
        dataset, _, data = inputs.data(Settings.model_validate(job.settings))
        if data and data.fingerprint != job.fingerprint:
            raise InputError(f"the copy of {dataset.name} differs from the head's")
        with load_plugins([PluginCode.from_copy(job.out, place) for place in job.plugins]):
            for model in keys.models(job.settings):
                inputs.weights(model)

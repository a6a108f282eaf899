"""Giving each trial its resources. Small trials share a GPU, because one alone would leave it mostly idle."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from ncray.core.errors import InputError
from ncray.core.options import ComponentConfig
from ncray.data.upload import RESIDENT_SHARE
from ncray.models import MODELS
from ncray.models.footprint import footprint
from ncray.runner.placement.resources import ClusterResources, TrialResources
from ncray.store.plan import Cell, Trial
from ncray.sweep import keys
from ncray.training.gpu import LAYERS_ALIVE, MEASURING_BYTES

Groups = dict[TrialResources, list[Trial]]

_MOST_SHARERS = 8
_LARGE_STEP = 2**29  # A step that keeps this many bytes for its backward pass fills a GPU by itself.
_PROCESS_BYTES = 2**30  # For CUDA's context and workspaces.
_NETWORKS = 3  # No built-in method holds more at once.
_COPIES_OF_WEIGHTS = 12  # Gradients, the optimiser, the best epoch and the check of a replay each hold some.
_COPIES_OF_FROZEN_WEIGHTS = 4  # These have no gradients and no optimiser.


def by_resources(trials: Sequence[Trial], cluster: ClusterResources, in_process: bool = False) -> Groups:
    """Group the trials by the resources that each gets.

    Raises `InputError` for a trial that can never fit, because Ray would wait for it for ever.
    """
    distinct = {trial.key: trial for trial in trials}.values()  # A search's winner may repeat a key.
    asked = [(trial, _asked_for(trial, cluster)) for trial in distinct]
    fitting = [_most_sharers(trial.cell, resources, cluster) for trial, resources in asked]
    alike = Counter(fitting)
    groups = defaultdict(list)
    for (trial, resources), most in zip(asked, fitting, strict=True):
        if in_process and resources.gpus_per_worker:
            resources = resources.shared_by(1)
        elif most > 1:
            # Ray fills one GPU before the next, so a few trials need larger shares to be spread out.
            resources = resources.shared_by(min(most, math.ceil(alike[most] / cluster.total.gpus)))
        groups[resources].append(trial)
    return groups


def _asked_for(trial: Trial, cluster: ClusterResources) -> TrialResources:
    resources = TrialResources.of(trial.cell.settings["resources"], cluster)
    if resources.trials_at_once(cluster) == 0:
        raise InputError(
            f"{trial} needs {resources}, which is more than {cluster} has. "
            "Lower resources.workers, resources.cpus_per_worker or resources.gpus_per_worker."
        )
    return resources


def _most_sharers(cell: Cell, resources: TrialResources, cluster: ClusterResources) -> int:
    """Count the trials of this cell that one GPU has the memory and the cores for.

    The count is 1 unless `gpus_per_worker` is `auto`.
    """
    is_auto = cell.settings["resources"]["gpus_per_worker"] == "auto"
    if not (is_auto and resources.gpus_per_worker and resources.workers == 1):
        return 1
    cores = min(node.cpus / node.gpus for node in cluster.nodes if node.gpus)
    fitting = cluster.gpu_memory / _memory_need(cell, cluster.gpu_memory)
    return int(min(fitting, cores / resources.cpus_per_worker, _MOST_SHARERS))


def _memory_need(cell: Cell, gpu_memory: int) -> float:
    """Estimate a trial's GPU memory generously, in bytes. A large model, or one of unknown size, gets ∞."""
    if "model" in cell.plugin_kinds:
        return math.inf
    models = max(_model_need(model, cell) for model in keys.models(cell.settings))
    # Every sharer uploads its own copy of each split that takes less than a quarter of the free memory.
    splits = (samples * _input_bytes(cell) for samples in cell.samples.values())
    return _PROCESS_BYTES + models + sum(size for size in splits if size < gpu_memory * RESIDENT_SHARE)


def _model_need(model: ComponentConfig, cell: Cell) -> float:
    if (size := footprint(model, cell.input_size, cell.input_kind)) is None:
        return math.inf
    batch_size = cell.settings["train"]["batch_size"]
    forward = max(MEASURING_BYTES, batch_size * LAYERS_ALIVE * size.largest_layer)
    if MODELS.is_frozen(model):  # It keeps nothing for a backward pass.
        return forward + _NETWORKS * _COPIES_OF_FROZEN_WEIGHTS * size.weights
    step = batch_size * size.all_layers
    return (
        math.inf if step > _LARGE_STEP else forward + _NETWORKS * (step + _COPIES_OF_WEIGHTS * size.weights)
    )


def _input_bytes(cell: Cell) -> float:
    if cell.input_kind == "image":
        return 3 * (cell.input_size / cell.settings["train"]["crop"]) ** 2
    return 4 * cell.input_size

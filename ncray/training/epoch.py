"""Training for one epoch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ncray.core.errors import Diverged, TrialError
from ncray.core.seeds import derive_seed
from ncray.metrics.host import MetricValues
from ncray.plugin.method import Method
from ncray.plugin.setup import batch_norms
from ncray.training import gpu
from ncray.training.steps import Steps


def train_epoch(steps: Steps, epoch: int) -> MetricValues:
    """Train one epoch. Its generators are seeded from its number, so no draw depends on an earlier epoch."""
    method, setup = steps.method, steps.method.setup
    dist, source = setup.dist, setup.train
    setup.random.manual_seed(derive_seed(setup.seed, "method", epoch))
    steps.augmentation.manual_seed(derive_seed(setup.seed, "augmentation", epoch))
    torch.manual_seed(derive_seed(setup.seed, "global", epoch))
    order = method.order(setup.generator("order", epoch)).to(source.storage_device)
    if len(order) == 0:
        return {}

    method.train()
    steps.loss_sum.zero_()
    with gpu.training_precision(method):
        steps.take(
            _cut(order, setup.settings.batch_size * method.batches_per_step, setup.least_batch(method))
        )
    _refuse_untrained_parameters(method)
    # Each worker has batch-norm statistics of its own shard. Averaging gives all workers the same model.
    buffers = [buffer for norm in batch_norms(method) for buffer in norm.buffers()]
    dist.all_reduce_mean([buffer for buffer in buffers if buffer.is_floating_point()])

    objective = dist.broadcast_object(steps.loss_sum.item() / len(order))
    if not math.isfinite(objective):
        raise Diverged(f"the loss turned non-finite in epoch {epoch}. Try a lower train.lr.")
    rate = setup.optimisers[0].lr
    for optimiser in setup.optimisers:
        optimiser.end_epoch(objective)
    return {"train/objective": objective, "train/lr": rate}


def _cut(order: Tensor, size: int, least: int) -> Sequence[Tensor]:
    """Cut the rows into steps. A last step that is too small for batch norm joins the one before it."""
    steps = list(order.split(size))
    if len(steps[-1]) < least:
        steps[-2:] = [torch.cat(steps[-2:])]
    return steps


def _refuse_untrained_parameters(method: Method) -> None:
    """Raise if a layer has a gradient but no optimiser. It would silently keep its initial weights."""
    trained = {id(parameter) for optimiser in method.setup.optimisers for parameter in optimiser.parameters}
    for name, parameter in method.named_parameters():
        if parameter.grad is not None and id(parameter) not in trained:
            raise TrialError(
                f"{method.name}.{name} has a gradient but no optimiser. Pass it to optimiser.include()."
            )

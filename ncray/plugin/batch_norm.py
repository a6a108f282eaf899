"""Batch norm's statistics: which layers have them, measuring them anew, and sharing them among workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ncray.core.distributed import DistributedContext
from ncray.data.batches import Batch
from ncray.models.encoder import Wrapper

_BATCHES_FOR_STATISTICS = 100


def batch_norms(module: nn.Module) -> list[nn.Module]:
    """Return the module's batch-norm layers that are not frozen."""
    wrappers = (part for part in module.modules() if isinstance(part, Wrapper))
    frozen = {layer for part in wrappers for layer in part.fixed_layers()}
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm) and layer not in frozen]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put the module into evaluation mode within the block. Afterwards each layer has its earlier mode."""
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode


@torch.no_grad()
def measure_statistics(
    module: nn.Module, encoder: Callable[[Tensor], Tensor], batches: Iterable[Batch], dist: DistributedContext
) -> None:
    """Replace the module's statistics with those that its present weights give on the first batches.

    Dropout is off here, as it is at test time. A layer that is held in evaluation mode keeps its statistics.
    """
    norms: list[Any] = [norm for norm in batch_norms(module) if norm.training]
    momenta, seen = [norm.momentum for norm in norms], 0
    with evaluating(module):
        for batch in islice(batches, _BATCHES_FOR_STATISTICS) if norms else ():
            seen += len(batch)
            for norm in norms:
                norm.training, norm.momentum = True, len(batch) / seen
            batch.encode(encoder)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    share_statistics(module, dist)


def share_statistics(module: nn.Module, dist: DistributedContext) -> None:
    """Average batch norm's statistics over the workers, so that all have the same model.

    Until then, each worker has the statistics of its shard alone.
    """
    buffers = [buffer for norm in batch_norms(module) for buffer in norm.buffers()]
    dist.all_reduce_mean([buffer for buffer in buffers if buffer.is_floating_point()])

"""Passing a whole split through a network: each sample once, unaugmented, in full precision."""

from collections.abc import Callable

import torch
from torch import Tensor

from ncray.data.batches import BatchSource


@torch.no_grad()
def own_outputs(network: Callable[[Tensor], Tensor], source: BatchSource, batch_size: int) -> Tensor:
    """The outputs for this worker's shard of the split. The caller must set evaluation mode."""
    share = source.dist.shard(len(source))
    step = max(batch_size // source.dist.world_size, 1)
    # An empty shard needs one pass too, for its width.
    starts = range(share.start, share.stop, step) or [share.start]
    batches = [slice(start, min(start + step, share.stop)) for start in starts]
    parts = []
    for rows, upcoming in zip(batches, [*batches[1:], slice(0)], strict=True):
        source.prefetch(upcoming)
        parts.append(network(source.plain_inputs(rows)))
    return torch.cat(parts)


def outputs(network: Callable[[Tensor], Tensor], source: BatchSource, batch_size: int) -> Tensor:
    """The outputs for the whole split, on every worker."""
    return source.dist.all_gather(own_outputs(network, source, batch_size), len(source))

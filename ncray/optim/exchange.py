"""Averaging gradients over a trial's workers, in buckets that leave while the backward pass goes on.

DistributedDataParallel is not used, because it expects one module and one forward pass per step.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from ncray.core.distributed import DistributedContext

BUCKET_BYTES = 25 * 2**20  # The size of DistributedDataParallel's buckets.


def backward(loss: Tensor, parameters: Sequence[Tensor], dist: DistributedContext) -> None:
    """Like `loss.backward()`, but every worker ends with the mean of all workers' gradients."""
    buckets = _buckets(parameters) if _may_split(dist) else []
    if len(buckets) > 1:
        _Overlap(buckets, dist).backward(loss)
    else:
        loss.backward()
        dist.all_reduce_mean(_gradients(parameters))


def _may_split(dist: DistributedContext) -> bool:
    """Whether gradients may be sent in several buckets.

    Beyond two workers, gloo's rounding depends on a number's place in its bucket, and so would results.
    """
    return dist.world_size == 2 or (dist.world_size > 2 and torch.distributed.get_backend() != "gloo")


def _buckets(parameters: Sequence[Tensor]) -> list[list[Tensor]]:
    """Divide the trained parameters into buckets. The last layers come first, as in the backward pass."""
    buckets: list[list[Tensor]] = []
    filled = BUCKET_BYTES
    for parameter in reversed([each for each in parameters if each.requires_grad]):
        if filled >= BUCKET_BYTES:
            buckets.append([])
            filled = 0
        buckets[-1].append(parameter)
        filled += parameter.nbytes
    return buckets


def _gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


class _Overlap:
    """One backward pass. Buckets leave in a fixed order, so that the workers' exchanges always match."""

    def __init__(self, buckets: list[list[Tensor]], dist: DistributedContext) -> None:
        self._buckets, self._dist = buckets, dist
        self._arrivals = Counter[Tensor]()
        self._sent: list[Callable[[], None]] = []

    def backward(self, loss: Tensor) -> None:
        parameters = [parameter for bucket in self._buckets for parameter in bucket]
        with ExitStack() as hooks:
            for parameter in parameters:
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(self._on_gradient))
            loss.backward()
        # Under activation checkpointing, a gradient can grow again after its bucket has left.
        if max(self._arrivals.values(), default=0) > 1:
            self._sent.append(self._dist.begin_mean(_gradients(parameters)))
        else:
            while len(self._sent) < len(self._buckets):  # These waited for a parameter that was not used.
                self._send_next()
        for finish in self._sent:
            finish()

    def _on_gradient(self, parameter: Tensor) -> None:
        self._arrivals[parameter] += 1
        for bucket in self._buckets[len(self._sent) :]:
            if not all(each in self._arrivals for each in reversed(bucket)):
                return
            self._send_next()

    def _send_next(self) -> None:
        self._sent.append(self._dist.begin_mean(_gradients(self._buckets[len(self._sent)])))

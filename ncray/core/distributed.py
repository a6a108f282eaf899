"""A trial's workers, and the collective operations between them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """This worker's device and rank. With a world size of 1, no operation needs a process group."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def of_process_group(cls, device: torch.device) -> Self:
        return cls(device, torch.distributed.get_rank(), torch.distributed.get_world_size())

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def shard(self, rows: int) -> slice:
        """This worker's part of `rows` rows. Shards differ by at most one row, and may be empty."""
        return slice(rows * self.rank // self.world_size, rows * (self.rank + 1) // self.world_size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum over workers, in place."""
        if self.world_size > 1:
            torch.distributed.all_reduce(tensor)
        return tensor

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Average each tensor over workers, in place and in one exchange."""
        self.begin_mean(tensors)()

    def begin_mean(self, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """Start `all_reduce_mean` in the background. Call the returned function to update the tensors."""
        if self.world_size == 1 or not tensors:
            return lambda: None
        # Kernels are stored with their channels last, and are much faster to copy in that order.
        tensors = [tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor for tensor in tensors]
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        exchange: Any = torch.distributed.all_reduce(flat, async_op=True)

        def finish() -> None:
            exchange.wait()
            means = flat.div_(self.world_size).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

        return finish

    def all_gather(self, shard: Tensor, rows: int) -> Tensor:
        """Join every worker's shard into one tensor of `rows` rows, through which gradients flow.

        If every worker computes the same loss from the result, the mean of their parameter gradients is
        exactly the gradient that a single worker would have.
        """
        return shard if self.world_size == 1 else _AllGather.apply(shard, rows, self)

    @contextmanager
    def fork_rng(self) -> Iterator[None]:
        """Give each worker its own dropout masks. Outside this block, all draw the same random numbers."""
        if self.world_size == 1:
            yield
            return
        seed, on_gpu = int(torch.randint(2**31, ())) + self.rank, self.device.type == "cuda"
        with torch.random.fork_rng(devices=[self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
            yield

    def broadcast_object(self, value: T) -> T:
        """Return rank 0's value on every worker."""
        box = [value]
        if self.world_size > 1:
            torch.distributed.broadcast_object_list(box, device=self.device)
        return box[0]


class _AllGather(torch.autograd.Function):
    """A differentiable gather of shards that may differ in length."""

    @staticmethod
    def forward(ctx: Any, shard: Tensor, rows: int, dist: DistributedContext) -> Tensor:
        ctx.own_rows, ctx.world_size = dist.shard(rows), dist.world_size
        # torch's all_gather needs shards of equal length. Summing zero-padded shards does not, and is exact.
        whole = shard.new_zeros((rows, *shard.shape[1:]))
        whole[ctx.own_rows] = shard
        return dist.all_reduce(whole)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Multiplying by the world size cancels the later averaging of gradients over workers.
        return gradient[ctx.own_rows] * ctx.world_size, None, None

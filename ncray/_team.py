"""The workers of one trial, and the few things they tell each other."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This worker's place in its trial. In a team of one, nothing here communicates."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def of_process_group(cls, device: torch.device) -> Self:
        return cls(device, dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: int) -> slice:
        """This worker's part of `rows` rows. Parts differ by at most one row, and may be empty."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def total(self, tensor: Tensor) -> Tensor:
        """Sum over workers, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Average each tensor over workers, in place and in one exchange."""
        if self.size == 1 or not tensors:
            return
        flat = self.total(torch.cat([tensor.reshape(-1) for tensor in tensors])).div_(self.size)
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def gather(self, part: Tensor, rows: int) -> Tensor:
        """Join every worker's `share` of `rows` rows.

        Each worker is to compute the same loss from the result. Averaging the parameters' gradients
        over workers then gives exactly the gradient that one worker would have.
        """
        return part if self.size == 1 else _Gather.apply(part, rows, self)

    @contextmanager
    def own_randomness(self) -> Iterator[None]:
        """For dropout on this worker's share. Elsewhere the global generators are equal on all workers."""
        if self.size == 1:
            yield
            return
        seed, on_gpu = int(torch.randint(2**31, ())) + self.rank, self.device.type == "cuda"
        with torch.random.fork_rng(devices=[self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
            yield

    def agree(self, value: T) -> T:
        """The leader's value, on every worker."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, device=self.device)
        return box[0]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, rows: int, team: Team) -> Tensor:
        ctx.share, ctx.workers = team.share(rows), team.size
        # Adding zeros is exact and, unlike all_gather, takes parts of unequal length.
        whole = part.new_zeros((rows, *part.shape[1:]))
        whole[ctx.share] = part
        return team.total(whole)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Only this worker back-propagates these rows, and the average will divide them by the team's size.
        return gradient[ctx.share] * ctx.workers, None, None

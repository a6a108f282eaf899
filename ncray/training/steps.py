"""Taking a method's steps on the plain path, where Python launches every operation."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ncray.plugin.method import Method


class Steps:
    """The loss sum and the generator last for the whole trial, because a recorded step refers to them."""

    is_replayed = False

    def __init__(self, method: Method) -> None:
        self.method = method
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=method.setup.device)
        self.augmentation = torch.Generator(method.setup.device)

    def take(self, steps: Sequence[Tensor]) -> None:
        """Each step is given as its rows of the training split."""
        setup = self.method.setup
        for rows, upcoming in pairwise([*steps, torch.arange(0)]):
            setup.train.prefetch(upcoming[setup.dist.shard(len(upcoming))])
            self._take_one(rows)

    def _take_one(self, rows: Tensor) -> None:
        batch = self.method.setup.train.training_batch(rows, self.augmentation)
        self.loss_sum.add_(self.method.step(batch) * len(rows))

"""Taking a method's steps on the plain path, where Python launches every operation."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ncray.plugin.method import Method
from ncray.training.average import Average


class Steps:
    """The loss sum and the generators last for the whole trial, because a recorded step refers to them."""

    is_replayed = False

    def __init__(self, method: Method) -> None:
        self.method = method
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=method.setup.device)
        self.augmentation = method.setup.train.new_generators()
        decay = method.setup.settings.average
        self.average = Average(method, decay) if decay else None

    def take(self, steps: Sequence[Tensor]) -> None:
        """Each step is given as its rows of the training split."""
        setup = self.method.setup
        for rows, upcoming in pairwise([*steps, torch.arange(0)]):
            setup.train.prefetch(upcoming[setup.dist.shard(len(upcoming))])
            self._take_one(rows)
            setup.step += 1

    def _take_one(self, rows: Tensor) -> None:
        setup = self.method.setup
        setup.logged.weight = len(rows)
        self.loss_sum.add_(self.method.step(setup.train.training_batch(rows, self.augmentation)) * len(rows))
        setup.logged.weight = 1
        if self.average:
            self.average.add()

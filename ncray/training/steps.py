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
        self._is_first = False
        self._first_was_finite: dict[str, Tensor] = {}

    def begin_phase(self) -> None:
        self._is_first = True

    def first_fault(self) -> str | None:
        """What was not finite in the phase's first step, where no rate can be the cause."""
        return next((what for what, is_finite in self._first_was_finite.items() if not is_finite), None)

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
        loss = self.method.step(setup.train.training_batch(rows, self.augmentation))
        self.loss_sum.add_(loss * len(rows))
        if self._is_first:
            self._note_first(loss)
        setup.logged.weight = 1
        if self.average:
            self.average.add()

    def _note_first(self, loss: Tensor) -> None:
        """The answers stay on the device, and are read only if the epoch diverges."""
        gradients = [each.grad for each in self.method.parameters() if each.grad is not None]
        has_no_nan = [~each.sum().isnan() for each in gradients]
        self._is_first, self._first_was_finite = False, {"loss": torch.as_tensor(loss).isfinite().all()}
        if has_no_nan:
            self._first_was_finite["gradient"] = torch.stack(has_no_nan).all()

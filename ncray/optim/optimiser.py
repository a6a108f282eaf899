"""A torch optimiser with its schedule. It averages the gradients over a trial's workers before each step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from ncray.core.distributed import DistributedContext
from ncray.optim import exchange
from ncray.optim.schedules import SCHEDULES
from ncray.optim.settings import OPTIMIZERS, Train


class Optimiser:
    def __init__(self, train: Train, dist: DistributedContext, *parts: nn.Module | Tensor) -> None:
        self._train, self._dist = train, dist
        self.parameters: list[Tensor] = []
        self.include(*parts)

    def include(self, *parts: nn.Module | Tensor) -> None:
        """Add these modules or tensors to what is trained. Call this before the first step."""
        for part in parts:
            self.parameters += part.parameters() if isinstance(part, nn.Module) else [part]
        self.restart()

    def restart(self) -> None:
        """Reset the optimiser's state, and start the schedule again."""
        train = self._train
        build, own_settings = OPTIMIZERS[train.optimizer]
        settings = {name: getattr(train, name) for name in ("lr", "weight_decay", *own_settings)}
        self._optimizer = build(self.parameters, **settings)
        self._schedule = SCHEDULES.build(train.schedule, self._optimizer) if train.schedule else None

    @property
    def lr(self) -> float:
        return self._optimizer.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        self._optimizer.param_groups[0]["lr"] = value

    def minimise(self, loss: Tensor) -> Tensor:
        """Take one step on the global batch's `loss`, and return the loss detached."""
        for parameter in self.parameters:  # This is five times as fast as `zero_grad`.
            parameter.grad = None
        exchange.backward(loss, self.parameters, self._dist)
        self._optimizer.step()
        return loss.detach()

    @contextmanager
    def recordable(self) -> Iterator[None]:
        """Set `capturable` while a CUDA graph is recorded. torch needs it then, and warns otherwise."""
        group = self._optimizer.param_groups[0]
        group["capturable"] = True
        try:
            yield
        finally:
            group["capturable"] = False

    def begin_phase(self) -> None:
        if self._schedule:
            self._schedule.begin_phase()

    def end_epoch(self, objective: float) -> None:
        if self._schedule:
            self._schedule.end_epoch(objective)

    def state_dict(self) -> dict[str, Any]:
        schedule = self._schedule.scheduler.state_dict() if self._schedule else None
        return {"optimizer": self._optimizer.state_dict(), "schedule": schedule}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if self._schedule:
            self._schedule.scheduler.load_state_dict(state["schedule"])

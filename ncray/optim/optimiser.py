"""A torch optimiser with its schedule. It averages the gradients over a trial's workers before each step."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from ncray.config.train import OPTIMIZERS, Train
from ncray.core.distributed import DistributedContext
from ncray.core.errors import TrialError
from ncray.optim import exchange
from ncray.optim.schedules import SCHEDULES, Span

_CLASSES: dict[str, Callable[..., Optimizer]] = {"adam": Adam, "adamw": AdamW, "sgd": SGD}


class Optimiser:
    """Trains the given modules and tensors, with the optimiser and the schedule that `train` names."""

    def __init__(self, train: Train, dist: DistributedContext, *parts: nn.Module | Tensor) -> None:
        self._train, self._dist = train, dist
        self.span = Span(train.epochs, 0, train.epochs)  # The trainer sets this before each epoch.
        self.parameters = _parameters(parts)
        self._optimizer = self._new_optimizer()
        self._start_schedule()

    def include(self, *parts: nn.Module | Tensor) -> None:
        """Add these modules or tensors to what is trained. Call this before the first step."""
        self.parameters += _parameters(parts)
        self.restart()

    def restart(self) -> None:
        """Reset the optimiser's state, and start the schedule again."""
        # torch's optimiser stays the same object, because a method's own scheduler may hold it.
        self._optimizer.param_groups[0].update(self._new_optimizer().param_groups[0])
        self._optimizer.state.clear()
        self._start_schedule()

    @property
    def optimizer(self) -> Optimizer:
        """torch's optimiser, for a scheduler of the method's own."""
        return self._optimizer

    @property
    def lr(self) -> float:
        return self._optimizer.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        self._optimizer.param_groups[0]["lr"] = value

    def minimise(self, loss: Tensor) -> Tensor:
        """Take one step on the global batch's `loss`, and return the loss detached."""
        if len(self._optimizer.param_groups) > 1:
            raise TrialError("an optimiser from `setup` has one group. For a second rate, make a second one.")
        for parameter in self.parameters:  # Five times as fast as `zero_grad`.
            parameter.grad = None
        exchange.backward(loss, self.parameters, self._dist)
        if self._train.clip:
            nn.utils.clip_grad_norm_(self.parameters, self._train.clip)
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
            self._schedule.begin_phase(self.span)

    def end_epoch(self, objective: float) -> None:
        if self._schedule:
            self._schedule.end_epoch(objective)

    def state_dict(self) -> dict[str, Any]:
        schedule = self._schedule.state_dict() if self._schedule else None
        return {"optimizer": self._optimizer.state_dict(), "schedule": schedule}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if self._schedule:
            self._schedule.load_state_dict(state["schedule"])

    def _new_optimizer(self) -> Optimizer:
        kind = self._train.optimizer
        settings = {name: getattr(self._train, name) for name in ("lr", "weight_decay", *OPTIMIZERS[kind])}
        return _CLASSES[kind](self.parameters, fused=True, **settings)

    def _start_schedule(self) -> None:
        chosen = self._train.schedule
        self._schedule = SCHEDULES.build(chosen, self._optimizer) if chosen else None
        self.begin_phase()


def _parameters(parts: Iterable[nn.Module | Tensor]) -> list[Tensor]:
    return [each for part in parts for each in (part.parameters() if isinstance(part, nn.Module) else [part])]

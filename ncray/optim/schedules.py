"""Learning-rate schedules, which change the rate once per epoch. To add one, list it in `SCHEDULES`."""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from pydantic import Field
from torch.optim import Optimizer, lr_scheduler

from ncray.core.options import Component, Registry
from ncray.core.options import Options as BaseOptions


class Span(NamedTuple):
    """The epochs that one training lasts: a phase, and the phases that continue it."""

    epochs: int
    done: int  # How many of those epochs came before the present phase.
    usual: int  # `train.epochs`.


class Schedule(Component, ABC):
    """Sets an optimiser's learning rate from epoch to epoch. Built as `Schedule(options, optimizer)`."""

    scheduler: Any  # torch's scheduler, unless the schedule saves its own state.

    def begin_phase(self, span: Span) -> None:
        """Called when the method starts a new phase, whose objective cannot be compared with the last."""

    @abstractmethod
    def end_epoch(self, objective: float) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        return self.scheduler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state)


class Step(Schedule):
    """Multiply the rate by `factor` after every `every` epochs."""

    name = "step"

    class Options(BaseOptions):
        every: int = Field(30, ge=1)
        factor: float = Field(0.1, gt=0)

    def __init__(self, options: Options, optimizer: Optimizer) -> None:
        self.scheduler = lr_scheduler.StepLR(optimizer, options.every, options.factor)

    def end_epoch(self, objective: float) -> None:
        # torch warns if a plug-in leaves the optimiser unused.
        with warnings.catch_warnings(action="ignore"):
            self.scheduler.step()


class Plateau(Schedule):
    """Multiply the rate by `factor` after `patience` epochs without a lower `train/objective`."""

    name = "plateau"

    class Options(BaseOptions):
        patience: int = Field(20, ge=1)
        factor: float = Field(0.1, gt=0, lt=1)
        min_lr: float = Field(0.0, ge=0)

    def __init__(self, options: Options, optimizer: Optimizer) -> None:
        # torch waits one epoch longer than its `patience`, and by default ignores small gains and cuts.
        self.scheduler = lr_scheduler.ReduceLROnPlateau(
            optimizer,
            factor=options.factor,
            patience=options.patience - 1,
            min_lr=options.min_lr,
            threshold=0,
            eps=0,
        )

    def begin_phase(self, span: Span) -> None:
        self.scheduler.best, self.scheduler.num_bad_epochs = float("inf"), 0

    def end_epoch(self, objective: float) -> None:
        self.scheduler.step(objective)


class Cosine(Schedule):
    """Raise the rate evenly for `warmup` epochs, then lower it towards 0 along half a cosine."""

    name = "cosine"

    class Options(BaseOptions):
        warmup: int = Field(0, ge=0)

    def __init__(self, options: Options, optimizer: Optimizer) -> None:
        self._options, self._optimizer = options, optimizer
        self._state = dict.fromkeys(("peak", "rate"), optimizer.param_groups[0]["lr"])

    def begin_phase(self, span: Span) -> None:
        # A shorter phase has a shorter warm-up.
        warmup = self._options.warmup * min(span.epochs, span.usual) // span.usual
        self._state |= {"epochs": span.epochs, "warmup": warmup}
        self._set_rate(span.done)

    def end_epoch(self, objective: float) -> None:
        if self._state["done"] + 1 < self._state["epochs"]:
            self._set_rate(self._state["done"] + 1)

    def _set_rate(self, done: int) -> None:
        state, group = self._state, self._optimizer.param_groups[0]
        warmup, falling = state["warmup"], state["epochs"] - state["warmup"]
        factor = (done + 1) / (warmup + 1)
        if done >= warmup:
            factor = (1 + math.cos(math.pi * (done - warmup) / falling)) / 2
        if group["lr"] != state["rate"]:  # The method has changed the rate itself, as DisEnt does.
            state["peak"] *= group["lr"] / state["rate"]
        group["lr"] = state["peak"] * factor
        state |= {"done": done, "rate": group["lr"]}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = dict(state)


SCHEDULES = Registry[Schedule]("schedule", Step, Plateau, Cosine)

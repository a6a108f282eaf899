"""Learning-rate schedules, which change the rate once per epoch. To add one, list it in `SCHEDULES`."""

from abc import ABC, abstractmethod
from typing import Any

from pydantic import Field
from torch.optim import Optimizer, lr_scheduler

from ncray.core.options import Component, Registry
from ncray.core.options import Options as BaseOptions


class Schedule(Component, ABC):
    """A schedule is built as `Schedule(options, optimizer)`, and keeps torch's scheduler in `scheduler`."""

    scheduler: Any

    def begin_phase(self) -> None:
        """Called when the method starts a new phase, whose objective cannot be compared with the last."""

    @abstractmethod
    def end_epoch(self, objective: float) -> None: ...


class Step(Schedule):
    """Multiply the rate by `factor` after every `every` epochs."""

    name = "step"

    class Options(BaseOptions):
        every: int = Field(30, ge=1)
        factor: float = Field(0.1, gt=0)

    def __init__(self, options: Options, optimizer: Optimizer) -> None:
        self.scheduler = lr_scheduler.StepLR(optimizer, options.every, options.factor)

    def end_epoch(self, objective: float) -> None:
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

    def begin_phase(self) -> None:
        self.scheduler.best, self.scheduler.num_bad_epochs = float("inf"), 0

    def end_epoch(self, objective: float) -> None:
        self.scheduler.step(objective)


SCHEDULES = Registry[Schedule]("schedule", Step, Plateau)

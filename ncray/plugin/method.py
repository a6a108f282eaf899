"""`Method`, the base class of every method, and the phases of its training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ncray.core.errors import TrialError
from ncray.core.options import Component
from ncray.data.batches import Batch
from ncray.data.dataset import NO_VALIDATION, Facts
from ncray.data.splits import Data
from ncray.plugin.options import TieOptions, bias_labels_of, guesses_groups
from ncray.plugin.setup import Setup
from ncray.plugin.tie import describe_inferred


@dataclass(frozen=True)
class Phase:
    """A part of a method's training with its own objective, such as JTT's first or second training."""

    name: str
    epochs: int
    has_model: bool = True  # False if the final network is not trained yet. Nothing is measured then.
    continues: bool = False  # True if the cosine schedule and the weights' average go on from the last phase.


class Method(Component, nn.Module, ABC):
    """The base of every method, which is written as if for one worker.

    A method owns its networks and optimisers. Create them in `__init__`. A checkpoint holds whatever has a
    `state_dict` by then, so any other state that affects later steps, such as a per-sample table, must be a
    buffer.
    """

    # Raise this instead of `revision` when a fix changes results only on models that train batch norm.
    batch_norm_revision: ClassVar[int] = 0
    bias_labels: ClassVar[tuple[str, ...]] = ()  # The splits whose bias labels the method trains on.
    batches_per_step: ClassVar[int] = 1  # `step` receives this many batches joined into one.
    # Whether its loss follows `train.class_weights`. With `None`, ncray infers this from the method's code.
    weighs_classes: ClassVar[bool | None] = None
    takes: ClassVar[tuple[str, ...]] = ("image", "vector", "text")  # It is skipped on other kinds of input.
    shapes_features: ClassVar[bool] = False  # If true, it is skipped where only the head is trained.
    phase: Phase  # The trainer sets this before each epoch.

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Reset an inherited `weighs_classes = True` to `None` if the subclass has a new `loss` or `step`.

        A base's loss may use the class weights while the new loss does not.
        """
        super().__init_subclass__(**keywords)
        owner = next(base for base in cls.__mro__ if {"loss", "step", "weighs_classes"} & vars(base).keys())
        if cls.weighs_classes and "weighs_classes" not in vars(owner):
            cls.weighs_classes = None

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__()
        self.options, self.setup = options, setup
        setup.methods.append(self)

    @classmethod
    def skip_reason(cls, options: Any, facts: Facts) -> str | None:
        """Why the method cannot apply to this data, if it cannot. Its trials are then skipped."""
        if "val" in cls.bias_labels and facts.validation == NO_VALIDATION:
            return "it trains on the validation split, and there is none"
        if "val" in cls.bias_labels and facts.bias_labels != "true":
            return "it needs true bias labels, and the data has none"
        if bias_labels_of(cls, options) and facts.bias_labels == "none":
            hint = " (`stand_in_labels: true` makes some up)" if facts.tied else ""
            return f"it needs bias labels, and the data has none{hint}"
        return None

    @classmethod
    def plan_note(cls, options: Any, data: Data) -> str | None:
        """A note for the plan on what is inferred from the data. Raises `InputError` for a wrong option."""
        is_tied = isinstance(options, TieOptions) and options.uses_tie and not guesses_groups(options)
        return describe_inferred(data, options.tie) if is_tied else None

    @classmethod
    def phases(cls, options: Any, epochs: int) -> list[Phase]:
        """The phases of training, in order. Early stopping and selection apply only to the last."""
        return [Phase("main", epochs)]

    def log(self, name: str, value: Tensor | float) -> None:
        """Record the epoch's mean of the logged values as `train/<name>`."""
        if self.setup.epoch == 0:
            raise TrialError(f"log: {name} belongs to no epoch. Log it in `begin_epoch` or in a step.")
        self.setup.logged.add(name, value)

    def begin_epoch(self, epochs_done: int) -> None:
        """Called before each epoch. `epochs_done` counts within `self.phase`, so it starts again at 0."""

    def order(self, generator: torch.Generator) -> Tensor:
        """The training rows of one epoch, in order. The trainer cuts them into batches."""
        return torch.randperm(len(self.setup.train), generator=generator)

    @abstractmethod
    def step(self, batch: Batch) -> Tensor:
        """Train on one global batch and return the loss. Avoid `.item()`, which makes the CPU wait."""

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """The input of the test-time head."""

    @abstractmethod
    def head(self) -> tuple[Tensor, Tensor | None]:
        """The test-time head's K×d weight and its bias. Predictions and Neural Collapse both use them."""

    def feature_parts(self) -> dict[str, slice]:
        """Named ranges of feature columns, for each of which NC1 to NC4 are also measured."""
        return {}

    def diagnostics(self) -> dict[str, float]:
        """Numbers to record after each epoch, as `train/<name>`."""
        return {}

    def caveat(self) -> str | None:
        """A warning about this trial, which the report prints below its tables."""
        return None

"""What every method provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ncray.core.options import Component
from ncray.data.batches import Batch
from ncray.data.dataset import NO_VALIDATION, Facts
from ncray.data.table import Data
from ncray.plugin.setup import Setup


@dataclass(frozen=True)
class Phase:
    name: str
    epochs: int
    has_model: bool = True
    """False while the network that will predict is yet to be trained: nothing is measured then."""


class Method(Component, nn.Module, ABC):
    """A method owns its networks and optimisers, and is written as if for one worker.

    Make all of them in `__init__`, through `setup`. Whatever else shapes a later step, such as a
    per-sample table, must be a buffer: parameters, buffers and optimisers are what a checkpoint holds.
    """

    bias_labels: ClassVar[tuple[str, ...]] = ()
    """The splits whose bias labels it trains on: `train`, `val`, both or neither."""
    batches_per_step: ClassVar[int] = 1
    """`step` gets this many batches as one."""
    phase: Phase
    """Set by the loop."""

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__()
        self.options, self.setup = options, setup

    @classmethod
    def skip_reason(cls, options: Any, facts: Facts) -> str | None:
        """Why the method cannot apply, in which case its trials are skipped."""
        if "val" in cls.bias_labels and facts.validation == NO_VALIDATION:
            return "it trains on the validation split, and there is none"
        if "val" in cls.bias_labels and facts.bias_labels != "true":
            return "it needs true bias labels, and the data has none"
        if cls.bias_labels and facts.bias_labels == "none":
            return "it needs bias labels, and the data has none (`stand_in_labels: true` makes some up)"
        return None

    @classmethod
    def plan_note(cls, options: Any, data: Data) -> str | None:
        """What it infers from the data, for the plan to say. Raises `InputError` if an option misfits."""
        return None

    @classmethod
    def phases(cls, options: Any, epochs: int) -> list[Phase]:
        """Patience and selection start in the last one."""
        return [Phase("main", epochs)]

    def begin_epoch(self, epochs_done: int) -> None:
        """`epochs_done` counts within `self.phase`, so it is 0 when a phase begins."""

    def order(self, generator: torch.Generator) -> Tensor:
        """The training rows of one epoch, which the loop cuts into batches."""
        return torch.randperm(len(self.setup.train), generator=generator)

    @abstractmethod
    def step(self, batch: Batch) -> Tensor:
        """Train on one global batch and return the loss. Reads nothing back to the host."""

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """The input of the test-time head."""

    @abstractmethod
    def head(self) -> tuple[Tensor, Tensor | None]:
        """The test-time head's K×d weight, and its bias. Predictions and NC both come from these two."""

    def feature_parts(self) -> dict[str, slice]:
        """Columns of the features that get NC1 to NC4 of their own."""
        return {}

    def diagnostics(self) -> dict[str, float]:
        """Numbers to record after each epoch, as `train/<name>`."""
        return {}

    def caveat(self) -> str | None:
        """What went amiss in this trial, for the tables to say."""
        return None

"""The base class and the registry of transforms, with which a plug-in changes each training batch."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from ncray.core.options import Component, Registry


class Transform(Component, ABC):
    """A change to each training batch. It comes after `train.augment`, and before normalisation."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Change a whole batch of n × 3 × size × size images, whose pixels run from 0 to 1."""


TRANSFORMS = Registry[Transform]("transform")

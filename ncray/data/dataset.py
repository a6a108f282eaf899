"""What every dataset provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from ncray._options import Part
from ncray.store.locations import Locations

Validation = Literal["unbiased", "biased", "aligned only", "none"]


@dataclass(frozen=True)
class Split:
    images: Tensor
    """uint8, n × height × width × 3."""
    labels: Tensor
    groups: Tensor
    """The bias attribute's value for each image."""

    def __post_init__(self) -> None:
        if not 0 < len(self.images) == len(self.labels) == len(self.groups):
            raise ValueError("a split needs at least one image, and a label and a group for each")

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Data:
    splits: dict[str, Split]
    """`train` and `test`, and `val` unless there is none."""
    classes: int
    groups: int
    aligned_group: tuple[int, ...] | None
    """The group that the shortcut ties to each class."""


class Dataset(Part, ABC):
    recipes: ClassVar[dict[str, dict[str, Any]]]
    """Partial sweeps by name. `default` applies unless the sweep names another."""
    headline: ClassVar[str] = "acc_unbiased"
    ratio_means: ClassVar[str] = "the share of training samples that conflict with the shortcut"

    def __init__(self, options: Any, locations: Locations) -> None:
        self.options = options
        self.locations = locations

    @abstractmethod
    def validation(self, ratio: float) -> Validation:
        """What the validation split holds. Needs no data."""

    def achieved_ratio(self, ratio: float) -> float:
        """The ratio that whole numbers of samples come to. Needs no data."""
        return ratio

    @abstractmethod
    def missing(self) -> str | None:
        """What `prepare` would have to fetch, if anything."""

    @abstractmethod
    def prepare(self) -> str:
        """Fetch and check the source data, and return its fingerprint. Runs before any trial."""

    @abstractmethod
    def load(self, ratio: float, seed: int) -> Data:
        """The splits that one trial sees. Downloads nothing."""

"""What every dataset provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import Component, ComponentConfig
from ncray.core.text import percent
from ncray.data.table import UNKNOWN, BiasLabels, Data

NO_VALIDATION, ALIGNED_ONLY, UNLABELLED = "none", "aligned only", "unlabelled"
SHORTCUT = "the share of training samples that conflict with the shortcut"


class MissingData(InputError):
    """A run stops at this, and a dry run lists it."""


@dataclass(frozen=True)
class Facts:
    """What decides which methods and selection rules can apply. The defaults stand in for missing data."""

    validation: str = "unseen"
    bias_labels: BiasLabels = "true"
    tied: bool = True
    """Each class has a group that a shortcut ties to it."""

    @classmethod
    def of(cls, data: Data) -> Self:
        return cls(_validation(data), data.bias_labels, tied=data.aligned_group is not None)


def _validation(data: Data) -> str:
    if "val" not in data.splits:
        return NO_VALIDATION
    if UNKNOWN in data.splits["val"].groups:
        return UNLABELLED
    if data.splits["val"].clean_labels is not None:
        return "partly relabelled"
    share = data.conflicting_share("val")
    if share is None:
        return "held-out"
    return ALIGNED_ONLY if share == 0 else "unbiased" if share >= 0.9 * (1 - 1 / data.groups) else "biased"


class Dataset(Component, ABC):
    recipes: ClassVar[dict[str, dict[str, Any]]]
    """Partial sweeps by name. `default` applies unless the sweep names another."""
    headline: ClassVar[str] = "acc_unbiased"
    private: ClassVar[bool] = False
    """Its images may be of patients, so a report leaves them out."""
    ratios: ClassVar[tuple[float | None, ...] | None] = None
    """Those of a release, with `None` for the data as it is. A generated set takes any ratio."""

    def __init__(self, options: Any, locations: Locations) -> None:
        self.options = options
        self.locations = locations

    @classmethod
    def default_recipe(cls, entry: ComponentConfig) -> str:
        """The ETF-Debias code trains each type of Corrupted CIFAR-10 in its own way."""
        return "type1" if "type1" in cls.recipes and str(entry.get("type")) == "1" else "default"

    @property
    def ratio_means(self) -> str:
        return SHORTCUT

    def relabelled_group(self) -> str | None:
        """Whose positives a ratio relabels, if it is one of label bias."""
        return None

    def check(self, ratio: float | None) -> None:
        """Refuse a ratio that it cannot have. Needs no data."""
        if self.ratios is None and ratio is None:
            raise InputError(f"{self.name} is generated at a bias ratio, so it needs one")
        if self.ratios is not None and ratio not in self.ratios:
            raise InputError(f"{self.name} has no ratio {percent(ratio)}. {offer(self.ratios)}")

    def expected_facts(self) -> Facts:
        """What is known without the data."""
        return Facts(NO_VALIDATION) if getattr(self.options, "validation", None) == NO_VALIDATION else Facts()

    @abstractmethod
    def load(self, ratio: Any, seed: int, side: int, prepare: bool = True) -> Data:
        """The splits that one trial sees, with images from files decoded at `side` pixels.

        Without `prepare`, nothing is downloaded, unpacked or decoded that the cache lacks.
        """


def offer(ratios: tuple[float | None, ...]) -> str:
    if ratios == (None,):
        return "It comes as it is: give its entry `bias_ratios: none`."
    return f"It has {', '.join(map(percent, ratios))}."

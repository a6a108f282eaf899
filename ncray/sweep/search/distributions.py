"""A setting whose value a search draws, such as `lr: {loguniform: [1e-4, 1e-2]}`."""

import math
from dataclasses import dataclass
from typing import Any, Self

from ncray.core.errors import InputError
from ncray.core.options import canonical
from ncray.core.seeds import derive_seed

KINDS = ("uniform", "loguniform", "randint", "choice")


def kind_of(value: Any) -> str | None:
    """The kind of distribution that `value` spells, or `None` if it is an ordinary value."""
    if isinstance(value, dict) and len(value) == 1:
        kind = canonical(*value).replace("_", "")
        return kind if kind in KINDS else None
    return None


@dataclass(frozen=True)
class Distribution:
    kind: str
    values: tuple[Any, ...]  # The bounds or the choices.

    @classmethod
    def between(cls, kind: str, bounds: Any, where: str) -> Self:
        """Make a distribution from `[low, high]`, and refuse bounds that do not suit its kind."""
        kinds, noun = ((int,), "whole numbers") if kind == "randint" else ((int, float), "numbers")
        if not (
            isinstance(bounds, list)
            and len(bounds) == 2
            and all(type(bound) in kinds and abs(bound) < 1e100 for bound in bounds)
        ):
            raise InputError(f"{where}: {kind} takes two {noun}, [low, high], got {bounds!r}")
        low, high = bounds
        if low >= high:
            raise InputError(f"{where}: the bounds of {kind} are reversed or equal. The lower comes first.")
        if kind == "loguniform" and low <= 0:
            raise InputError(f"{where}: loguniform needs bounds above zero")
        return cls(kind, (low, high))

    def draw(self, seed: int, setting: str, candidate: int) -> Any:
        """Draw a value. It depends only on the arguments, so all methods get the same draws for a setting."""
        return self._at(derive_seed(seed, "search", setting, candidate) / 2**32)

    @property
    def middle(self) -> Any:
        """The median of a range, or the first of the choices."""
        return self._at(0 if self.kind == "choice" else 0.5)

    def _at(self, share: float) -> Any:
        if self.kind == "choice":
            return self.values[int(share * len(self.values))]
        low, high = self.values
        if self.kind == "randint":
            return low + int(share * (high - low))
        value = low + share * (high - low) if self.kind == "uniform" else low * (high / low) ** share
        # Round to few digits, so that a paper can print the exact value. A narrow range gets more.
        digits = 3 + max(0, int(math.log10(max(abs(low), abs(high)) / (high - low))))
        return min(max(float(f"{value:.{digits}g}"), low), high)

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(shown, self.values))})"


def shown(value: Any) -> str:
    """A value as text. A component without options is shown by its name."""
    if isinstance(value, dict) and set(value) == {"name"}:
        return value["name"]
    return str(list(value) if isinstance(value, tuple) else value)


def found_in(tree: Any, prefix: str = "") -> dict[str, Distribution]:
    """All distributions in the tree, by their dotted names."""
    if isinstance(tree, dict):
        return {
            name: distribution
            for key, item in tree.items()
            for name, distribution in found_in(item, f"{prefix}{key}.").items()
        }
    return {prefix.removesuffix("."): tree} if isinstance(tree, Distribution) else {}


def filled(tree: Any, values: dict[str, Any], prefix: str = "") -> Any:
    """Return the tree with each distribution replaced by the value under its dotted name."""
    if isinstance(tree, dict):
        return {key: filled(item, values, f"{prefix}{key}.") for key, item in tree.items()}
    return values[prefix.removesuffix(".")] if isinstance(tree, Distribution) else tree

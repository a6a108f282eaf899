"""Several shortcuts at once. Methods see the crossing of their attributes, and each is also scored alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class Factor(NamedTuple):
    """One of the attributes that are crossed to make the groups."""

    group_names: Sequence[str]
    of_group: Sequence[int]  # For each group of the crossing, this attribute's group.
    aligned: Sequence[int] | None = None  # For a shortcut, its group that is tied to each class.

    def groups(self, crossed_n: NDArray[Any]) -> NDArray[np.int64]:
        """Each sample's group under this attribute. A sample whose crossed group is −1 keeps that."""
        return np.array([*self.of_group, -1])[crossed_n]

    def summed(self, counts_kg: NDArray[Any]) -> NDArray[Any]:
        """Turn counts by class and crossed group into counts by class and this attribute's group."""
        return counts_kg @ np.eye(len(self.group_names), dtype=np.int64)[list(self.of_group)]


Factors = Mapping[str, Factor]  # By the attribute's name. It is empty for data with one attribute.


def from_json(saved: Mapping[str, Sequence[Any]]) -> dict[str, Factor]:
    return {name: Factor(*fields) for name, fields in saved.items()}


def tied_cells(aligned_k: Sequence[int], groups: int, factors: Iterable[Factor] = ()) -> dict[str, Mask]:
    """Masks of the (class, group) cells that are `aligned` with every shortcut, and `conflicting` with all.

    With several shortcuts, a cell that goes against only some of them is in neither.
    """
    aligned_kg = np.array(aligned_k)[:, None] == np.arange(groups)
    conflicting_kg = ~aligned_kg
    for factor in factors:
        conflicting_kg &= np.array(factor.aligned)[:, None] != np.array(factor.of_group)
    return {"aligned": aligned_kg, "conflicting": conflicting_kg}

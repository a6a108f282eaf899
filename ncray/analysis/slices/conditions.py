"""Simple conditions on a table's columns, such as `site = B` or `age > 60`, and those that mark a slice."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from ncray.analysis.slices.evidence import LEVEL, p_of_excess

Mask = NDArray[np.bool_]
_LEAST_PATIENTS = 5  # A rarer value says little, and may name someone.
_SIDES = ("≤", ">")
_MOST_VALUES, _LEAST_LEAD = 100, 0.2
_LIKE_THE_LABEL = 0.95


class Condition(NamedTuple):
    column: str
    relation: str  # One of =, ≤, > and "is missing".
    value: Any = None

    def holds(self, table: pd.DataFrame) -> Mask:
        cells = table[self.column]
        if self.relation == "is missing":
            return cells.isna().to_numpy()
        compare = {"=": cells.eq, "≤": cells.le, ">": cells.gt}[self.relation]
        return compare(self.value).fillna(False).to_numpy(bool)

    def __str__(self) -> str:
        value = f"{self.value:g}" if isinstance(self.value, float) else self.value
        return f"{self.column} {self.relation}" + ("" if value is None else f" {value}")


def conditions_on(table: pd.DataFrame, units_n: NDArray[Any]) -> list[Condition]:
    """The conditions worth trying: each common value of a column of names, and each decile of numbers."""

    def every() -> Iterator[Condition]:
        for column, cells in table.items():
            if pd.api.types.is_float_dtype(cells):
                cuts = cells.dropna().quantile(np.arange(1, 10) / 10, interpolation="lower").dropna().unique()
                yield from (Condition(str(column), side, float(cut)) for cut in cuts for side in _SIDES)
            else:
                yield from (
                    Condition(str(column), "=", name) for name in cells.value_counts().index[:_MOST_VALUES]
                )
            yield Condition(str(column), "is missing")

    return [each for each in every() if len(np.unique(units_n[each.holds(table)])) >= _LEAST_PATIENTS]


def label_like(table: pd.DataFrame, labels_n: NDArray[Any]) -> list[str]:
    """The columns that nearly give the label away, as a diagnosis or its lab value does."""
    classes = len(np.unique(labels_n))

    def balanced_accuracy(cells: "pd.Series[Any]") -> float:
        if pd.api.types.is_float_dtype(cells):
            tree = DecisionTreeClassifier(max_leaf_nodes=classes + 1, class_weight="balanced", random_state=0)
            ranks_n1 = cells.rank().to_numpy()[:, None]  # A tree cannot hold every float64.
            values_n = tree.fit(ranks_n1, labels_n).apply(ranks_n1)
        else:
            values_n = pd.factorize(cells)[0]
        return float(pd.crosstab(values_n, labels_n, normalize="columns").max(axis=1).sum() / classes)

    return [str(name) for name, cells in table.items() if balanced_accuracy(cells) >= _LIKE_THE_LABEL]


def matrix_of(conditions: Sequence[Condition], table: pd.DataFrame) -> Mask:
    """Whether each condition holds, with a row for each sample."""
    return np.array([each.holds(table) for each in conditions], bool).reshape(len(conditions), len(table)).T


class Trait(NamedTuple):
    """A condition that sets a slice apart, and the shares of the samples in and outside it that meet it."""

    condition: Condition
    inside: float
    outside: float

    def __str__(self) -> str:
        return f"{self.condition} ({self.inside:.0%} against {self.outside:.0%})"


def traits_of(members_n: Mask, table: pd.DataFrame, units_n: NDArray[Any]) -> list[Trait]:
    """For each column that sets these samples apart, its best condition. The largest lead comes first."""
    conditions, best = conditions_on(table, units_n), dict[str, Trait]()
    traits = [
        (Trait(condition, holds_n[members_n].mean(), holds_n[~members_n].mean()), holds_n)
        for condition, holds_n in zip(conditions, matrix_of(conditions, table).T, strict=True)
    ]
    for trait, holds_n in sorted(traits, key=lambda pair: pair[0].outside - pair[0].inside):
        is_new = trait.condition.column not in best and trait.inside - trait.outside >= _LEAST_LEAD
        if is_new and p_of_excess(holds_n, members_n, units_n) * len(conditions) <= LEVEL:
            best[trait.condition.column] = trait
    return list(best.values())

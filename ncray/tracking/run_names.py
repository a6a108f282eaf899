"""The names of MLflow's runs. What differs among them comes first, because its lists cut long names short."""

import re
from collections.abc import Sequence

from ncray.core.text import percent
from ncray.store.plan import Cell, swept_within


class RunNames:
    def __init__(self, cells: Sequence[Cell]) -> None:
        # Only cells of one dataset and model are compared, because whole recipes differ between those.
        self._swept = swept_within(cells, lambda cell: (cell.dataset, cell.model))
        self._varies = [len(set(values)) > 1 for values in zip(*map(_axes, cells), strict=True)]

    def of(self, cell: Cell, which: str) -> str:
        """`which` is such as `seed 0` or `mean of 3`. What all runs share goes last, in brackets."""
        axes = list(zip(_axes(cell), self._varies, strict=True))
        differing = [name for name, varies in axes if varies]
        after_method = int(self._varies[0])
        differing[after_method:after_method] = cell.spell(dict.fromkeys([*cell.drawn, *self._swept(cell)]))
        shared = ", ".join(name for name, varies in axes if not varies)
        return f"{' '.join(differing)[:180]} {which}{shared and f' ({shared})'}".lstrip()


def is_from_first_releases(name: str, cell: Cell) -> bool:
    """They did not record the names that they gave, so only the form tells one from a user's own."""
    start = re.escape(f"{cell.method} {percent(cell.bias_ratio)} ")
    end = re.escape(f" ({cell.dataset}, {cell.model_label})")
    return bool(re.fullmatch(rf"{start}(seed \d+|mean of \d+|candidate)( \S+=.*)?{end}", name))


def _axes(cell: Cell) -> tuple[str, ...]:
    return cell.method, percent(cell.bias_ratio), cell.dataset, cell.model_label

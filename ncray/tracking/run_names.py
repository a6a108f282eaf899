"""The names of MLflow's runs. What differs among runs comes first, because MLflow cuts long names short."""

from collections.abc import Sequence

from ncray.core.text import percent
from ncray.store.plan import Cell, swept_within


class RunNames:
    def __init__(self, cells: Sequence[Cell]) -> None:
        # Only cells of one dataset and model are compared, as recipes differ by dataset and model.
        self._swept = swept_within(cells, lambda cell: (cell.dataset, cell.model))
        self._varies = [len(set(values)) > 1 for values in zip(*map(_axes, cells), strict=True)]

    def of(self, cell: Cell, which: str) -> str:
        """The name of one of the cell's runs. What all runs share goes last, in brackets.

        `which` tells the cell's runs apart, as in `seed 0` or `mean of 3`.
        """
        axes = list(zip(_axes(cell), self._varies, strict=True))
        differing = [name for name, varies in axes if varies]
        after_method = int(self._varies[0])
        differing[after_method:after_method] = cell.spell(dict.fromkeys([*cell.drawn, *self._swept(cell)]))
        shared = ", ".join(name for name, varies in axes if not varies)
        return f"{' '.join(differing)[:180]} {which}{shared and f' ({shared})'}".lstrip()


def _axes(cell: Cell) -> tuple[str, ...]:
    return cell.method, percent(cell.bias_ratio), cell.dataset, cell.model_label

"""The method that the others in a table are compared with."""

from collections.abc import Sequence

from ncray.core.errors import InputError, unknown
from ncray.core.options import canonical
from ncray.results.layout import MARKS, Layout
from ncray.results.plan import Cell

_USUAL_BASELINE = "vanilla"


def check_baseline(layouts: Sequence[Layout], given: str, where: str) -> None:
    if not any(_named(layout, given) for layout in layouts):
        columns = {_unmarked(column) for layout in layouts for column in layout.columns}
        raise InputError(f"{where}: {unknown('method', given, columns)}")
    for layout in layouts:
        if len(named := _named(layout, given)) > 1:
            choices = ", ".join(repr(_unmarked(column)) for column in named)
            raise InputError(f"{where}: {given} has several variants. Name one of {choices}.")


def baseline_column(layout: Layout, given: str | None = None) -> str:
    """The given method's column, or else vanilla's, or else the first."""
    return [*_named(layout, given or _USUAL_BASELINE), *_named(layout, _USUAL_BASELINE), *layout.columns][0]


def _unmarked(column: str) -> str:
    return "".join(letter for letter in column if letter not in MARKS.values())


def _named(layout: Layout, given: str) -> list[str]:
    wanted = canonical(_unmarked(given))
    cells = {column: cell for row in layout.cells.values() for column, cell in row.items()}
    exact = [column for column in cells if canonical(_unmarked(column)) == wanted]
    return exact or [column for column, cell in cells.items() if wanted in _other_names(layout, column, cell)]


def _other_names(layout: Layout, column: str, cell: Cell) -> list[str]:
    """A column also goes by its method, and by its name with the options that it has in some row."""
    spelt = (row[column].spell(layout.by_row[column]) for row in layout.cells.values() if column in row)
    return [cell.method, *(canonical(" ".join([_unmarked(column), *options])) for options in spelt)]

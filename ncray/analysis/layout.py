"""Which cell stands where in a table: dataset, model and ratio down, methods across."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ncray.analysis.display import METHODS, RAW, DisplayNames, distinct
from ncray.core.errors import InputError, unknown
from ncray.core.options import canonical
from ncray.core.text import percent
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import DATA, OF_A_METHOD, Cell, Plan, varying

RowKey = tuple[str, ...]
T = TypeVar("T")
MARKS = {"train": "†", "val": "‡"}  # A method gets the mark of each split whose bias labels it uses.

# Always shown in a column's name.
_FORMS = {"method.groups": "guessed", "method.settings": "authors", "method.target": "label"}
_USUAL_BASELINE = "vanilla"
_THE_REST = ("...", "…")  # In an order, this stands for the columns that it does not name.


@dataclass(frozen=True)
class Layout:
    """The rows and columns of one block. The report makes each kind of table once for each layout."""

    title: str
    headings: list[str]  # The headings of the left-hand columns, which name each row.
    columns: list[str]
    rows: dict[RowKey, dict[str, int]]  # For each row and column, an index into `plan.cells`.
    unequal: list[str]  # The settings that differ within a row, though no column's name shows it.
    by_row: dict[str, list[str]]  # For each column, the method's options that differ from row to row.
    cells: dict[RowKey, dict[str, Cell]]  # Like `rows`, with the cells themselves.
    block: str  # The block's name, or "" for the sweep's main table.
    options: dict[str, list[str]]  # For each column, the method's options that its name shows.
    names: DisplayNames = RAW
    old_names: dict[str, str] = field(default_factory=dict)  # The original of each name in a renamed row.

    @property
    def all_cells(self) -> list[Cell]:
        return [cell for row in self.cells.values() for cell in row.values()]

    def has_column(self, given: str) -> bool:
        """Whether a method or variant, spelt as in a sweep file, is in this table."""
        return bool(_named(self, given))

    def only(self, is_wanted: Callable[[Cell], bool]) -> "Layout":
        """The layout with only these cells, and the rows and columns that have one."""
        by_row = ((row, {n: c for n, c in spot.items() if is_wanted(c)}) for row, spot in self.cells.items())
        cells = {row: spot for row, spot in by_row if spot}
        rows = {row: {column: self.rows[row][column] for column in spot} for row, spot in cells.items()}
        columns = [column for column in self.columns if any(column in spot for spot in cells.values())]
        return replace(self, columns=columns, cells=cells, rows=rows)

    def titled(self, what: str) -> str:
        """The title of a table or figure that shows `what`.

        In print, the main table's title leaves out the sweep's name, unless `names:` gives it one.
        """
        if self.names.for_print and not self.block and self.title not in self.names.own.values():
            return what[0].upper() + what[1:]
        return f"{self.title}: {what}"

    def file_name(self, kind: str, row: RowKey = ()) -> str:
        return " ".join([kind, self.block, *(self.old_names.get(name, name) for name in row)])

    def renamed(self, names: DisplayNames) -> "Layout":
        """The same layout under display names. File names do not change."""
        first = {column: cell for row in self.cells.values() for column, cell in row.items()}
        columns = distinct(
            {
                column: names.variant(first[column].method, marks(first[column]), self.options[column])
                for column in self.columns
            },
            taken=("margin", "images"),  # Some tables add these columns.
        )
        new = {name: names.text(name) for row in self.rows for name in row[2:]}
        new = distinct(new | {name: names.of(name) for row in self.rows for name in row[:2]})

        def moved(rows: dict[RowKey, dict[str, T]]) -> dict[RowKey, dict[str, T]]:
            return {
                tuple(new[name] for name in row): {columns[old]: entry for old, entry in entries.items()}
                for row, entries in rows.items()
            }

        return replace(
            self,
            title=names.text(self.title),
            headings=[*self.headings[:3], *map(names.text, self.headings[3:])],
            columns=list(columns.values()),
            rows=moved(self.rows),
            cells=moved(self.cells),
            by_row={columns[old]: options for old, options in self.by_row.items()},
            options={columns[old]: options for old, options in self.options.items()},
            names=names,
            old_names={shown: old for old, shown in new.items()},
        )

    def label(self, row: RowKey) -> str:
        """A row in words: its dataset, model, ratio and any settings that set it apart."""
        settings = zip(self.headings[3:], row[3:], strict=True)
        named = [f"{name.removeprefix('dataset.')} {value}" for name, value in settings if value != "–"]
        ratio = [] if row[2] == "none" else [f"ratio {row[2]}"]
        return ", ".join([*row[:2], *ratio, *named])


def marks(cell: Cell) -> str:
    """The marks, † or ‡, of the splits whose bias labels the cell's method trains on."""
    return "".join(mark for split, mark in MARKS.items() if split in cell.bias_labels)


def with_undeclared_marks(plan: Plan, folder: OutputFolder) -> Plan:
    """Return the plan with `bias_labels` extended by those that plug-ins read without declaring them."""

    def marked(cell: Cell) -> Cell:
        results = (folder.trial(key).result() for key in cell.trials.values() if cell.plugins and key)
        read = {split for result in results if result for split in result.undeclared_bias_labels}
        return cell.model_copy(update={"bias_labels": sorted({*cell.bias_labels, *read})}) if read else cell

    return plan.model_copy(update={"cells": list(map(marked, plan.cells))})


def legend(cells: Iterable[Cell]) -> list[str]:
    """A sentence to explain each mark that these cells carry."""
    used = {split for cell in cells for split in cell.bias_labels}
    names = {"train": "training", "val": "validation"}
    return [f"{MARKS[split]} Trains on the {names[split]} split's bias labels." for split in sorted(used)]


def layouts(plan: Plan) -> list[Layout]:
    """A layout for each of the plan's tables: the main one, and those of named blocks."""
    tables: dict[str, dict[int, Cell]] = defaultdict(dict)
    for number, cell in enumerate(plan.cells):
        for name in cell.tables:
            tables[name][number] = cell
    return [_in_order(_layout(name, name or plan.name, cells), plan) for name, cells in tables.items()]


def _in_order(layout: Layout, plan: Plan) -> Layout:
    """The layout with its columns in the plan's order. Those that it does not name keep their own."""
    if not plan.order:
        return layout
    ranks: dict[str, int] = {}
    for rank, name in enumerate(plan.order):
        for column in _named(layout, _original(name, plan)):
            ranks.setdefault(column, rank)
    rest = next((rank for rank, name in enumerate(plan.order) if name in _THE_REST), len(plan.order))
    columns = sorted(layout.columns, key=lambda column: ranks.get(column, rest))

    def ordered(rows: dict[RowKey, dict[str, T]]) -> dict[RowKey, dict[str, T]]:
        return {row: {name: spot[name] for name in columns if name in spot} for row, spot in rows.items()}

    return replace(layout, columns=columns, rows=ordered(layout.rows), cells=ordered(layout.cells))


def _original(name: str, plan: Plan) -> str:
    """The name that `names:` has replaced by this one, or else the name itself."""
    return next((old for old, new in plan.names.items() if new == name), name)


def check_order(plan: Plan, where: str, methods: Collection[str] = ()) -> None:
    """Raise if the plan's order has a name of no column. It may name any of `methods` that is not run."""
    tables, absent = layouts(plan) if plan.order else [], {*methods} - {cell.method for cell in plan.cells}
    for name in plan.order:
        original = _original(name, plan)
        is_absent = {canonical(original), canonical(original.partition(" ")[0])} & absent
        if not (name in _THE_REST or is_absent or any(_named(layout, original) for layout in tables)):
            columns = {_unmarked(column) for layout in tables for column in layout.columns}
            raise InputError(f"{where}: {unknown('method', name, columns)}")


def _row(cell: Cell) -> RowKey:
    return cell.dataset, cell.searched.get("train.model", cell.model_label), percent(cell.bias_ratio)


def _form(cell: Cell) -> tuple[object, ...]:
    return cell.method, *(cell.details.get(name) == value for name, value in _FORMS.items())


def _options_varying(cells: Iterable[Cell]) -> list[str]:
    return [name for name in varying(list(cells)) if name.startswith(OF_A_METHOD)]


def _naming_options(cells: Iterable[Cell]) -> dict[object, list[str]]:
    """The options that the columns' names show, for each form of a method: those that differ within a row."""
    neighbours = defaultdict(list)
    for cell in cells:
        neighbours[_form(cell), _row(cell)].append(cell)
    options: dict[object, dict[str, None]] = defaultdict(dict)
    for (form, _), row_cells in neighbours.items():
        always = (name for name, value in _FORMS.items() if row_cells[0].details.get(name) == value)
        options[form] |= dict.fromkeys([*always, *_options_varying(row_cells)])
    return {form: list(names) for form, names in options.items()}


def _layout(block: str, title: str, cells: dict[int, Cell]) -> Layout:
    options = _naming_options(cells.values())
    spots: dict[tuple[RowKey, str], list[int]] = defaultdict(list)
    spelt: dict[str, list[str]] = {}
    for number, cell in cells.items():
        named = (name for name in options[_form(cell)] if name in cell.details)
        shown = [f"{name.removeprefix('method.')}={cell.details[name]}" for name in named]
        column = RAW.variant(cell.method, marks(cell), shown)
        spots[_row(cell), column].append(number)
        spelt[column] = shown

    def varying_within(groups: Iterable[Iterable[int]]) -> list[str]:
        names = (name for group in groups for name in varying([cells[number] for number in group]))
        return [name for name in dict.fromkeys(names) if not name.startswith(OF_A_METHOD)]

    splitting = varying_within(spots.values())
    if DATA not in splitting and any(DATA in cell.origin for cell in cells.values()):
        splitting.append(DATA)  # Methods that saw different data never share a row.
    rows: dict[RowKey, dict[str, int]] = defaultdict(dict)
    for (row, column), numbers in spots.items():
        for number in numbers:
            values = (cells[number].details.get(name) for name in splitting)
            rows[*row, *("–" if value is None else str(value) for value in values)][column] = number
    columns = list(dict.fromkeys(column for _, column in spots))
    unequal = varying_within(row.values() for row in rows.values())
    cells_by_row = {
        row: {column: cells[number] for column, number in spot.items()} for row, spot in rows.items()
    }
    by_row = {
        column: _options_varying(row[column] for row in cells_by_row.values() if column in row)
        for column in columns
    }
    headings = ["dataset", "model", "ratio", *splitting]
    return Layout(title, headings, columns, dict(rows), unequal, by_row, cells_by_row, block, spelt)


def check_baseline(layouts: Sequence[Layout], given: str, where: str) -> None:
    """Raise if `given` names no column, or several columns of one table."""
    if not any(_named(layout, given) for layout in layouts):
        columns = {_unmarked(column) for layout in layouts for column in layout.columns}
        raise InputError(f"{where}: {unknown('method', given, columns)}")
    for layout in layouts:
        if len(named := _named(layout, given)) > 1:
            choices = ", ".join(repr(_unmarked(column)) for column in named)
            raise InputError(f"{where}: {given} has several variants. Name one of {choices}.")


def baseline_column(layout: Layout, given: str | None = None) -> str:
    """The given method's column, or else vanilla's, or else that of the first method in the sweep."""
    _, first = min((number, column) for row in layout.rows.values() for column, number in row.items())
    return [*_named(layout, given or _USUAL_BASELINE), *_named(layout, _USUAL_BASELINE), first][0]


def _unmarked(column: str) -> str:
    return "".join(letter for letter in column if letter not in MARKS.values())


def _named(layout: Layout, given: str) -> list[str]:
    wanted = canonical(_unmarked(given))
    cells = {column: cell for row in layout.cells.values() for column, cell in row.items()}
    wanted = next((name for name, printed in METHODS.items() if canonical(printed) == wanted), wanted)
    exact = [column for column in cells if canonical(_unmarked(column)) == wanted]
    return exact or [column for column, cell in cells.items() if wanted in _other_names(layout, column, cell)]


def _other_names(layout: Layout, column: str, cell: Cell) -> list[str]:
    """The other names of a column: its method, and its name with the options that it has in some row."""
    spelt = (row[column].spell(layout.by_row[column]) for row in layout.cells.values() if column in row)
    return [cell.method, *(canonical(" ".join([_unmarked(column), *options])) for options in spelt)]

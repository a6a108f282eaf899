"""Which cell stands where in a table: dataset, model and ratio down, methods across."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ncray.core.text import percent
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Cell, Plan, varying

RowKey = tuple[str, ...]
MARKS = {"train": "†", "val": "‡"}  # A method gets the mark of each split whose bias labels it uses.


@dataclass(frozen=True)
class Layout:
    """The rows and columns of one block. The report makes each kind of table once for each layout."""

    title: str
    headings: list[str]  # These head the left-hand columns, which name each row.
    columns: list[str]
    rows: dict[RowKey, dict[str, int]]  # This maps each row and column to an index into `plan.cells`.
    unequal: list[str]  # These settings differ within a row, though no column's name shows it.
    cells: dict[RowKey, dict[str, Cell]]  # This is `rows` with the cells themselves.
    block: str  # This is the block's name, or "" for the sweep's main table.

    @property
    def all_cells(self) -> list[Cell]:
        return [cell for row in self.cells.values() for cell in row.values()]

    def file_name(self, kind: str, row: RowKey = ()) -> str:
        return " ".join([kind, self.block, *row])

    def label(self, row: RowKey) -> str:
        settings = zip(self.headings[3:], row[3:], strict=True)
        named = [f"{name.removeprefix('dataset.')} {value}" for name, value in settings if value != "–"]
        ratio = [] if row[2] == "none" else [f"ratio {row[2]}"]
        return ", ".join([*row[:2], *ratio, *named])


def marks(cell: Cell) -> str:
    return "".join(mark for split, mark in MARKS.items() if split in cell.bias_labels)


def with_undeclared_marks(plan: Plan, folder: OutputFolder) -> Plan:
    """A plug-in may have read bias labels that it does not declare."""

    def marked(cell: Cell) -> Cell:
        results = (folder.trial(key).result() for key in cell.trials.values() if cell.plugins and key)
        read = {split for result in results if result for split in result.undeclared_bias_labels}
        return cell.model_copy(update={"bias_labels": sorted({*cell.bias_labels, *read})}) if read else cell

    return plan.model_copy(update={"cells": list(map(marked, plan.cells))})


def legend(cells: Iterable[Cell]) -> list[str]:
    used = {split for cell in cells for split in cell.bias_labels}
    names = {"train": "training", "val": "validation"}
    return [f"{MARKS[split]} Trains on the {names[split]} split's bias labels." for split in sorted(used)]


def layouts(plan: Plan) -> list[Layout]:
    tables: dict[str, dict[int, Cell]] = defaultdict(dict)
    for number, cell in enumerate(plan.cells):
        for name in cell.tables:
            tables[name][number] = cell
    return [_layout(name, name or plan.name, cells) for name, cells in tables.items()]


def _layout(block: str, title: str, cells: dict[int, Cell]) -> Layout:
    options = [name for name in varying(list(cells.values())) if name.startswith("method.")]
    spots: dict[tuple[RowKey, str], list[int]] = defaultdict(list)
    for number, cell in cells.items():
        shown = [
            f"{name.removeprefix('method.')}={cell.details[name]}" for name in options if name in cell.details
        ]
        key = (cell.dataset, cell.searched.get("train.model", cell.model_label), percent(cell.bias_ratio))
        spots[key, " ".join([cell.method + marks(cell), *shown])].append(number)

    def varying_within(groups: Iterable[Iterable[int]]) -> list[str]:
        names = (name for group in groups for name in varying([cells[number] for number in group]))
        return [name for name in dict.fromkeys(names) if not name.startswith("method.")]

    splitting = varying_within(spots.values())
    rows: dict[RowKey, dict[str, int]] = defaultdict(dict)
    for (row, column), numbers in spots.items():
        for number in numbers:
            values = (cells[number].details.get(name) for name in splitting)
            rows[*row, *("–" if value is None else str(value) for value in values)][column] = number
    columns = list(dict.fromkeys(column for _, column in spots))
    unequal = varying_within(row.values() for row in rows.values())
    own = {row: {column: cells[number] for column, number in spot.items()} for row, spot in rows.items()}
    return Layout(title, ["dataset", "model", "ratio", *splitting], columns, dict(rows), unequal, own, block)

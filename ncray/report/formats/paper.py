"""Arranging a table as papers do, for LaTeX and the page.

Names that all lines share move into the caption, and the others head groups of rows. The number of seeds is
stated once, and only entries that depart from it get a mark.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from ncray.core.text import plural
from ncray.report.document import Table, TableEntry, letters

# Headings whose values are clear without them.
_SELF_EVIDENT = ("dataset", "data", "model", "method", "metric", "of", "time")
_ABSENT = ("–", "none")


class Number(NamedTuple):
    """A table's entry as a paper prints it."""

    main: str = ""
    small: str = ""  # The deviation, the interval or a remark.
    mark: str = ""  # The letters of its footnotes, with commas between them.
    bold: bool = False
    underlined: bool = False


class Label(NamedTuple):
    """The name of a row or a column."""

    group: str  # Neighbours with one group share a heading. "" gets none.
    name: str


@dataclass(frozen=True)
class Grid:
    """A table's body: its numbers, the labels of its rows and columns, and the heading in the corner."""

    corner: str
    rows: list[Label]
    columns: list[Label]
    numbers: list[list[Number]]

    def turned(self) -> "Grid":
        """The grid with its rows and columns exchanged."""
        return Grid("", self.columns, self.rows, [list(row) for row in zip(*self.numbers, strict=True)])

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> "Grid":
        numbers = [row[columns] for row in self.numbers[rows]]
        return replace(self, rows=self.rows[rows], columns=self.columns[columns], numbers=numbers)


class PaperTable(NamedTuple):
    """A table as a paper prints it."""

    title: str
    caption: list[str]  # The sentences that follow the title.
    grid: Grid
    marks: dict[str, str]  # Each footnote, by its letter.
    notes: list[str]


def arranged(table: Table) -> PaperTable:
    columns = [column for column in table.columns if column not in table.asides]
    shared, corner, labels = _labels(table)
    groups = list(dict.fromkeys(label.group for label in labels))
    order = sorted(range(len(labels)), key=lambda number: groups.index(labels[number].group))
    entries = [[table.lines[number].entries.get(name, TableEntry()) for name in columns] for number in order]
    all_entries = [entry for row in entries for entry in row]
    seeds = max((entry.estimate.n for entry in all_entries if entry.estimate and entry.caveat), default=0)
    free, marks = islice(letters(), len(table.footnotes), None), dict[str, str]()

    def remarks(entry: TableEntry) -> list[str]:
        return [part for part in entry.caveat.split(", ") if part not in ("", f"n={seeds}")]

    scored = [remarks(entry) for entry in all_entries if entry.caveat]
    of_all = (
        [part for part in scored[0] if all(part in entry_remarks for entry_remarks in scored)]
        if len(scored) > 1
        else []
    )

    def number(entry: TableEntry) -> Number:
        caveat = ", ".join(part for part in remarks(entry) if part not in of_all)
        if caveat and caveat not in marks:
            marks[caveat] = next(free)
        main, spread = _split(entry.value)
        small = " ".join(filter(None, [spread, entry.remark and f"({entry.remark})"]))
        mark = ",".join([*entry.letters, marks[caveat]] if caveat else entry.letters)
        return Number(main, small, mark, entry.bold, entry.underlined)

    numbers = [list(map(number, row)) for row in entries]
    grid = Grid(corner, [labels[place] for place in order], [Label("", name) for name in columns], numbers)
    exceptions = ", unless marked" if any(caveat.startswith("n=") for caveat in marks) else ""
    counted = [f"Over n={plural(seeds, 'seed')}{exceptions}."]
    underlined = (
        ", and the second best is underlined." if any(entry.underlined for entry in all_entries) else "."
    )
    notes = [note[:-1] + underlined if note.startswith("Bold is") else note for note in table.notes]
    return PaperTable(
        f"{table.title}: {shared}" if shared else table.title,
        [*(counted if seeds else []), *table.epoch_rules],
        grid,
        table.footnotes | {letter: caveat for caveat, letter in marks.items()},
        [f"Every entry: {', '.join(of_all)}.", *notes] if of_all else notes,
    )


def _split(value: str) -> tuple[str, str]:
    """Split a value into its main number and its deviation or interval, with proper minus signs."""
    value = re.sub(r"(?<![\w.])-(?=\d)", "−", value)
    match = re.fullmatch(r"(\S+) (± \S+|\[.*\])", value)
    return (match[1], match[2].replace("± ", "±")) if match else (value, "")


def _labels(table: Table) -> tuple[str, str, list[Label]]:
    """The words that all lines share, the heading above the rows' names, and each line's label."""
    lines, places = [line.names for line in table.lines], range(len(table.headings))

    def words(names: Sequence[str], chosen: Sequence[int]) -> str:
        pairs = ((table.headings[place], names[place]) for place in chosen if names[place] not in _ABSENT)
        return ", ".join(name if heading in _SELF_EVIDENT else f"{heading} {name}" for heading, name in pairs)

    varying = [place for place in places if len({names[place] for names in lines}) > 1] or [0]
    shared = words(lines[0], [place for place in places if place not in varying])

    def grouped(stub: int) -> list[Label]:
        others = [place for place in varying if place != stub]
        return [Label(words(names, others), names[stub]) for names in lines]

    def groups(stub: int) -> int:
        return len({label.group for label in grouped(stub)})

    # The first name that varies always heads the groups. Of the rest, the stub leaves the fewest.
    stub = min(reversed(varying[1:] or varying), key=groups)
    if len(varying) > 1 and groups(stub) == len(lines):
        return shared, "", [Label("", words(names, varying)) for names in lines]
    return shared, table.headings[stub], grouped(stub)

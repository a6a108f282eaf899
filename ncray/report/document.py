"""What a report is made of. Everything here is plain text, which each format escapes in its own way."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from string import ascii_lowercase
from typing import TYPE_CHECKING, NamedTuple

from ncray.analysis.statistics import Estimate
from ncray.store.plan import Cell

if TYPE_CHECKING:
    import matplotlib.figure


class Footnote(NamedTuple):
    """What a reader must know about an entry's data or, if `method` is given, about that method's trials."""

    text: str
    method: str = ""


@dataclass(frozen=True)
class TableEntry:
    """What a table shows in one line and column."""

    value: str = ""
    remark: str = ""  # Shown in brackets after the value.
    caveat: str = ""  # The number of seeds, and what is amiss. Papers show it as a mark.
    bold: bool = False
    underlined: bool = False
    estimate: Estimate | None = None
    p: float = math.nan  # `estimate` and `p` are unrounded, for `table.csv`.
    footnotes: tuple[Footnote, ...] | None = None  # An entry that is no score has `None`.
    letters: tuple[str, ...] = ()  # The letters of its footnotes, but for those that every score has.

    @property
    def bracket(self) -> str:
        return ", ".join(filter(None, (self.remark, self.caveat)))

    @property
    def after_value(self) -> str:
        return f" ({self.bracket})" * bool(self.bracket) + f" [{','.join(self.letters)}]" * bool(self.letters)

    def __str__(self) -> str:
        return self.value + self.after_value


class Line(NamedTuple):
    """One line of a table: the names on its left, and its entries."""

    names: list[str]
    entries: dict[str, TableEntry]  # By column. A missing column is left blank.


@dataclass(frozen=True)
class Table:
    name: str  # The stem of the table's file names.
    title: str
    headings: list[str]  # The headings of the left-hand columns, which hold each line's names.
    columns: list[str]
    lines: list[Line]
    notes: list[str]
    epoch_rules: list[str] = field(default_factory=list)  # Notes that belong in a paper's caption.
    asides: dict[str, str] = field(default_factory=dict)  # Columns that papers leave out, with their notes.
    footnotes: dict[str, str] = field(default_factory=dict)  # By letter.

    @property
    def all_notes(self) -> list[str]:
        footnotes = (f"[{letter}] {text}." for letter, text in self.footnotes.items())
        return [*footnotes, *self.epoch_rules, *self.notes, *self.asides.values()]

    def rows(self, columns: list[str] | None = None, lines: slice = slice(None)) -> Iterator["TableRow"]:
        """The rows for display. Leading names are left blank where they repeat the row above."""
        above: list[str] = []
        for names, entries in self.lines[lines]:
            repeats = len(names) > 1 and names[:-1] == above[:-1]
            shown = [""] * (len(names) - 1) + names[-1:] if repeats else names
            yield TableRow(shown, [entries.get(column, TableEntry()) for column in columns or self.columns])
            above = names

    def fitted(self, room: int, width: Callable[[TableEntry], int]) -> "Table":
        """If the table is wider than `room`, move the names that all lines share into its title."""
        places = range(len(self.headings))
        shared = [place for place in places[:-1] if len({line.names[place] for line in self.lines}) == 1]
        if not shared or len(self.panels(room, width)) == 1:
            return self
        moved = ", ".join(f"{self.headings[place]} {self.lines[0].names[place]}" for place in shared)
        kept = [place for place in places if place not in shared]
        lines = [Line([names[place] for place in kept], entries) for names, entries in self.lines]
        headings = [self.headings[place] for place in kept]
        return replace(self, title=f"{self.title}; {moved}", headings=headings, lines=lines)

    def panels(self, room: int, width: Callable[[TableEntry], int]) -> list[list[str]]:
        """Divide the columns into panels that each fit into `room` characters."""
        names = zip(self.headings, *(line.names for line in self.lines), strict=True)
        room -= sum(3 + max(map(len, texts)) for texts in names)
        panels: list[list[str]] = []
        left = 0
        for column in self.columns:
            entries = (line.entries.get(column, TableEntry()) for line in self.lines)
            needed = 3 + max([len(column), *map(width, entries)])
            if needed > left:
                panels.append([])
                left = room + 3
            panels[-1].append(column)
            left -= needed
        return panels


def letters() -> Iterator[str]:
    """The marks of footnotes: a to z, then aa, ab and so on."""
    return ("".join(word) for length in count(1) for word in product(ascii_lowercase, repeat=length))


class TableRow(NamedTuple):
    """A line as it is displayed, with an entry for every column shown."""

    names: list[str]
    entries: list[TableEntry]


class CannotDraw(Exception):
    """A figure cannot be drawn. The report shows the message in its place, so it must name no file."""


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    draw: Callable[[], "matplotlib.figure.Figure"]  # Called only when the figure is written.
    cells: Sequence[tuple[str, Cell]]  # Labelled cells. A change to one has the figure drawn again.
    can_lead: bool = False  # The first figure that can lead stands at the top of the page.
    is_final: Callable[[], bool] = lambda: True  # False if a later report may fill a gap in the figure.


@dataclass(frozen=True)
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    verbatim: str = ""  # Text that is shown as it is, such as BibTeX.

    def without(self, table: Table, figure: Figure | None) -> "Section":
        return replace(
            self,
            tables=[each for each in self.tables if each is not table],
            figures=[each for each in self.figures if each is not figure],
        )


class Front(NamedTuple):
    """The words of the page's first screen."""

    title: str
    status: str
    attention: list[str]
    findings: list[str]

"""What a report is made of. Everything here is plain text, which each format escapes in its own way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from ncray.results.statistics import Estimate

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class TableEntry:
    value: str = ""
    remark: str = ""
    """Shown in brackets, such as the seed count."""
    bold: bool = False
    estimate: Estimate | None = None
    p: float = math.nan
    """These two are the unrounded numbers, for `table.csv`."""

    def __str__(self) -> str:
        return f"{self.value} ({self.remark})" if self.remark else self.value


class Line(NamedTuple):
    names: list[str]
    entries: dict[str, TableEntry]
    """By column. One that is absent is blank."""


@dataclass(frozen=True)
class Table:
    name: str
    """For its files."""
    title: str
    headings: list[str]
    """Of the columns that name a line."""
    columns: list[str]
    lines: list[Line]
    notes: list[str]

    def rows(self, columns: list[str] | None = None, lines: slice = slice(None)) -> Iterator["TableRow"]:
        """For reading: the names that lead a line are blank where they all repeat the line above."""
        above: list[str] = []
        for names, entries in self.lines[lines]:
            repeats = len(names) > 1 and names[:-1] == above[:-1]
            shown = [""] * (len(names) - 1) + names[-1:] if repeats else names
            yield TableRow(shown, [entries.get(column, TableEntry()) for column in columns or self.columns])
            above = names

    def fitted(self, room: int, width: Callable[[TableEntry], int]) -> "Table":
        """If it is too wide, names that all lines share move into the title."""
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
        """As many columns side by side as fit into `room` characters, and the rest in further panels."""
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


class TableRow(NamedTuple):
    names: list[str]
    entries: list[TableEntry]


class CannotDraw(Exception):
    """Its message takes the figure's place, and names no file."""


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    draw: Callable[[], "matplotlib.figure.Figure"]
    """Called only when the figure is written. Any error becomes a note."""


@dataclass(frozen=True)
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

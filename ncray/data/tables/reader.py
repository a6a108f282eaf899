"""A table's rows as records, wherever its header stands and however its headings are spelt."""

import csv
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ncray.core.errors import InputError, unknown
from ncray.data.files.tree import has_image_suffix
from ncray.data.tables import files
from ncray.data.tables.files import Lines
from ncray.data.tables.values import Absent, heading, meaning, plain

T = TypeVar("T")
_LINES_ABOVE_HEADER = 50
_LIKE_A_FILE = re.compile(r"[0-9./\\]")
_NEVER_IN_TEXT = re.compile(r"[\x00-\x08\x0e-\x19]")


class Header:
    """A table's column names. Columns are looked up by `heading`, which ignores case and spacing."""

    def __init__(self, table: object, names: Sequence[str], row_word: str = "line") -> None:
        self.names, self._table, self.row_word = list(names), table, row_word
        self._headings = list(map(heading, names))
        self.places = {name: place for place, name in enumerate(self._headings)}

    def place(self, column: str) -> int:
        return self.places[heading(column)]

    def require(self, *columns: str) -> None:
        """Raise unless each of these columns occurs exactly once."""
        for column in columns:
            if heading(column) not in self.places:
                raise InputError(f"{self._table}: {unknown('column', column, filter(None, self.names))}")
            if self._headings.count(heading(column)) > 1:
                raise InputError(f"{self._table} has two columns named {column}. Rename one.")


@dataclass(frozen=True)
class Record:
    """One row of a table, with the file and the line that it came from."""

    path: Path
    line: int
    absent: Absent
    _cells: list[str]
    header: Header

    def __contains__(self, column: str) -> bool:
        return heading(column) in self.header.places

    def beside(self, other: "Record | None", header: Header) -> "Record":
        """This row, and then the cells of a row of another table. `header` heads them all."""
        return self.followed_by(other._cells if other else [], header)

    def followed_by(self, cells: list[str], header: Header) -> "Record":
        """This row, with a cell for each of its headings, and then `cells`."""
        padded = [self.text(place) for place in range(len(self.header.names))]
        return self.with_cells(padded + cells, header)

    def with_cells(self, cells: list[str], header: Header) -> "Record":
        return replace(self, _cells=cells, header=header)

    def place(self, beside: "Record") -> str:
        """The row's line for a message, and its file if `beside` is from another file."""
        return f"{self.header.row_word} {self.line}" + (
            "" if self.path == beside.path else f" of {self.path.name}"
        )

    def text(self, column: str | int) -> str:
        """The cell as written, by its column's name or number. A cell beyond the row's end is empty."""
        place = column if isinstance(column, int) else self.header.places[heading(column)]
        return self._cells[place] if place < len(self._cells) else ""

    def value(self, column: str) -> str | None:
        """The normalised value, or `None` for an empty cell or a word such as N/A."""
        text = self.text(column)
        value = plain(text)
        return None if self.absent.holds(column, text, value) else value

    def present(self, column: str) -> str:
        """The cell's normalised value. A cell without a value is an error."""
        if (value := self.value(column)) is None:
            raise self.fault(f"{column} has no value")
        return value

    def one_of(self, column: str, meanings: Mapping[str, T]) -> T:
        """What `meanings` maps the cell's value to. A missing or unknown value is an error."""
        if (value := self.present(column)) not in meanings:
            raise self.fault(unknown(column, self.text(column), meanings))
        return meanings[value]

    def choice(self, column: str, meanings: Mapping[str, T]) -> T | None:
        """Like `one_of`, but `None` for a cell without a value."""
        return None if self.value(column) is None else self.one_of(column, meanings)

    def left_of(self, column: str) -> str:
        """The text in the column before `column`, for a column that has no heading."""
        return self.text(self.header.places[heading(column)] - 1)

    def fault(self, cause: str) -> InputError:
        """An error that names this row's file and line."""
        return InputError(f"{self.path}, {self.header.row_word} {self.line}: {cause}")


def column_in_dispute(records: Sequence[Record], columns: Iterable[str]) -> str | None:
    """The first of the columns in which the rows differ."""

    def has_two_values(column: str) -> bool:
        return len({meaning(record.value(column) or "") for record in records}) > 1

    return next(filter(has_two_values, columns), None) if len(records) > 1 else None


class Unique:
    """Refuses an ID that comes twice."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._lines: dict[object, int] = {}

    def add(self, record: Record, value: T) -> T:
        if (first := self._lines.setdefault(value, record.line)) != record.line:
            raise record.fault(f"the {self._what} {value} is repeated from line {first}")
        return value


@dataclass
class TableReader:
    """Reads the tables of one dataset, and collects what the user should be told about them."""

    encoding: str | None = None
    absent: Absent = field(default_factory=Absent)
    notes: list[str] = field(default_factory=list)
    names_an_image: Callable[[str], bool] = has_image_suffix  # A line that names an image is no header.
    advice_on_header: str = "Add a line that names its columns."
    _headings: set[str] = field(default_factory=set)

    def read(
        self, path: Path, columns: Sequence[str], has_more: bool = False, names: Sequence[str] | None = None
    ) -> list[Record]:
        """The rows below the first line that names all `columns`, without empty rows and repeated headers.

        `has_more` says that another table will add columns to these. `names` head a table without a header.
        """
        header, lines = self._headed(path, names) if names else self._from_header_on(path, columns)
        self._headings |= set(map(heading, header))
        if not has_more:
            self._check_declared(path, header)
        return list(self._records(path, header, lines, columns))

    def _headed(self, path: Path, names: Sequence[str]) -> tuple[list[str], Lines]:
        """Take the first delimiter or sheet that gives most of the top lines a cell for each name."""
        widths = []
        for lines in files.readings(path, self.encoding, self.notes, or_spaces=True).values():
            with suppress(csv.Error):  # The table has another delimiter.
                top = list(itertools.islice((line for line in lines if any(line[1])), _LINES_ABOVE_HEADER))
                widths.append(statistics.mode([len(cells) for _, cells in top] or [0]))
                filled = max((at for _, cells in top for at, cell in enumerate(cells, 1) if cell), default=0)
                if len(names) in (widths[-1], filled):
                    # A title, or a header that the table has after all, is no row.
                    rows = itertools.dropwhile(lambda line: self._is_above_rows(line[1], names), top)
                    return list(names), itertools.chain(rows, lines)
        raise InputError(f"`columns` has {len(names)} names, and {path} has {max(widths, default=0)} columns")

    def _is_above_rows(self, cells: Sequence[str], names: Sequence[str]) -> bool:
        is_title = sum(map(bool, cells)) == 1 and not any(map(self.names_an_image, cells))
        return is_title or list(map(heading, cells[: len(names)])) == list(map(heading, names))

    def _from_header_on(self, path: Path, columns: Sequence[str]) -> tuple[list[str], Lines]:
        """The header that names all `columns` and the lines below it, with any delimiter or in any sheet."""
        wanted, headed, seen = set(map(heading, columns)), {}, []
        for reading, lines in files.readings(path, self.encoding, self.notes).items():
            try:
                for _, cells in itertools.islice(lines, _LINES_ABOVE_HEADER):
                    seen.append(cells)
                    if wanted <= set(map(heading, cells)):
                        headed[reading] = (cells, lines)
                        break
            except csv.Error:  # The table has another delimiter.
                continue
        if len(headed) > 1:
            sheets = ", ".join(headed)
            raise InputError(f"{path} has those columns in more than one sheet ({sheets}). Keep one.")
        if not headed:
            raise self._no_header(path, columns, seen)
        ((header, lines),) = headed.values()
        suspect = header[list(map(heading, header)).index(heading(columns[0]))]
        self._refuse_a_row(path, header, suspect if self._is_a_listed_file(suspect) else None)
        return header, lines

    def _is_a_listed_file(self, cell: str) -> bool:
        """Whether the cell names an image file.

        A plain word is taken for a heading unchecked, since looking for its file would walk the folder.
        """
        return bool(_LIKE_A_FILE.search(cell)) and self.names_an_image(cell)

    def _refuse_a_row(self, path: Path, header: Sequence[str], image: str | None) -> None:
        """Refuse a supposed header in which `image` was found, because that line is a row of data."""
        if image and list(header) != list(map(str, range(len(header)))):  # pandas numbers its columns so.
            raise InputError(
                f"{path} seems to have no header, since its first line names the image {image}. "
                f"{self.advice_on_header}"
            )

    def _check_declared(self, path: Path, header: list[str]) -> None:
        """Check that each column that `na_values` or `real_values` names is in a table read so far."""
        for option, given in (("na_values", self.absent.declared), ("real_values", self.absent.real)):
            for column in given if isinstance(given, Mapping) else ():
                if heading(column) not in self._headings:
                    raise InputError(f"{path}: {option}: {unknown('column', column, filter(None, header))}")

    def read_words(self, path: Path, columns: Sequence[str]) -> list[Record]:
        """Read CelebA's space-separated lists. Their header, if any, does not name the first column."""
        numbered = enumerate(files.text_of(path, self.encoding, self.notes).splitlines(), 1)
        lines = [(number, words) for number, line in numbered if (words := line.split())]
        stated = lines.pop(0)[1][0] if lines and len(lines[0][1]) == 1 else ""
        header = [columns[0], *lines.pop(0)[1]] if lines and columns[1] in lines[0][1] else list(columns)
        if any(column not in header for column in columns) or any(
            len(words) != len(header) for _, words in lines
        ):
            raise InputError(
                f"{path} should have the columns {', '.join(columns)}, and equally many in every line"
            )
        if stated.isdecimal() and int(stated) != len(lines):
            self.notes.append(f"{path.name} has {len(lines):,} rows, but its first line says {int(stated):,}")
        return list(self._records(path, header, iter(lines), columns))

    def _no_header(self, path: Path, columns: Sequence[str], seen: list[list[str]]) -> InputError:
        """The error that best explains why none of the `seen` lines names all `columns`."""
        if any(_NEVER_IN_TEXT.search(cell) for cells in seen for cell in cells):
            kind = f"a binary {path.suffix} file" if path.suffix else "a binary file"
            return InputError(
                f"{path} is {kind}, or text in an encoding that `encoding` must name. "
                "Save the table as CSV or .xlsx."
            )
        wanted = set(map(heading, columns))
        nearest = max(
            seen, key=lambda cells: (len(wanted & set(map(heading, cells))), len(cells)), default=[]
        )
        first = next((cells for cells in seen if len(cells) == len(nearest)), [])
        lacks_all = wanted.isdisjoint(map(heading, first))
        images = (
            cell for cell in first if has_image_suffix(cell) or (lacks_all and self._is_a_listed_file(cell))
        )
        self._refuse_a_row(path, first, next(images, None))
        absent = next(column for column in columns if heading(column) not in map(heading, nearest))
        hint = f" Note that {self.notes[-1]}." if self.notes else ""
        return InputError(f"{path}: {unknown('column', absent, filter(None, nearest))}{hint}")

    def _records(
        self, path: Path, header: list[str], lines: Lines, wanted: Sequence[str]
    ) -> Iterator[Record]:
        columns, line = Header(path, header), 0
        columns.require(*wanted)
        places = [columns.places[heading(column)] for column in wanted]
        filled = []
        try:
            for line, cells in lines:
                is_header = all(cells[place : place + 1] == [header[place]] for place in places)
                if any(cells) and not is_header:
                    filled.append((line, cells))
        except csv.Error as error:
            raise InputError(
                f"{path}, after line {line}: a quote is left open or misplaced ({error})"
            ) from None
        usual = statistics.mode([len(cells) for _, cells in filled] or [0])
        for line, cells in filled:
            record = Record(path, line, self.absent, cells, columns)
            too_long = any(cells[len(header) :]) or len(cells) > max(usual, len(header))
            # A line with a single cell is a remark, such as a total. Readers treat its values as missing.
            if too_long or 1 < len(cells) < min(1 + max(places), usual):
                raise record.fault(
                    f"{len(cells)} cells under a header of {len(header)}. "
                    "Is a delimiter missing, or in a value?"
                )
            yield record

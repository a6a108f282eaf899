"""Tables as people save them: CSV with any usual delimiter and encoding, or .xlsx."""

import csv
import functools
import io
import itertools
import re
import statistics
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from ncray.core.errors import InputError, unknown
from ncray.core.files import as_text

T = TypeVar("T")
Lines = Iterator[tuple[int, list[str]]]
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_ABSENT = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "?", "-", "unknown"))
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?")


def plain(text: str) -> str:
    """Normalise text for comparison. Case and spacing are ignored, and `1`, `1.0` and `1,0` are equal."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").casefold().split()).removesuffix(
        "."
    )
    return re.sub(r"^([-+]?[0-9]+)[.,]0{1,2}$", r"\1", text)


@functools.cache
def _heading(text: str) -> str:
    return re.sub(r"[-_ ]", "", plain(text))


@dataclass(frozen=True)
class Record:
    path: Path
    line: int
    _cells: list[str]
    _columns: dict[str, int]

    def __contains__(self, column: str) -> bool:
        return _heading(column) in self._columns

    def text(self, column: str | int) -> str:
        place = column if isinstance(column, int) else self._columns[_heading(column)]
        return self._cells[place] if place < len(self._cells) else ""

    def value(self, column: str | int) -> str | None:
        """The normalised value, or `None` for an empty cell or a word such as N/A."""
        value = plain(self.text(column))
        return None if value in _ABSENT else value

    def number(self, column: str) -> Decimal | None:
        value = self.value(column)
        if value is None:
            return None
        if re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", value):
            raise self.fault(
                f"{column} is {value}, whose comma may mark decimals or thousands. Use a point, or neither."
            )
        if not _NUMBER.fullmatch(value):
            raise self.fault(f"{column} is {self.text(column)!r}, which is not a number")
        return Decimal(value.replace(",", "."))

    def present(self, column: str) -> str:
        if (value := self.value(column)) is None:
            raise self.fault(f"{column} has no value")
        return value

    def one_of(self, column: str, meanings: Mapping[str, T]) -> T:
        if (value := self.present(column)) not in meanings:
            raise self.fault(unknown(column, self.text(column), meanings))
        return meanings[value]

    def choice(self, column: str, meanings: Mapping[str, T]) -> T | None:
        return None if self.value(column) is None else self.one_of(column, meanings)

    def left_of(self, column: str) -> str:
        """The text in the column before `column`, for a column that has no heading of its own."""
        return self.text(self._columns[_heading(column)] - 1)

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")


class Unique:
    """Refuses an ID that comes twice."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._lines: dict[object, int] = {}

    def add(self, record: Record, value: T) -> T:
        if (first := self._lines.setdefault(value, record.line)) != record.line:
            raise record.fault(f"the {self._what} {value} is repeated from line {first}")
        return value


def read_table(path: Path, columns: Sequence[str]) -> list[Record]:
    """The rows below the first line that names all `columns`, without empty rows and repeated headers."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    readings = _sheets(content, path) if content.startswith(b"PK\x03\x04") else _delimited(content)
    wanted, found, seen = set(map(_heading, columns)), {}, []
    for reading, lines in readings.items():
        try:
            for _, cells in itertools.islice(lines, _LINES_ABOVE_HEADER):
                seen.append(cells)
                if wanted <= set(map(_heading, cells)):
                    found[reading] = (cells, lines)
                    break
        except csv.Error:  # The table has another delimiter.
            continue
    if len(found) > 1:
        raise InputError(f"{path} has those columns in more than one sheet ({', '.join(found)}). Keep one.")
    if not found:
        nearest = max(
            seen, key=lambda cells: (len(wanted & set(map(_heading, cells))), len(cells)), default=[]
        )
        absent = next(column for column in columns if _heading(column) not in map(_heading, nearest))
        raise InputError(f"{path}: {unknown('column', absent, filter(None, nearest))}")
    ((header, lines),) = found.values()
    return list(_records(path, header, lines, columns))


def read_words(path: Path, columns: Sequence[str]) -> list[Record]:
    """Read CelebA's space-separated lists. Their header, if any, does not name the first column."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [(number, words) for number, line in enumerate(text.splitlines(), 1) if (words := line.split())]
    if lines and len(lines[0][1]) == 1:
        del lines[0]
    header = [columns[0], *lines.pop(0)[1]] if lines and columns[1] in lines[0][1] else list(columns)
    if any(column not in header for column in columns) or any(
        len(words) != len(header) for _, words in lines
    ):
        raise InputError(
            f"{path} should have the columns {', '.join(columns)}, and equally many in every line"
        )
    return list(_records(path, header, iter(lines), columns))


def _records(path: Path, header: list[str], lines: Lines, wanted: Iterable[str]) -> Iterator[Record]:
    headings = list(map(_heading, header))
    for column in wanted:
        if headings.count(_heading(column)) > 1:
            raise InputError(f"{path} has two columns named {column}. Rename one.")
    columns, line = {heading: place for place, heading in enumerate(headings)}, 0
    filled = []
    try:
        for line, cells in lines:
            if any(cells) and cells != header:
                filled.append((line, cells))
    except csv.Error as error:
        raise InputError(f"{path}, after line {line}: a quote is left open or misplaced ({error})") from None
    usual = statistics.mode([len(cells) for _, cells in filled] or [0])
    needed = 1 + max(columns[_heading(column)] for column in wanted)
    for line, cells in filled:
        record = Record(path, line, cells, columns)
        too_long = any(cells[len(header) :]) or len(cells) > max(usual, len(header))
        # A line with a single cell is a remark, such as a total. Readers treat its values as missing.
        if too_long or 1 < len(cells) < min(needed, usual):
            raise record.fault(
                f"{len(cells)} cells under a header of {len(header)}. Is a delimiter missing, or in a value?"
            )
        yield record


def _delimited(content: bytes) -> dict[str, Lines]:
    try:
        text = as_text(content)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")

    def lines(delimiter: str) -> Lines:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)

    return {delimiter: lines(delimiter) for delimiter in _DELIMITERS}


def _sheets(content: bytes, path: Path) -> dict[str, Lines]:
    import openpyxl  # This is slow to import.

    def cells(row: Sequence[object]) -> list[str]:
        return ["" if cell is None else str(cell).strip() for cell in row]

    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable .xlsx file: {error}") from None
    return {sheet.title: enumerate(map(cells, sheet.values), 1) for sheet in book.worksheets}

"""A table's file as lines of cells: delimited text, a workbook or Parquet, compressed or not."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ncray.core.errors import InputError, first_line
from ncray.core.files import UNICODE, as_text
from ncray.core.text import some
from ncray.data.files import archives

Lines = Iterator[tuple[int, list[str]]]
COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
}
_DELIMITERS = ",;\t|"
# Only these are tried, because a table has too few words to guess other encodings.
_ENCODINGS = (*UNICODE, "cp1252", "latin_1")  # Excel writes cp1252, and Latin-1 fits any bytes.
_MOST_BYTES = 2**30


def readings(path: Path, encoding: str | None, notes: list[str], or_spaces: bool = False) -> dict[str, Lines]:
    """The lines of each sheet, or the lines as each delimiter would cut them."""
    content = _content(path)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        return _sheets(content, path)
    if content.startswith(b"PAR1\x15"):
        return {"": _parquet(content, path)}
    text = _text(content, path, encoding, notes)
    csv.field_size_limit(_MOST_BYTES)  # A cell may hold a whole document.

    def lines(delimiter: str) -> Lines:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)

    return {delimiter: lines(delimiter) for delimiter in _DELIMITERS + " " * or_spaces}


def text_of(path: Path, encoding: str | None, notes: list[str]) -> str:
    """The file's text, decompressed and decoded."""
    return _text(_content(path), path, encoding, notes)


def _content(path: Path) -> bytes:
    """The table's bytes, from a plain file, a compressed file or an archive of one file."""

    def limited(file: IO[bytes]) -> bytes:
        with file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InputError(f"{path} holds over 1 GB, which is the limit for a table")
        return content

    try:
        if not archives.is_archive(path):
            return limited(COMPRESSIONS.get(path.suffix.lower(), _uncompressed)(path))
        names = [name for name, _, _ in archives.members(path) if not PurePosixPath(name).match(".*")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it, and name the table with `path`.")
        return next(limited(file) for name, _, file in archives.members(path) if name in names)
    except (OSError, lzma.LZMAError, *archives.FAULTS) as error:
        cause = getattr(error, "strerror", None) or f"it is cut short, or is no {path.suffix} file"
        raise InputError(f"cannot read {path}: {cause}") from None


def _uncompressed(path: Path) -> IO[bytes]:
    return path.open("rb")


def _text(content: bytes, path: Path, encoding: str | None, notes: list[str]) -> str:
    try:
        text, used = as_text(content, [encoding] if encoding else _ENCODINGS)
    except UnicodeError:
        raise InputError(f"{path} is not in the encoding {encoding}. Correct `encoding`.") from None
    if not encoding and used not in UNICODE:
        notes.append(
            f"a table is not UTF-8, and was read as {used} (Western European). If its words look wrong, "
            "name another, as in `encoding: cp1251` or `encoding: shift_jis`"
        )
    return text


def _sheets(content: bytes, path: Path) -> dict[str, Lines]:
    import openpyxl  # Slow to import.

    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(
            _other_kind(content, path) or f"{path} is not a readable .xlsx file: {error}"
        ) from None
    return {sheet.title: _rows(sheet) for sheet in book.worksheets}


def _parquet(content: bytes, path: Path) -> Lines:
    import pyarrow  # Slow to import.
    from pyarrow import parquet

    try:
        table = parquet.read_table(pyarrow.BufferReader(content))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {first_line(error)}") from None
    # As an array, a float32 keeps the few digits that a CSV file would show.
    columns = (
        column.to_numpy() if column.type == pyarrow.float32() else column.to_pylist()
        for column in table.columns
    )
    return enumerate(map(_cells, itertools.chain([table.column_names], zip(*columns, strict=True))), 1)


def _cells(row: Sequence[object]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _other_kind(content: bytes, path: Path) -> str | None:
    """The error message for a whole zip that is no workbook, or else `None`. Many formats are zips inside."""
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except zipfile.BadZipFile:
        return None
    if "xl/workbook.xml" in names:
        return None
    if all(name.endswith(".npy") for name in names):
        return f"{path} holds NumPy arrays, and is no table. The dataset `arrays` reads it."
    return f"{path} is a zip of {some(names, 3)}, and no table. Save the table as CSV, .xlsx or Parquet."


def _rows(sheet: Any) -> Lines:
    rows = [_cells(row) for row in sheet.values]
    # A merged cell shows its value beside every row that it spans, but stores it only in the first.
    for merged in sheet.merged_cells.ranges:
        top, column = merged.min_row - 1, merged.min_col - 1
        for row in rows[top + 1 : merged.max_row]:
            row[column] = rows[top][column]
    return enumerate(rows, 1)

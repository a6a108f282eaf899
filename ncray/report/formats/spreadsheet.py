"""Tables and frames as CSV, in which no text can be taken for a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import pandas as pd
import pydantic_core

from ncray.report.document import Entry, Table

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?")


def as_text(value: Any) -> Any:
    """A spreadsheet shows what follows an apostrophe as it is."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_frame(frame: pd.DataFrame, file: BinaryIO) -> None:
    """pandas describes the rows. The metrics, which come last, are too many for it."""
    metrics = [name for name in frame.columns if "/" in name]
    described = frame.drop(columns=metrics)
    for name in described.select_dtypes(["object", "string"]):
        risky = {value: as_text(value) for value in described[name].unique() if as_text(value) is not value}
        if risky:
            described[name] = described[name].replace(risky)
    file.write(_csv([list(frame.columns)]).encode())
    for start in range(0, len(frame), 20_000):
        rows = slice(start, start + 20_000)
        # A NUL ends each row, since a quoted text may hold a line break.
        left = described[rows].to_csv(index=False, header=False, lineterminator="\r\n\0").encode()
        parts = [left.split(b"\r\n\0")[:-1], *([_numbers(frame[rows][metrics])] if metrics else [])]
        file.writelines(b",".join(row) + b"\n" for row in zip(*parts, strict=True))


def _numbers(frame: pd.DataFrame) -> list[bytes]:
    """A JSON array of numbers is a CSV row in brackets, and pydantic writes it ten times as fast."""
    rows = frame.to_numpy().tolist()
    return [pydantic_core.to_json(row, inf_nan_mode="null")[1:-1].replace(b"null", b"") for row in rows]


def laid_out(table: Table) -> str:
    """As it is printed, with its title and notes below."""
    header = table.headings + table.columns
    lines = [
        [*names, *(str(entries.get(name, "")) for name in table.columns)] for names, entries in table.lines
    ]
    notes = [[note] + [""] * (len(header) - 1) for note in ("", table.title, *table.notes)]
    return _csv([header, *lines, *notes])


def entry_by_entry(tables: Mapping[str, Table]) -> str:
    """For programs: a row for each entry of every table, with its unrounded numbers."""

    def numbers(entry: Entry) -> list[Any]:
        values = (*(entry.estimate or [math.nan] * 4), entry.p)
        return ["" if math.isnan(value) else value for value in values]

    header = ["table", "title", "row", "column", "text", "bold", "n", "mean", "std", "ci95", "p"]
    rows = [
        [name, table.title, " | ".join(names), column, str(entry), entry.bold, *numbers(entry)]
        for name, table in tables.items()
        for names, entries in table.lines
        for column, entry in entries.items()
    ]
    return _csv([header, *rows])


def _csv(rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()

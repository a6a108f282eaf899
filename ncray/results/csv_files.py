"""Writing CSV in which a spreadsheet cannot mistake the user's text for a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import pandas as pd
import pydantic_core

from ncray.scoring.names import is_metric

_ROWS_AT_ONCE = 5_000
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?")


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that looks like a formula, so that a spreadsheet shows it as text."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_frame(frame: pd.DataFrame, file: BinaryIO) -> None:
    """pandas writes the descriptive columns. It is too slow for the metrics, which `_numbers` writes."""
    metrics = list(filter(is_metric, frame.columns))
    described = frame.drop(columns=metrics)
    for name in described.select_dtypes(["object", "string"]):
        risky = {value: as_text(value) for value in described[name].unique() if as_text(value) is not value}
        if risky:
            described[name] = described[name].replace(risky)
    file.write(csv_text([list(frame.columns)]).encode())
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        # A NUL marks the end of each row, because quoted text may contain a line break.
        left = described[rows].to_csv(index=False, header=False, lineterminator="\r\n\0").encode()
        parts = [left.split(b"\r\n\0")[:-1], *([_numbers(frame[rows][metrics])] if metrics else [])]
        file.writelines(b",".join(row) + b"\n" for row in zip(*parts, strict=True))


def _numbers(frame: pd.DataFrame) -> list[bytes]:
    """A JSON array without its brackets is a CSV row, and pydantic writes it ten times as fast as pandas."""
    rows = (row.tolist() for row in frame.to_numpy().copy(order="C"))
    return [pydantic_core.to_json(row, inf_nan_mode="null")[1:-1].replace(b"null", b"") for row in rows]


def csv_text(rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()

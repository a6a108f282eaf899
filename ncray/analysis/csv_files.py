"""Writing a sweep's CSV files, in which a spreadsheet cannot mistake the user's text for a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import pandas as pd
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ncray.analysis.frames import Frames
from ncray.scoring.names import is_metric, split_of
from ncray.store.memo import is_current, stamp
from ncray.store.output_folder import TABLES, OutputFolder
from ncray.store.plan import Plan, varying
from ncray.store.ranking import candidate_results

_ROWS_AT_ONCE = 1_000
_FLOATS = TypeAdapter(list[float])  # It writes NaN and infinity as null.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?")


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that looks like a formula, so that a spreadsheet shows it as text."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_frame(frame: pd.DataFrame, file: BinaryIO) -> None:
    """Write a frame as CSV. pandas is too slow for the metrics, so `_numbers` writes those."""
    metrics = list(filter(is_metric, frame.columns))
    described, numbers = frame.drop(columns=metrics), frame[metrics].to_numpy()
    for name in described.select_dtypes(["object", "string"]):
        risky = {value: as_text(value) for value in described[name].unique() if as_text(value) is not value}
        if risky:
            described[name] = described[name].replace(risky)
    file.write(csv_text([list(frame.columns)]).encode())
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        # A NUL marks the end of each row, because quoted text may contain a line break.
        left = described[rows].to_csv(index=False, header=False, lineterminator="\r\n\0").encode()
        parts = [left.split(b"\r\n\0")[:-1], *([_numbers(numbers[rows])] if metrics else [])]
        file.write(b"\n".join([*map(b",".join, zip(*parts, strict=True)), b""]))


def _numbers(numbers: NDArray[Any]) -> list[bytes]:
    """Each row of numbers as CSV.

    A JSON array without its brackets is a CSV row, and pydantic writes it ten times as fast as pandas.
    """
    rows = (_FLOATS.dump_json(row.tolist())[1:-1] for row in numbers.copy(order="C"))
    return [row.replace(b"null", b"") if b"n" in row else row for row in rows]  # One byte is quicker to find.


def csv_text(rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def write_tables(results: Frames, folder: OutputFolder) -> None:
    """Write results.csv, history.csv and summary.csv into OUT.

    history.csv can have gigabytes, so it is left alone if it already has this content.
    """
    stored = results._stored
    made_from = stamp(stored.plan.model_dump(mode="json", include={"cells"}), stored.checksums)
    with folder.own_files.changing() as own_files:
        for name in TABLES:
            file_name = folder.table(name).name
            if name == "history" and is_current(own_files, file_name, made_from):
                continue
            with own_files.replacing(file_name, made_from) as file:
                write_frame(getattr(results, name), file)


def remove_tables(folder: OutputFolder) -> None:
    with folder.own_files.changing() as own_files:
        for name in (*TABLES, "search"):
            own_files.remove(folder.table(name).name)


def csv_files(results: Frames) -> dict[str, bytes]:
    """results.csv and summary.csv, for a report outside OUT."""
    contents = {}
    for name in ("results", "summary"):
        write_frame(getattr(results, name), content := io.BytesIO())
        contents[f"{name}.csv"] = content.getvalue()
    return contents


def candidates(plan: Plan, folder: OutputFolder) -> pd.DataFrame:
    """The table of search.csv: a row for each candidate, with its validation scores at its selected epoch."""
    cells = [cell for search in plan.searches for cell in search.candidates]
    settings = dict.fromkeys([*(name for cell in cells for name in cell.searched), *varying(cells)])
    rows = []
    for place, search in enumerate(plan.searches):
        for number, (state, status, score) in enumerate(candidate_results(search, folder)):
            (key, seed, cell), selected = state.trial, state.selected()
            scores = selected["metrics"] if selected else {}
            rows.append(
                {"trial": key, "search": place + 1, "candidate": number + 1}
                | {"dataset": cell.dataset, "model": cell.model, "bias_ratio": cell.bias_ratio}
                | {"method": cell.method, "seed": seed}
                | {name: cell.details_as_drawn.get(name) for name in settings}
                | {"metric": search.rule.metric, "score": score, "status": status}
                | {"epochs_run": len(state.history), "epochs": cell.epochs, "winner": number == search.winner}
                | {name: scores[name] for name in sorted(scores) if split_of(name) == "val"}
            )
    frame = pd.DataFrame(rows)
    return frame.astype(dict.fromkeys(filter(is_metric, frame.columns), float))


def write_candidates(plan: Plan, folder: OutputFolder) -> None:
    """Write search.csv, or remove it if the plan has no search."""
    with folder.own_files.changing() as own_files:
        if plan.searches:
            with own_files.replacing(folder.table("search").name) as file:
                write_frame(candidates(plan, folder), file)
        else:
            own_files.remove(folder.table("search").name)

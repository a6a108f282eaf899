"""Vectors, rows and texts that a program gives to a trained model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.config.inputs import InputSpec
from ncray.core.errors import InputError
from ncray.data.contents.arrays import Vectors
from ncray.data.contents.base import Contents
from ncray.data.contents.columns import Columns
from ncray.data.contents.texts import Texts
from ncray.data.tables.reader import Header, Record
from ncray.data.tables.values import Absent


def encoded(given: Any, spec: InputSpec) -> NDArray[Any]:
    """The inputs as training would have stored them."""
    contents: Contents
    if spec.kind == "text" and (names := spec.encoding["names"]) and _has_headings(given):
        records = _records(given)
        records[0].header.require(*names)
        contents = Texts([[record.text(name) for name in names] for record in records])
    elif spec.kind == "text":
        contents = texts_in(given, "texts")
    elif "columns" in (spec.encoding or ()):
        contents = Columns.as_in_training(_records(given), spec)
    else:
        contents = vectors_in(given, "vectors")
    if contents.unusable:
        raise InputError(f"sample {min(contents.unusable)} cannot be used: {contents.fault}")
    return contents.encoded(np.arange(len(contents.digests)), spec)


def vectors_in(given: Any, what: str, scale: bool = True) -> Vectors:
    try:
        array_nd = np.asarray(given, np.float64)
    except (ValueError, TypeError, RuntimeError):  # torch raises the last if a tensor needs a gradient.
        array_nd = np.empty(0)
    if array_nd.ndim != 2 or not array_nd.size:
        raise InputError(f"{what} should be one or more rows of plain numbers, all of one length")
    return Vectors([array_nd], np.arange(len(array_nd)), scale)


def texts_in(given: Any, what: str) -> Texts:
    listed = (
        list(given) if np.iterable(given) and not isinstance(given, str) and not _has_headings(given) else []
    )
    samples = [[each] if isinstance(each, str) or not np.iterable(each) else list(each) for each in listed]
    are_texts = all(isinstance(text, str) for each in samples for text in each)
    if not are_texts or set(map(len, samples)) not in ({1}, {2}):
        raise InputError(f"{what} should be a list of strings, or a list of pairs of strings")
    return Texts(samples)


def _has_headings(given: Any) -> bool:
    is_of_dicts = isinstance(given, Sequence) and any(isinstance(row, Mapping) for row in given)
    return is_of_dicts or isinstance(given, Mapping) or hasattr(given, "columns")


def _records(given: Any) -> list[Record]:
    """The rows of whatever pandas can make a data frame of, as if they had been read from a file."""
    import pandas  # Slow to import.

    try:
        frame = pandas.DataFrame(given)
    except (ValueError, TypeError):
        frame = pandas.DataFrame()
    if frame.empty:
        raise InputError("the rows should be a data frame, a list of dicts or a dict of lists")
    # As an array, a float32 keeps the few digits that a file would show.
    columns = (each.to_numpy() if each.dtype == np.float32 else each.tolist() for _, each in frame.items())
    rows = zip(zip(*columns, strict=True), frame.isna().to_numpy(), strict=True)
    cells = (["" if is_gap else str(cell).strip() for cell, is_gap in zip(*row, strict=True)] for row in rows)
    header, absent = Header("the rows", list(map(str, frame.columns)), "row"), Absent()
    return [Record(Path("the rows"), number, absent, row, header) for number, row in enumerate(cells)]

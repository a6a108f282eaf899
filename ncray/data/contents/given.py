"""Vectors, rows and texts that a program gives to a trained model."""

from collections.abc import Mapping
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
    if spec.kind == "text":
        contents = texts_in(given, "texts")
    elif "columns" in (spec.encoding or ()):
        contents = Columns.as_in_training(_records(given, spec.encoding), spec)
    else:
        contents = vectors_in(given, "vectors")
    if contents.unusable:
        raise InputError(f"sample {min(contents.unusable)} cannot be used: {contents.fault}")
    return contents.encoded(np.arange(len(contents.digests)), spec)


def vectors_in(given: Any, what: str, scale: bool = True) -> Vectors:
    try:
        array_nd = np.asarray(given, np.float64)
    except (ValueError, TypeError):
        array_nd = np.empty(0)
    if array_nd.ndim != 2 or not array_nd.size:
        raise InputError(f"{what} should be one or more rows of numbers, all of one length")
    return Vectors([array_nd], np.arange(len(array_nd)), scale)


def texts_in(given: Any, what: str) -> Texts:
    rows = (
        given.to_numpy() if hasattr(given, "columns") else given
    )  # A data frame iterates over its headings.
    listed = list(rows) if np.iterable(rows) and not isinstance(rows, str | Mapping) else []
    samples = [[each] if isinstance(each, str) or not np.iterable(each) else list(each) for each in listed]
    are_texts = all(isinstance(text, str) for each in samples for text in each)
    if not are_texts or set(map(len, samples)) not in ({1}, {2}):
        raise InputError(f"{what} should be a list of strings, or a list of pairs of strings")
    return Texts(samples)


def _records(given: Any, encoding: Mapping[str, Any]) -> list[Record]:
    """The rows of whatever pandas can make a data frame of, as if they had been read from a file."""
    import pandas  # Slow to import.

    try:
        frame = pandas.DataFrame(given).astype(object)
    except (ValueError, TypeError):
        frame = pandas.DataFrame()
    if frame.empty:
        raise InputError("the rows should be a data frame, a list of dicts or a dict of lists")
    absent = Absent(encoding["na_values"], usual_words_always=False, real=encoding["real_values"])
    header = Header("the rows", list(map(str, frame.columns)), "row")
    cells = ([str(cell).strip() for cell in row] for row in frame.where(frame.notna(), "").to_numpy())
    return [Record(Path("the rows"), number, absent, row, header) for number, row in enumerate(cells)]

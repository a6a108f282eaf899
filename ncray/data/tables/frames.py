"""A table's rows as pandas frames, for describing samples."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ncray.core.errors import InputError
from ncray.data.tables import columns
from ncray.data.tables.reader import Record
from ncray.data.tables.values import heading, holds_ids, meaning, plain

_MOST_CODES = 10  # A column with more different numbers than this holds amounts.


def as_written(records: Sequence[Record]) -> pd.DataFrame:
    """The text of every cell that has a heading."""
    names = {heading(name): name.strip() for name in records[0].header.names if name.strip()}.values()
    return pd.DataFrame(
        {name: [each.text(name) if name in each else "" for each in records] for name in names}
    )


def as_values(records: Sequence[Record], left_out: Collection[str]) -> pd.DataFrame:
    """The columns that all rows have, as floats or as names, but for `left_out` and any that hold ids."""
    shared = [name for name in map(str, as_written(records[:1])) if all(name in each for each in records)]
    by_name = {name: _column(records, name) for name in shared if not holds_ids(name, left_out)}
    return pd.DataFrame(by_name, index=range(len(records)))


def as_values_like(records: Sequence[Record], like: pd.DataFrame) -> pd.DataFrame:
    """Other rows of the same table, with the columns, kinds and spellings of a frame from `as_values`."""

    def column(name: str) -> Any:
        if not all(name in each for each in records):
            return pd.Series([None] * len(records), dtype=like[name].dtype)
        if pd.api.types.is_float_dtype(like[name]):
            return _floats(columns.numbers(records, name, []))
        spelt = {meaning(plain(text)): text for text in like[name].dropna().unique()}
        values = (each.value(name) for each in records)
        return pd.Series([value and spelt.get(meaning(value), value) for value in values], dtype="string")

    return pd.DataFrame({name: column(str(name)) for name in like}, index=range(len(records)))


def _column(records: Sequence[Record], name: str) -> Any:
    with suppress(InputError):
        amounts = columns.numbers(records, name, [])
        if all(isinstance(each, Decimal | None) for each in amounts) and len(set(amounts)) > _MOST_CODES:
            return _floats(amounts)
    values = columns.names(records, name, [])
    spelt = {value: each.text(name).strip() for value, each in zip(values, records, strict=True) if value}
    return pd.Series([spelt.get(value or "") for value in values], dtype="string")


def _floats(amounts: Sequence[object]) -> "pd.Series[float]":
    return pd.Series([float(each) if isinstance(each, Decimal) else np.nan for each in amounts])

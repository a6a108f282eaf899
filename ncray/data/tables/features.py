"""Reading a table's column as a feature: numbers or categories, with gaps."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.core.errors import InputError
from ncray.data.tables import columns, no_value
from ncray.data.tables.reader import Record
from ncray.data.tables.values import Absent, holds_ids, meaning, number_and_unit, plain

_FEW_VALUES, _MOST_CATEGORIES = 20, 1000
_ENDS_IN_ID = re.compile(r"(?i:[-_ ](u?u?id|key))$|[a-z]I[Dd]$")
_DRESSED_NUMBER = re.compile(r"\W{0,2}[0-9][0-9.,' ]*\W?")  # Such as $1,200.50
Value = float | str | None


class Feature(NamedTuple):
    """One column's values: numbers with NaN for a gap, or the names of categories with "" for a gap."""

    name: str
    values_n: NDArray[Any]

    @property
    def is_numeric(self) -> bool:
        return self.values_n.dtype.kind == "f"


def read_feature(records: Sequence[Record], column: str, is_numeric: bool | None, absent: Absent) -> Feature:
    """Read a column. Unless `is_numeric` says which, it has numbers if none of its values is a word."""
    records[0].header.require(column)
    place = records[0].header.place(column)
    texts = [record.text(place) for record in records]
    value_of = {text: _value(text, column, absent) for text in dict.fromkeys(texts)}
    words = [text for text, value in value_of.items() if isinstance(value, str)]
    if is_numeric is None:
        names = {plain(text) for text, value in value_of.items() if value is not None} if words else ()
        are_dressed = sum(bool(_DRESSED_NUMBER.fullmatch(name)) for name in names) > max(
            len(names) / 2, _FEW_VALUES
        )
        is_numeric = not words or are_dressed or columns.is_a_measurement(names, most_numbered=_FEW_VALUES)
    if not is_numeric:
        name_of = {text: "" if value is None else _category(text) for text, value in value_of.items()}
        return Feature(column, np.array([name_of[text] for text in texts], object))
    if words:
        raise records[texts.index(words[0])].fault(
            f"{column} has numbers, and {words[0]!r} is not plainly one. Write it without units or marks for "
            "thousands. If it means no value, list it under `na_values`. If the column has categories, list "
            "it under `categories`."
        )
    return Feature(column, np.array([value_of[text] for text in texts], np.float64))


def _value(text: str, column: str, absent: Absent) -> Value:
    """A cell's number, or its word, or `None` for a gap."""
    if absent.declared is None:
        with suppress(ValueError):  # Most cells are plain numbers, and this way is many times as fast.
            if math.isfinite(number := float(text)):
                return number
    value = plain(text)
    if absent.holds(column, text, value) or value == "nan":
        return None
    if re.fullmatch(r"[-+]?inf(inity)?", value):
        return math.inf
    amount, unit = number_and_unit(value) or (None, "")
    return value if amount is None or unit or columns.AMBIGUOUS_COMMA.fullmatch(value) else float(amount)


def _category(text: str) -> str:
    """A category's name. Spellings that programs turn into each other, such as `01` and `1.0`, get one."""
    meant = meaning(plain(text))
    return format(meant.normalize(), "f") if isinstance(meant, Decimal) else meant


def refuse_an_id(feature: Feature, path: object, is_declared_a_category: bool) -> None:
    """Raise if the column seems to name rows or people, which a model would learn by heart."""
    name, values_n = feature
    known_m = values_n[np.isfinite(values_n)] if feature.is_numeric else values_n[values_n != ""]
    count = len(set(known_m.tolist()))
    if count <= _FEW_VALUES:
        return
    if feature.is_numeric:
        is_an_id = count == len(known_m) and (known_m % 1 == 0).all() and np.ptp(known_m) < 2 * count
    else:
        is_an_id = count > len(known_m) / 2
    is_headed_so = (holds_ids(name, ()) or _ENDS_IN_ID.search(name)) and not is_declared_a_category
    if is_an_id or is_headed_so:
        advice = "" if is_an_id else " Or, if it is a place or the like, list it under `categories`."
        raise InputError(
            f"{path}: {name} has {count:,} values in {len(values_n):,} rows, and looks like an id or "
            f"free text. Take it out of `features`.{advice}"
        )
    if not feature.is_numeric and count > _MOST_CATEGORIES:
        raise InputError(f"{path}: {name} has {count:,} categories, and the limit is {_MOST_CATEGORIES:,}")


def notes_on_codes(records: Sequence[Record], feature: Feature) -> list[str]:
    """A note on numbers such as -999, which may stand for no value. They are a column's repeated extremes."""
    if not feature.is_numeric:
        return []
    known_m = feature.values_n[np.isfinite(feature.values_n)]
    ends = (known_m.min(), known_m.max()) if len(known_m) else ()
    if not any(end and end % 1 == 0 and (known_m == end).sum() > 1 for end in ends):
        return []
    values = [f"{number:.15g}" for number in known_m.tolist()]
    return no_value.doubts(records, feature.name, values, is_harmless=True)

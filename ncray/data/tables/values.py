"""What the text of a table's cell means: a name, a number or no value."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

NO_VALUE = frozenset(("na", "n/a", "<na>", "nan", "nat", "null", "\\n", "?", "-", "unknown"))
_SPREADSHEET_ERROR = re.compile(r"#(n/a|[\w/¡¿]+[!?]|nv|#+)|err:[0-9]+")
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[-+]?[0-9]{1,3})?")
# The usual headings of ids. They decide how `where` enters a key, so the pattern must not change.
_USUAL_ID = re.compile(
    r"(patient|subject|person|participant|case|study|lesion|image|file|accession)?(id|uid|name|number|no)"
    r"|mrn|patient|subject|accession"
)
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}

NaValues = Sequence[str] | Mapping[str, Sequence[str]] | None


@functools.lru_cache(maxsize=2**16)
def plain(text: str) -> str:
    """Normalise text for comparison. Case and spacing are ignored, and `1`, `1.0` and `1,0` are equal."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").casefold().split()).removesuffix(
        "."
    )
    return re.sub(r"^([-+]?[0-9]+)[.,]0{1,2}$", r"\1", text)


def cell_values(given: Any) -> tuple[str, ...]:
    """One value or a list of them from a sweep file, spelt as a table's cells are once they are read."""
    values = given if isinstance(given, list | tuple) else [given]
    if any(isinstance(value, list | tuple | Mapping) for value in values):
        raise ValueError(f"should be a value or a list of values, got {given!r}")
    return tuple(sorted({plain("null" if value is None else str(value)) for value in values}))


@functools.cache
def heading(text: str) -> str:
    """Normalise a column's name, so that `Patient ID` and `patient_id` are equal."""
    return re.sub(r"[-_ ]", "", plain(text))


def holds_ids(column: str, id_columns: Iterable[str]) -> bool:
    """Whether the column is one of `id_columns`, or is headed as ids usually are."""
    return heading(column) in map(heading, id_columns) or bool(_USUAL_ID.fullmatch(heading(column)))


def number_and_unit(value: str) -> tuple[Decimal, str] | None:
    """Split a value into number and unit, such as 58 and "y" for `058y`. A bare number's unit is empty."""
    value = value.replace("−", "-")
    number = _NUMBER.match(value)
    unit = value[number.end() :].strip() if number else ""
    if number is None or not re.fullmatch(r"([^\W\d]|[%°])[^\d]*2?|", unit):
        return None
    return Decimal(number[0].replace(",", ".")), unit


def meaning(value: str) -> Decimal | str:
    """The number that a value spells, or else the value itself.

    Spellings that spreadsheets turn into each other thus compare equal: `1`, `01`, `+1` and `true`.
    """
    number, unit = number_and_unit(_TRUTH.get(value, value)) or (None, "")
    return value if number is None or unit else number


@functools.lru_cache(maxsize=2**16)
def _is_among(value: str, declared: tuple[str, ...]) -> bool:
    """Whether the value is one of `declared`. A declared number stands for every spelling of that number."""
    number = number_and_unit(value)
    return value in declared or (number is not None and number in map(number_and_unit, declared))


def for_column(given: NaValues, column: str) -> Sequence[str] | None:
    """The column's list, from an option that gives one for all columns or one for each."""
    if not isinstance(given, Mapping):
        return given
    return next((values for name, values in given.items() if heading(name) == heading(column)), None)


@dataclass
class Absent:
    """The values that stand for no value. The user's list takes the place of the usual words."""

    declared: NaValues = None  # The option `na_values`.
    # If the columns have a fixed vocabulary, none of the usual words can be a real value.
    usual_words_always: bool = True
    none_is_real_in: set[str] = field(default_factory=set)  # The columns in which `None` is a value.
    real: NaValues = None  # The option `real_values`: these are values, whatever they look like.
    refuses_doubts: bool = True  # A value that may stand for no value is an error, and not only a note.

    def declared_for(self, column: str) -> Sequence[str] | None:
        return for_column(self.declared, column)

    def is_declared(self, column: str, value: str) -> bool:
        declared = self.declared_for(column)
        return bool(declared) and _is_among(value, tuple(declared or ()))

    def is_real(self, column: str, value: str) -> bool:
        return bool(self.real) and _is_among(value, tuple(for_column(self.real, column) or ()))

    def holds(self, column: str, text: str, value: str) -> bool:
        """Whether a cell stands for no value. `text` is as written, and `value` is its `plain` form."""
        if not value or _SPREADSHEET_ERROR.fullmatch(value):
            return True
        if self.declared is not None and self.is_declared(column, value):
            return True
        if value not in NO_VALUE and text != "None":  # Nearly every cell ends here, which must be quick.
            return False
        if self.is_real(column, value) or not (self.usual_words_always or self.declared_for(column) is None):
            return False
        # `None` is how Python writes a missing value. In other spellings the word is a usual answer.
        return value in NO_VALUE or column not in self.none_is_real_in

"""`audit`: further attributes, and crossings of them, by which a trained model is scored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pydantic

from ncray.core.errors import InputError
from ncray.core.options import Options
from ncray.core.text import plural
from ncray.data.splits import UNKNOWN, Grouped, crossed
from ncray.data.tables import columns, no_value
from ncray.data.tables.naming import counted, grouped, is_measured_finely
from ncray.data.tables.reader import Record
from ncray.data.tables.values import heading, holds_ids, plain

_MOST_GROUPS = 500
_EXAMPLE = "[sex, {column: age, cuts: [40, 65]}, [sex, age]]"


class Column(Options):
    """A column to group samples by. With `cuts`, its numbers are grouped into bands."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
    column: str = pydantic.Field(min_length=1)
    cuts: tuple[float, ...] = ()  # A value that equals a cut is in the band below it.

    @pydantic.field_validator("cuts")
    @classmethod
    def _rising(cls, cuts: tuple[float, ...]) -> tuple[float, ...]:
        if any(low >= high for low, high in pairwise(cuts)):
            raise ValueError(f"should rise, got {list(cuts)}")
        return cuts


Audit = tuple[tuple[Column, ...], ...]  # Each attribute is a crossing of one or more columns.
Decoders = Mapping[str, Callable[[Record], str | None]]  # Readers of the attributes a dataset knows by name.


def parse_audit(given: Any) -> Audit | None:
    """Parse the option `audit`. A column that is given `cuts` in one place has them everywhere."""

    def listed(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    def column(entry: Any) -> Column:
        if entry is None or isinstance(entry, list | tuple):
            raise ValueError(f"should be like {_EXAMPLE}, got {given!r}")
        if isinstance(entry, Column):
            return entry
        return Column.parse(entry if isinstance(entry, Mapping) else {"column": str(entry)}, "")

    written = [[*map(column, listed(attribute))] for attribute in ([] if given is None else listed(given))]
    banded: dict[str, Column] = {}
    for part in (part for crossing in written for part in crossing if part.cuts):
        if banded.setdefault(heading(part.column), part).cuts != part.cuts:
            raise ValueError(f"{part.column} has two sets of cuts. Keep one.")
    audit = tuple(tuple(banded.get(heading(part.column), part) for part in crossing) for crossing in written)
    sets = [frozenset(heading(part.column) for part in crossing) for crossing in audit]
    if len(set(sets)) < len(sets) or not all(sets) or list(map(len, sets)) != list(map(len, audit)):
        raise ValueError(f"an attribute is empty or repeated. It should be like {_EXAMPLE}.")
    return audit or None


def parse_attributes(given: Any) -> tuple[Column, ...] | None:
    """Parse the option `attributes`, which is written like one crossing of an audit."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    try:
        return None if given is None else (parse_audit([parts]) or ((),))[0]
    except ValueError:
        example = "[sex, {column: age, cuts: [40]}]"
        raise ValueError(f"should list different columns, like {example}, got {given!r}") from None


def attributes(
    audit: Audit, records: Sequence[Record], decoders: Decoders, id_columns: Collection[str], notes: list[str]
) -> dict[str, Grouped]:
    """Each row's group under each attribute. A row without a value is in none of that attribute's groups."""
    singles = {}
    for part in dict.fromkeys(part for crossing in audit for part in crossing):
        singles[part] = groups_by(part, records, decoders, id_columns, notes, "audit")
        notes.append(_note(part.column, singles[part], records))
    by_name = {}
    for crossing in audit:
        name = " × ".join(plain(part.column) for part in crossing)
        by_name[name] = crossed({part.column: singles[part] for part in crossing})[0]
        if not 0 < (count := len(by_name[name].group_names)) <= _MOST_GROUPS:
            raise InputError(f"audit: {name} has {count:,} groups, and should have from 1 to {_MOST_GROUPS}")
    return by_name


def groups_by(
    part: Column,
    records: Sequence[Record],
    decoders: Decoders,
    id_columns: Collection[str],
    notes: list[str],
    option: str,
) -> Grouped:
    """Each row's group under one column that `option` names."""
    if holds_ids(part.column, id_columns):
        raise InputError(f"{option}: {part.column} names patients or images, which must not enter a report")
    return _banded(records, part, notes) if part.cuts else _named(records, part, decoders, notes)


def _note(column: str, by_column: Grouped, records: Sequence[Record]) -> str:
    """A note that lists the groups, because a misspelt value would become a separate group."""
    note = f"the audit by {column} has {counted(*by_column)}"
    if lacking := int(np.sum(by_column.groups == UNKNOWN)):
        words = no_value.taken_for_no_value(records, [column]) if column in records[0] else ""
        note += f", and leaves out {plural(lacking, 'row')} without a value. {words}"
    return note.rstrip(". ")


def _named(records: Sequence[Record], audited: Column, decoders: Decoders, notes: list[str]) -> Grouped:
    """Group the rows by their value in the column, or by what the dataset's decoder reads."""
    if decode := decoders.get(heading(audited.column)):
        values = list(map(decode, records))
    else:
        records[0].header.require(audited.column)
        values = columns.names(records, audited.column, notes)
        notes += no_value.doubts(records, audited.column, values)
    names, groups_n = grouped(values)
    if is_measured_finely(names):
        notes.append(
            f"{audited.column} looks like a measurement, and each of its {len(names):,} values is a group. "
            f"For bands, write {{column: {audited.column}, cuts: [...]}}"
        )
    return Grouped(names, groups_n)


def _banded(records: Sequence[Record], audited: Column, notes: list[str]) -> Grouped:
    """Group the rows by the band between the column's cuts in which their number lies."""
    records[0].header.require(audited.column)
    numbers = columns.numbers(records, audited.column, notes)
    notes += no_value.doubts(records, audited.column, numbers)
    bands = columns.bands(numbers, audited.cuts, audited.column)
    cuts = [f"{cut:.12g}" for cut in audited.cuts]
    names = [
        f"up to {cuts[0]}",
        *(f"over {low} to {high}" for low, high in pairwise(cuts)),
        f"over {cuts[-1]}",
    ]
    return Grouped(names, np.array([UNKNOWN if band is None else band for band in bands]))

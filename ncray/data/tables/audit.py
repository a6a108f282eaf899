"""`audit`: further attributes, and crossings of them, by which a trained model is scored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pydantic

from ncray.core.errors import InputError
from ncray.core.options import Options
from ncray.core.text import plural
from ncray.data.splits import UNKNOWN, Grouped
from ncray.data.tables import columns, no_value
from ncray.data.tables.naming import counted, in_order, is_measured_finely
from ncray.data.tables.reader import Record
from ncray.data.tables.values import heading, holds_ids, plain

_MOST_GROUPS = 500
_EXAMPLE = "[sex, {column: age, cuts: [40, 65]}, [sex, age]]"


class Column(Options):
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
Decoders = Mapping[str, Callable[[Record], str | None]]  # These read attributes that a dataset knows by name.


def parse_audit(given: Any) -> Audit | None:
    """A column that is given `cuts` in one place has them everywhere."""

    def listed(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    def column(own: Any) -> Column:
        if own is None or isinstance(own, list | tuple):
            raise ValueError(f"should be like {_EXAMPLE}, got {given!r}")
        if isinstance(own, Column):
            return own
        return Column.parse(own if isinstance(own, Mapping) else {"column": str(own)}, "")

    written = [[*map(column, listed(each))] for each in ([] if given is None else listed(given))]
    banded: dict[str, Column] = {}
    for own in (own for crossing in written for own in crossing if own.cuts):
        if banded.setdefault(heading(own.column), own).cuts != own.cuts:
            raise ValueError(f"{own.column} has two sets of cuts. Keep one.")
    audit = tuple(tuple(banded.get(heading(own.column), own) for own in crossing) for crossing in written)
    sets = [frozenset(heading(own.column) for own in crossing) for crossing in audit]
    if len(set(sets)) < len(sets) or not all(sets) or list(map(len, sets)) != list(map(len, audit)):
        raise ValueError(f"an attribute is empty or repeated. It should be like {_EXAMPLE}.")
    return audit or None


def attributes(
    audit: Audit, records: Sequence[Record], decoders: Decoders, id_columns: Collection[str], notes: list[str]
) -> dict[str, Grouped]:
    """Each row's group under each attribute. A row without a value is in none of that attribute's groups."""
    singles = {}
    for own in dict.fromkeys(own for crossing in audit for own in crossing):
        if holds_ids(own.column, id_columns):
            raise InputError(f"audit: {own.column} names patients or images, which must not enter a report")
        singles[own] = _banded(records, own, notes) if own.cuts else _named(records, own, decoders, notes)
        notes.append(_note(own.column, singles[own], records))
    found = {}
    for crossing in audit:
        name = " × ".join(plain(own.column) for own in crossing)
        found[name] = _crossed([singles[own] for own in crossing])
        if not 0 < (count := len(found[name].group_names)) <= _MOST_GROUPS:
            raise InputError(f"audit: {name} has {count:,} groups, and should have from 1 to {_MOST_GROUPS}")
    return found


def _note(column: str, found: Grouped, records: Sequence[Record]) -> str:
    """The groups are listed, because a misspelt value would become one of its own."""
    note = f"the audit by {column} has {counted(*found)}"
    if lacking := int(np.sum(found.groups == UNKNOWN)):
        words = no_value.taken_for_no_value(records, [column]) if column in records[0] else ""
        note += f", and leaves out {plural(lacking, 'row')} without a value. {words}"
    return note.rstrip(". ")


def _named(records: Sequence[Record], own: Column, decoders: Decoders, notes: list[str]) -> Grouped:
    if decode := decoders.get(heading(own.column)):
        values = list(map(decode, records))
    else:
        records[0].header.require(own.column)
        values = columns.names(records, own.column, notes)
        notes += no_value.doubts(records, own.column, values)
    names = in_order(filter(None, values))
    if is_measured_finely(names):
        notes.append(
            f"{own.column} looks like a measurement, and each of its {len(names):,} values is a group of "
            f"the audit. For bands, write {{column: {own.column}, cuts: [...]}}"
        )
    numbered = {name: group for group, name in enumerate(names)}
    return Grouped(names, np.array([UNKNOWN if value is None else numbered[value] for value in values]))


def _banded(records: Sequence[Record], own: Column, notes: list[str]) -> Grouped:
    records[0].header.require(own.column)
    numbers = columns.numbers(records, own.column, notes)
    notes += no_value.doubts(records, own.column, numbers)
    bands = columns.bands(numbers, own.cuts, own.column)
    cuts = [f"{cut:.12g}" for cut in own.cuts]
    names = [
        f"up to {cuts[0]}",
        *(f"over {low} to {high}" for low, high in pairwise(cuts)),
        f"over {cuts[-1]}",
    ]
    return Grouped(names, np.array([UNKNOWN if band is None else band for band in bands]))


def _crossed(parts: Sequence[Grouped]) -> Grouped:
    """Only the combinations that occur are groups. A single attribute keeps even its empty bands."""
    if len(parts) == 1:
        return parts[0]
    groups_np = np.stack([part.groups for part in parts], axis=1)
    known_n = (groups_np != UNKNOWN).all(axis=1)
    combinations, places = np.unique(groups_np[known_n], axis=0, return_inverse=True)
    groups_n = np.full(len(known_n), UNKNOWN)
    groups_n[known_n] = places.ravel()
    names = [
        ", ".join(part.group_names[group] for part, group in zip(parts, combination, strict=True))
        for combination in combinations
    ]
    return Grouped(names, groups_n)

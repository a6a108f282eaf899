"""Labels in one-hot columns, and merging labels into classes or an attribute's values into groups."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import pydantic

from ncray.core.errors import InputError
from ncray.core.options import Options, optional
from ncray.core.text import some
from ncray.data.tables.columns import names as names_in
from ncray.data.tables.naming import in_order, place
from ncray.data.tables.reader import Record
from ncray.data.tables.several import Parts
from ncray.data.tables.values import cell_values, meaning, plain

Merges = dict[str, tuple[str, ...]]  # For each class or group, the values that it is made of.


def parse_merges(given: Any, kind: str, example: str) -> Merges | None:
    """Parse the option `labels` or `groups`. `kind` and `example` are for the error messages."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or len(given) < 2 or not all(map(cell_values, given.values())):
        raise ValueError(f"should be like {example}, got {given!r}")
    merges = {plain(str(name)): cell_values(values) for name, values in given.items()}
    if len(merges) < len(given) or "" in merges:
        raise ValueError(f"each {kind} needs a name of its own")
    return merges


class ClassOptions(Options):
    """The options that turn a table's labels into classes."""

    positive: str | tuple[str, ...] | None = None
    labels: Merges | None = optional()

    @pydantic.field_validator("positive", mode="before")
    @classmethod
    def _positive(cls, given: object) -> object:
        values = () if given is None else cell_values(given)
        return values[0] if len(values) == 1 else values or None

    @pydantic.field_validator("labels", mode="before")
    @classmethod
    def _labels(cls, given: Any) -> Any:
        return parse_merges(given, "class", "{malignant: [mel, bcc], benign: [nv, bkl]}")

    @property
    def positives(self) -> tuple[str, ...]:
        return (self.positive,) if isinstance(self.positive, str) else self.positive or ()

    @property
    def named_labels(self) -> list[str]:
        """The labels that `labels` names or, without it, `positive`."""
        return [value for merge in (self.labels or {}).values() for value in merge] or list(self.positives)


def merged(
    values: Sequence[str | None],
    merges: Merges,
    known: Collection[str] | None,
    hint: str,
    parts: Sequence[Parts] = (),
    kind: str = "label",
) -> list[str | None]:
    """Each value's class, if it has one. A label must occur or be `known`, since a typo would drop rows.

    If `known` is `None`, any label may be absent, as at another hospital. A cell of several `parts` that is
    not listed as a whole has the class of its parts, unless they are in two classes.
    """
    listed = [value for members in merges.values() for value in members]
    names = in_order(set(filter(None, values)).union(*parts))
    others = in_order(filter(None, [*names, *(listed if known is None else known)]))
    class_of: dict[str | None, str] = {}
    for name, members in merges.items():
        for value in members:
            among = names if meaning(value) in map(meaning, names) else others
            if class_of.setdefault(among[place(value, among, kind, hint)], name) != name:
                raise InputError(f"{kind}s: {value} is in two {'classes' if kind == 'label' else 'groups'}")

    def class_of_parts(cell_parts: Iterable[str]) -> str | None:
        classes = {class_of[part] for part in cell_parts if part in class_of}
        return classes.pop() if len(classes) == 1 else None

    return [class_of.get(value) or class_of_parts(cell or ()) for value, cell in zip_longest(values, parts)]


def merged_groups(
    records: Sequence[Record], column: str, merges: Merges, known: Collection[str] | None, notes: list[str]
) -> tuple[list[str], list[int | None]]:
    """The groups that the option `groups` names, and each row's group."""
    names, named = in_order(merges), merged(names_in(records, column, notes), merges, known, "", kind="group")
    return names, [None if name is None else names.index(name) for name in named]


def why_unlisted(value: str, parts: Parts, named: Collection[str]) -> str:
    """The reason why `labels` gives a row no class."""
    return (
        "labels of several classes" if parts.intersection(named) else f"{value}, which `labels` does not list"
    )


def marked_columns(record: Record, columns: Sequence[str]) -> list[str] | None:
    """The columns that hold a 1, or `None` if one holds anything but 1, 0 or no value."""
    marks = [meaning(record.value(column) or "0") for column in columns]
    if not all(mark in (0, 1) for mark in marks):
        return None
    return [column for column, mark in zip(columns, marks, strict=True) if mark == 1]


def unlike_one_hot(records: Sequence[Record], columns: Sequence[str]) -> Record | None:
    """The first row that has values in these columns, but not a single 1."""
    filled = (record for record in records if any(record.value(column) for column in columns))
    return next((record for record in filled if len(marked_columns(record, columns) or ()) != 1), None)


def one_hot_label(record: Record, columns: Sequence[str]) -> str | None:
    """The name of the column that holds the row's 1, or `None` if no column does."""
    marked = marked_columns(record, columns)
    if marked is None or len(marked) > 1:
        raise record.fault(f"{some(columns, 10)} should hold zeros, and a single 1")
    return plain(marked[0]) if marked else None

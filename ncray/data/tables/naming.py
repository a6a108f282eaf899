"""Naming and numbering the classes and groups of a user's table."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ncray.core.errors import InputError, unknown
from ncray.core.text import some
from ncray.data.splits import UNKNOWN, Data, Grouped, Integers
from ncray.data.tables import columns, no_value
from ncray.data.tables.positive import negative_first, negative_of
from ncray.data.tables.reader import Record
from ncray.data.tables.several import Parts
from ncray.data.tables.values import meaning

EVERYONE = "all"  # Data without an attribute has this one group.
_MOST_CLASSES, _MOST_GROUPS = 10_000, 5_000
_FEW_GROUPS, _NAMES_SHOWN = 20, 30
_MOST_NUMBERED = 40  # More groups than this, numbered in a row, may well be ages.


def classes_of(
    values: Sequence[str],
    path: object,
    column: str,
    positive: Sequence[str],
    notes: list[str],
    hint: str,
    parts: Sequence[Parts] = (),
) -> tuple[list[str], list[int]]:
    """The classes' names, and each row's class. With `positive`, all other values are the negative class.

    `parts` has the values within each row's cell, if it holds several. Any of them makes the row positive.
    """
    names = in_order(values)
    if len(names) == 1:
        raise InputError(f"{path}: {column} needs at least two classes, and has {names[0]}. {hint}".strip())
    known = in_order(set(names).union(*parts))
    positives = in_order(known[place(name, known, "positive", hint)] for name in positive)
    if not positives:
        _refuse_over(_MOST_CLASSES, names, "classes", path, column)
        if len(names) > _FEW_GROUPS and columns.is_a_measurement(names, most_numbered=math.inf):
            notes.append(
                f"{column} looks like a measurement, and each of its {len(names):,} values is a class"
            )
        names = negative_first(names)
        numbered = {name: label for label, name in enumerate(names)}
        return names, [numbered[value] for value in values]

    meant = set(map(meaning, positives))
    labels = [
        int(value in positives or not meant.isdisjoint(map(meaning, cell_parts)))
        for value, cell_parts in zip_longest(values, parts, fillvalue="")
    ]
    negatives = in_order(value for value, label in zip(values, labels, strict=True) if not label)
    if not negatives:
        raise InputError(f"{path}: `positive` lists every value of {column}, which leaves no negative class")
    negative = negatives[0]
    if len(negatives) > 1:
        negative = f"{'neither' if len(positives) > 1 else 'not'} {' nor '.join(positives)}"
    return [negative, " or ".join(positives)], labels


def negatives_note(class_name: str, labels: Sequence[str]) -> list[str]:
    """A note on what the negative class holds, if it merges labels. `labels` has one for each sample."""
    sizes = Counter(labels)
    if sizes.keys() <= {class_name}:
        return []
    return [f"the negatives are {some((f'{name} ({sizes[name]:,})' for name in in_order(sizes)), 30)}"]


def groups_of(
    records: Sequence[Record], column: str, threshold: float | None, notes: list[str]
) -> tuple[list[str], list[int | None]]:
    """The groups' names, and each row's group."""
    if threshold is not None:
        numbers = columns.numbers(records, column, notes)
        notes += no_value.doubts(records, column, numbers)
        return ["low", "high"], columns.above(numbers, threshold, column)
    values = columns.names(records, column, notes)
    names = in_order(filter(None, values))
    is_measured = is_measured_finely(names)
    are_small = len(names) > max(_FEW_GROUPS, len(records) / 20)
    if is_measured and are_small and all(name[-1].isdigit() for name in names):
        raise InputError(
            f"{records[0].path}: {column} has {len(names)} values. Set `threshold` to group them."
        )
    _refuse_over(_MOST_GROUPS, names, "groups", records[0].path, column)
    if is_measured:
        notes.append(
            f"{column} looks like a measurement, and each of its {len(names):,} values is a group. "
            "Set `threshold` to make two groups"
        )
    elif are_small:
        notes.append(f"{column} has {len(names):,} values, so most groups are too small to score")
    notes += no_value.doubts(records, column, values)
    numbered = {name: group for group, name in enumerate(names)}
    return names, [None if value is None else numbered[value] for value in values]


def grouped(values: Sequence[str | None]) -> Grouped:
    """A group for each distinct value. A sample without a value is in none."""
    names = in_order(filter(None, values))
    numbered = {name: group for group, name in enumerate(names)}
    return Grouped(names, np.array([UNKNOWN if value is None else numbered[value] for value in values]))


def is_measured_finely(names: Sequence[str]) -> bool:
    """Whether these groups look like the values of a measurement, such as age."""
    return columns.is_a_measurement(names, most_numbered=_MOST_NUMBERED)


def place(name: str, names: Sequence[str], option: str, hint: str) -> int:
    """The number of the class or group that an option names. YAML reads `01` as `1`, so meanings decide."""
    if name in names:
        return names.index(name)
    meanings = list(map(meaning, names))
    if meaning(name) not in meanings:
        raise InputError(f"{unknown(option, name, names[:100])} {hint}".strip())
    return meanings.index(meaning(name))


def with_names_counted(data: Data, dataset: str, has_positive: bool, is_plugin: bool) -> Data:
    """Drop unused classes and groups, put a negative class first, and add a note that counts each name.

    Every plan lists the names, because a misspelt value would become a separate class or group.
    """
    data = _without_unused_names(data, dataset)
    if has_positive or data.classes != 2:
        return data.noting(names_note(data))
    negative = negative_of(data.class_names)
    if negative == data.class_names[1]:  # A third class has lost all its rows.
        data = _with_classes_swapped(data)
    note = names_note(data)
    if negative is None or list(data.class_names) != in_order(data.class_names):
        setting = "`classes` lists it first" if is_plugin else "`positive` names the other"
        note += f". {data.class_names[1]} counts as positive, unless {setting}"
    return replace(data, is_positive_known=negative is not None).noting(note)


def _with_classes_swapped(data: Data) -> Data:
    splits = {name: replace(split, labels=1 - split.labels) for name, split in data.splits.items()}
    fingerprint = data.fingerprint and hashlib.sha256(f"{data.fingerprint} swapped".encode()).hexdigest()
    return replace(data, splits=splits, class_names=data.class_names[::-1], fingerprint=fingerprint)


def names_note(data: Data) -> str:
    """A note that lists the classes with their sizes, and the groups too if bias labels are the true ones."""
    labels = np.concatenate([split.labels for split in data.splits.values()])
    groups = np.concatenate([split.groups for split in data.splits.values()])
    note = f"the classes are {counted(data.class_names, labels)}"
    return (
        f"{note}, and the groups {counted(data.group_names, groups)}" if data.bias_labels == "true" else note
    )


def _without_unused_names(data: Data, dataset: str) -> Data:
    """Remove the classes and groups that occurred only in dropped rows."""
    classes = np.unique(np.concatenate([split.labels for split in data.splits.values()]))
    groups = np.unique(np.concatenate([split.groups for split in data.splits.values()]))
    if len(classes) < 2:
        only = data.class_names[classes[0]]
        raise InputError(
            f"dataset {dataset}: only the class {only} has usable rows. {data.dropped_hint}".strip()
        )
    splits = {
        name: replace(split, labels=classes.searchsorted(split.labels)).with_groups(
            groups.searchsorted(split.groups)
        )
        for name, split in data.splits.items()
    }
    class_names, group_names = [data.class_names[k] for k in classes], [data.group_names[g] for g in groups]
    factors = {
        name: factor._replace(of_group=[factor.of_group[g] for g in groups])
        for name, factor in data.factors.items()
    }
    data = replace(data, splits=splits, class_names=class_names)
    return data.with_groups(group_names, data.aligned_group, factors)


def counted(names: Sequence[str], numbers: Integers) -> str:
    """List the names, each with how often its number occurs, as in `cat (12), dog (9)`."""
    sizes = np.bincount(numbers[numbers != UNKNOWN], minlength=len(names))
    return some((f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)), _NAMES_SHOWN)


def _refuse_over(most: int, names: Sequence[str], kind: str, path: object, column: str) -> None:
    if len(names) > most:
        raise InputError(
            f"{path}: {column} has {len(names):,} values, and the limit is {most:,} {kind}. "
            "Is it the right column?"
        )


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names, sorted, with whole numbers first and a `-` before a `+`.

    Whole numbers sort by value, so that class numbers stay as they are.
    """

    def rank(name: str) -> tuple[int, int, str]:
        return (0, int(name), name) if re.fullmatch(r"-?[0-9]+", name) else (1, name != "-", name)

    return sorted(set(names), key=rank)

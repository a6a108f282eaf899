"""Reading a column that gives each row's split."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ncray.core.errors import InputError
from ncray.data.tables.reader import Record
from ncray.data.tables.values import meaning

_WORDS = {
    "train": ("train", "training", "tr", "trn"),
    "val": (
        "val",
        "valid",
        "validate",
        "validation",
        "va",
        "vl",
        "vld",
        "dev",
        "devel",
        "development",
        "tune",
        "tuning",
    ),
    "test": ("test", "testing", "te", "ts", "tst"),
}
_NUMBERED = {"0": "train", "1": "val", "2": "test"}
_EXAMPLE = "as in `splits: {train: [0, 1, 2], val: 3, test: 4}`"


def usual_split(value: str) -> str | None:
    """The split that a usual name such as `training set` or `dev` stands for, if any."""
    word = re.sub(r"[-_ ]?(data)?[-_ ]?(set|split|images|cohort)?$", "", value)
    return next((split for split, words in _WORDS.items() if word in words), None)


def read_splits(
    records: Sequence[Record], column: str, given: Mapping[str, Sequence[str]] | None, notes: list[str]
) -> list[str]:
    """Each row's split. `given` is the option `splits`, which lists the column's values for each split."""
    values = [record.present(column) for record in records]
    mapped = {meaning(value): split for split, listed in (given or {}).items() for value in listed}
    sizes = Counter(values)
    if not given and _are_numbered_splits(sizes, column):
        if sizes["0"] <= max(sizes["1"], sizes["2"]):
            raise InputError(
                f"{records[0].path}: {column} has 0, 1 and 2 in {sizes['0']:,}, {sizes['1']:,} and "
                f"{sizes['2']:,} rows, so 0 may not be training. Say which is which, as in "
                "`splits: {train: 2, val: 1, test: 0}`."
            )
        mapped = {meaning(value): split for value, split in _NUMBERED.items()}
        notes.append(f"in {column}, 0, 1 and 2 are read as train, val and test. `splits` can map them anew")
    split_of = {value: mapped.get(meaning(value)) or usual_split(value) for value in sizes}
    splits = []
    for record, value in zip(records, values, strict=True):
        if not (split := split_of[value]):
            raise record.fault(
                f"unknown {column} {record.text(column)!r}. Write train, val or test, or say which is which, "
                f"{_EXAMPLE}."
            )
        splits.append(split)
    return splits


def _are_numbered_splits(sizes: Counter[str], column: str) -> bool:
    """Whether the column numbers the splits 0, 1 and 2. Three folds do too, but are about equal in size."""
    is_folds = "fold" in column.lower() or max(sizes.values(), default=0) < 1.5 * min(
        sizes.values(), default=0
    )
    return sizes.keys() == _NUMBERED.keys() and not is_folds

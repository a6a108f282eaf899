"""Splits that files give: a table for each split, or a list of names for each."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, zip_longest
from pathlib import Path
from typing import Any

from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.files.tree import endings_of, listed_stem_and_suffix
from ncray.data.tables import files
from ncray.data.tables.reader import Header, Record, TableReader
from ncray.data.tables.split_column import usual_split
from ncray.data.tables.values import heading, plain

COLUMN = "split (by file)"  # The rows gain this column.
BySplit = dict[str, str]


def parse_by_split(given: Any) -> Any:
    """Rename the keys of a mapping from splits to paths to train, val and test. Leave any other value."""
    if not isinstance(given, Mapping):
        return given
    paths = {usual_split(plain(str(name))): path for name, path in given.items()}
    if not paths or None in paths or len(paths) < len(given):
        raise ValueError(
            f"should give a path for some of train, val and test, each once, got {dict(given)!r}"
        )
    return {split: paths[split] for split in ("train", "val", "test") if split in paths}


def stacked(tables: Mapping[str, Sequence[Record]]) -> list[Record]:
    """The rows of all the splits' tables, each with its split in `COLUMN`.

    A row has no value in a column that only other tables have.
    """
    names: list[str] = []
    for records in tables.values():
        known = set(map(heading, names))
        names += [name for name in records[0].header.names if heading(name) not in known]
    header = Header(" and ".join(str(records[0].path) for records in tables.values()), [*names, COLUMN])
    stack = []
    for split, records in tables.items():
        places = [records[0].header.places.get(heading(name)) for name in names]
        for record in records:
            cells = ["" if place is None else record.text(place) for place in places]
            stack.append(record.with_cells([*cells, split], header))
    return stack


def refuse_unlike_groups(records: Sequence[Record], column: str) -> None:
    """Refuse tables that each have several groups and share none.

    `M` and `F` in one table and `Male` and `Female` in the other would make four groups.
    """
    groups = defaultdict[Path, set[str]](set)
    for record in records:
        groups[record.path].update(filter(None, [record.value(column)]))
    for (first, one), (second, other) in combinations(groups.items(), 2):
        if one.isdisjoint(other) and min(len(one), len(other)) > 1:
            raise InputError(
                f"in {column}, {first} has {some(sorted(one))}, and {second} has {some(sorted(other))}. Say "
                "which groups there are, as in `groups: {male: [M, Male], female: [F, Female]}`."
            )


def with_listed_splits(
    records: Sequence[Record], image: str, lists: BySplit, reader: TableReader
) -> list[Record]:
    """Add to each row the split whose list names its image. Without a list for training, the rest train."""
    if not records:
        return []
    keys = [_key(record.text(image)) for record in records]
    known, split_of = _by_ending(set(keys)), dict[str, str]()
    for split, path in lists.items():
        listed_keys = _keys_in(path, image, known, reader)
        if not any(listed_keys):
            raise InputError(f"no line of {path} is a value of {image}, such as {records[0].text(image)}")
        if lacking := listed_keys.count(None):
            reader.notes.append(
                f"the table lacks {plural(lacking, 'name')} of the {len(listed_keys):,} for {split}"
            )
        for key in filter(None, listed_keys):
            if split_of.setdefault(key, split) != split:
                raise InputError(f"{key} is in both {lists[split_of[key]]} and {path}. Keep one.")
    rest = "" if "train" in lists else "train"
    header = Header(records[0].path, [*records[0].header.names, COLUMN])
    return [
        record.followed_by([split_of.get(key, rest)], header)
        for record, key in zip(records, keys, strict=True)
    ]


def _keys_in(path: str, image: str, known: Mapping[str, set[str]], reader: TableReader) -> list[str | None]:
    """The table's key for each line of a list. A line may also have a label or a row's number."""
    text = files.text_of(Path(path), reader.encoding, reader.notes)
    lines = list(filter(None, map(str.strip, text.splitlines())))
    cells = zip_longest(*(re.split(r"[,;\t]| (?=\S+$)", line) for line in lines), fillvalue="")
    columns = list(dict.fromkeys([tuple(lines), *cells]))
    headed = [column[1:] for column in columns if column and heading(column[0].strip('"')) == heading(image)]
    readings = [[_find(name, known, path) for name in column] for column in headed[:1] or columns]
    best, *others = sorted(readings, key=lambda keys: -len(set(keys) - {None}))
    if any(len(set(keys) - {None, *best}) > max(2, len(best) / 2) for keys in others):
        raise InputError(f"two columns of {path} could name the images. Keep one, or head it {image}.")
    return best


def _key(name: str) -> str:
    return listed_stem_and_suffix(name.strip("\"' "))[0]


def _by_ending(keys: set[str]) -> dict[str, set[str]]:
    """The keys that end in each run of folders and a name. A whole key stands for itself alone."""
    endings: dict[str, set[str]] = {}
    for key in keys:
        for ending in endings_of(key):
            endings.setdefault(ending, set()).add(key)
    return endings | {key: {key} for key in keys}


def _find(name: str, known: Mapping[str, set[str]], path: str) -> str | None:
    """The table's key for a name in a list, or `None`.

    The two may differ in leading folders, but one must end with all of the other.
    """
    key = _key(name)
    if len(matches := known.get(key, set())) > 1:
        raise InputError(
            f"{name} in {path} could be {' or '.join(sorted(matches)[:2])}. Give its folder too."
        )
    return (
        min(matches)
        if matches
        else next((ending for ending in endings_of(key) if known.get(ending) == {ending}), None)
    )

"""The rows of a user's own table that `csv` uses, and their labels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from ncray.core.errors import InputError, MissingData
from ncray.core.text import some
from ncray.data.datasets.csv.options import CsvOptions
from ncray.data.loading import patients
from ncray.data.loading.listing import Listing
from ncray.data.tables import columns, no_value, split_files
from ncray.data.tables.joins import joined, read_part
from ncray.data.tables.labels import marked_columns, merged, one_hot_label, unlike_one_hot, why_unlisted
from ncray.data.tables.reader import Record, TableReader
from ncray.data.tables.several import Parts, parts_in
from ncray.data.tables.values import meaning, plain
from ncray.data.tables.where import exclusions


class Labelled(NamedTuple):
    """The usable rows of a table, with each row's label."""

    records: list[Record]
    values: list[str]  # The labels, or else their classes under `labels`.
    parts: list[Parts]  # The single labels, where a cell holds several.


class OwnTable:
    """Reads a user's table, and chooses its usable rows. Dropped rows and guesses are noted in `listing`."""

    def __init__(
        self, options: CsvOptions, reader: TableReader, listing: Listing, is_outside_set: bool
    ) -> None:
        self._options, self._reader, self._listing = options, reader, listing
        self._is_outside_set = is_outside_set

    def labelled(self) -> Labelled:
        """The usable rows and their labels.

        A row without a group is still usable, so that changing `attribute` reuses the decoded images.
        """
        options, notes = self._options, self._listing.notes
        usable, label, merges, named = self._usable(), options.label, options.labels, options.named_labels
        parts = [Parts()] * len(usable)
        if isinstance(label, str):
            values = columns.names(usable, label, notes)
            parts = parts_in(usable, label, named, options.separator, notes)
            self._check_labels(usable, values, parts)
        else:
            values = [one_hot_label(record, label) for record in usable]
            notes.append(
                f"{some(label, 10)} are read as the one-hot columns of one label. For a task on each, write "
                f"`label: [[{label[0]}], [{label[1]}]]`"
            )
        classes = values
        if merges:
            classes = merged(values, merges, self.values_in(label), self._listing.dropped_hint, parts)
        kept = Labelled([], [], [])
        for record, value, cell_parts, name in zip(usable, values, parts, classes, strict=True):
            if name is None:
                self._drop(record, why_unlisted(value, cell_parts, named) if value else "no label")
            else:
                kept.records.append(record)
                kept.values.append(name)
                kept.parts.append(Parts() if merges else cell_parts)
        return kept

    def numbers(self, records: Sequence[Record]) -> list[int]:
        """Each of these rows' number among all the rows, from 0."""
        number_of = {id(record): number for number, record in enumerate(self._records)}
        return [number_of[id(record)] for record in records]

    def values_in(self, column: str | tuple[str, ...]) -> set[str] | None:
        """The column's values, which an option may name. Rows that are left out count too.

        Returns `None` for an outside set, which may lack any value.
        """
        if self._is_outside_set:
            return None
        if not isinstance(column, str):  # The headings of one-hot columns are their values.
            return set(map(plain, column))
        parts = parts_in(self._records, column, (), self._options.separator, [])
        return {record.value(column) or "" for record in self._records}.union(*parts)

    def _check_labels(
        self, records: Sequence[Record], values: Sequence[str | None], parts: Sequence[Parts]
    ) -> None:
        """Note cells with several labels, and refuse tables that each have labels that the other lacks.

        ISIC 2016, for one, has words in its training table and numbers in its test table.
        """
        options, by_table = self._options, defaultdict[Path, set[str]](set)
        if not options.named_labels and (example := next((cell for cell in parts if len(cell) > 1), None)):
            self._listing.notes.append(
                f"{options.label} has cells of several values, such as {some(sorted(example))}, and each "
                "combination is a class. For a task on one value, name it with `positive`"
            )
        for record, value, cell_parts in zip(records, values, parts, strict=True):
            by_table[record.path].update(cell_parts or [value or ""])
        named = set(map(meaning, options.named_labels))
        for (first, one), (second, other) in combinations(by_table.items(), 2):
            are_paired = bool(named) and all(
                named.intersection(map(meaning, labels)) for labels in (one, other)
            )
            if one - other and other - one and not are_paired:
                raise InputError(
                    f"{first} has the labels {some(sorted(one))}, and {second} has {some(sorted(other))}. "
                    "Pair them, as in `labels: {benign: [benign, 0], malignant: [malignant, 1]}`."
                )

    def is_one_hot(self) -> bool:
        """Whether a list of label columns is one label. Otherwise it is an axis of the grid."""
        options, records = self._options, self._marked_records
        if named := options.named_labels:
            return records is not None and not set(named).isdisjoint(map(plain, options.label_columns))
        return bool(records) and self.row_unlike_one_hot() is None

    def row_unlike_one_hot(self) -> Record | None:
        """The first row that has values in the label's columns, but not exactly one 1."""
        return unlike_one_hot(self._marked_records or [], self._options.label_columns)

    @cached_property
    def _marked_records(self) -> list[Record] | None:
        """The rows, or `None` if the label's columns hold more than 0 and 1. Loading reports any fault."""
        try:
            kept = self._usable()
        except InputError:
            return []
        return None if any(marked_columns(row, self._options.label_columns) is None for row in kept) else kept

    @cached_property
    def _records(self) -> list[Record]:
        """Every row of the user's tables, with its joined columns and its listed split."""
        options, reader = self._options, self._reader
        lists = options.split if isinstance(options.split, dict) and not self._is_outside_set else {}
        others = [*([options.join.path] if options.join else []), *lists.values()]
        for path in (*options.tables.values(), *map(Path, others)):
            if not path.is_file():
                raise MissingData(f"the table {path}")
        split = options.split if isinstance(options.split, str) else None
        named = (
            *options.label_columns,
            split,
            options.patient_column,
            *options.attribute_columns,
            options.id,
        )
        described = list(filter(None, (options.image, *named)))
        wanted = described if options.image else [*described, *options.input_columns]
        reader.absent.usual_words_always = False
        records = self._read(wanted)
        if lists:
            records = split_files.with_listed_splits(
                records, options.image or options.id or "", lists, reader
            )
        # `None` is a usual class, and a usual group where there would otherwise be just one.
        reader.absent.none_is_real_in.update(options.label_columns)
        for column in options.attribute_columns:
            if len({record.value(column) for record in records} - {None}) < 2:
                reader.absent.none_is_real_in.add(column)
        self._listing.dropped_hint = no_value.taken_for_no_value(records, described)
        return records

    def _read(self, wanted: Sequence[str]) -> list[Record]:
        options, reader, join = self._options, self._reader, self._options.join

        def read(path: Path) -> list[Record]:
            if join:
                return _with_rows(read_part(reader, path, join.on, wanted, True, options.columns), path)
            return reader.read(path, wanted, names=options.columns)

        if isinstance(options.path, str):
            records = read(Path(options.path))
        else:
            records = split_files.stacked(
                {split: _with_rows(read(Path(path)), path) for split, path in options.path.items()}
            )
        if join:
            reader.advice_on_header = (
                "Name its columns in their order, as in `join: {columns: [image, age]}`."
            )
            second = read_part(reader, Path(join.path), join.on, wanted, False, join.columns)
            names = _with_rows(second, join.path)[0].header.names
            patient_columns = [] if options.patient else patients.likely_columns(names)
            fixed = [
                name
                for name in (*wanted, *options.audited_columns, *patient_columns)
                if name not in options.label_columns
            ]
            choosing = [*options.label_columns, *(options.where or ())]
            records = joined(records, second, join.on, fixed, choosing, reader.notes)
            records[0].header.require(*wanted)
        return records

    def _usable(self) -> list[Record]:
        """The rows that `where` keeps and that have every needed value. The others are noted as dropped."""
        options, usable = self._options, []
        needed = [options.image, options.id, options.label if isinstance(options.label, str) else None]
        if not self._is_outside_set:
            needed += [options.split_column, options.patient_column]
        reasons = exclusions(self._records, options.where, options.separator, self._listing.notes)
        for record, reason in zip(self._records, reasons, strict=True):
            empty = next((column for column in filter(None, needed) if record.value(column) is None), None)
            if reason or empty:
                self._drop(
                    record, reason or ("in no split's list" if empty == split_files.COLUMN else f"no {empty}")
                )
            else:
                usable.append(record)
        return usable

    def _drop(self, record: Record, reason: str) -> None:
        self._listing.dropped[reason].append(record.place(beside=self._records[0]))


def _with_rows(records: list[Record], path: object) -> list[Record]:
    if not records:
        raise InputError(f"{path} has no rows")
    return records

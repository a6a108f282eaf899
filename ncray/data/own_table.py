"""The rows of a user's own table that `csv` uses, and their labels."""

from functools import cached_property
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.text import some
from ncray.data.dataset import MissingData
from ncray.data.labels import marked_columns, merged, one_hot_label, unlike_one_hot
from ncray.data.listed import Listing
from ncray.data.own_options import CsvOptions
from ncray.data.sources import columns
from ncray.data.sources.cells import plain
from ncray.data.sources.joins import read_joined
from ncray.data.sources.table_reader import Record, TableReader
from ncray.data.where import exclusions


class OwnTable:
    """What is left out, and every guess, goes to `listing`."""

    def __init__(
        self, options: CsvOptions, reader: TableReader, listing: Listing, is_outside_set: bool
    ) -> None:
        self._options, self._reader, self._listing = options, reader, listing
        self._is_outside_set = is_outside_set

    def labelled(self) -> tuple[list[Record], list[str]]:
        """A row without a group is still usable, so that changing `attribute` reuses the decoded images."""
        usable, label, merges = self._usable(), self._options.label, self._options.labels
        if isinstance(label, str):
            values = columns.names(usable, label, self._listing.notes)
            known = {record.value(label) or "" for record in self._records} if merges else set()
        else:
            values, known = [one_hot_label(record, label) for record in usable], set(map(plain, label))
            self._listing.notes.append(
                f"{some(label, 10)} are read as the one-hot columns of one label. For a task on each, write "
                f"`label: [[{label[0]}], [{label[1]}]]`"
            )
        classes = values
        if merges:
            classes = merged(
                values, merges, None if self._is_outside_set else known, self._listing.dropped_hint
            )
        for record, value, name in zip(usable, values, classes, strict=True):
            if name is None:
                self._drop(record, f"{value}, which `labels` does not list" if value else "no label")
        kept = [record for record, name in zip(usable, classes, strict=True) if name is not None]
        return kept, [name for name in classes if name is not None]

    def is_one_hot(self) -> bool:
        """Whether a list of label columns is one label. Otherwise it is an axis of the grid."""
        options, records = self._options, self._marked_records
        if named := [value for own in (options.labels or {}).values() for value in own] or options.positives:
            return records is not None and not set(named).isdisjoint(map(plain, options.label_columns))
        return bool(records) and self.row_unlike_one_hot() is None

    def row_unlike_one_hot(self) -> Record | None:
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
        options, path, reader = self._options, Path(self._options.path), self._reader
        for table in (path, *([Path(options.join.path)] if options.join else [])):
            if not table.is_file():
                raise MissingData(f"the table {table}")
        named = (
            options.image,
            *options.label_columns,
            options.split,
            options.patient_column,
            options.attribute,
        )
        wanted = list(filter(None, named))
        reader.absent.usual_words_always = False
        if options.join:
            records = read_joined(reader, (path, Path(options.join.path)), options.join.on, wanted)
        else:
            records = reader.read(path, wanted)
        # `None` is a usual class, and a usual group where there would otherwise be just one.
        reader.absent.none_is_real_in.update(options.label_columns)
        if options.attribute and len({record.value(options.attribute) for record in records} - {None}) < 2:
            reader.absent.none_is_real_in.add(options.attribute)
        self._listing.dropped_hint = columns.taken_for_no_value(records, wanted)
        return records

    def _usable(self) -> list[Record]:
        options, usable = self._options, []
        needed = [options.image, options.label if isinstance(options.label, str) else None]
        if not self._is_outside_set:
            needed += [options.split, options.patient_column]
        reasons = exclusions(self._records, options.where, self._listing.notes)
        for record, reason in zip(self._records, reasons, strict=True):
            empty = next((column for column in filter(None, needed) if record.value(column) is None), None)
            if reason or empty:
                self._drop(record, reason or f"no {empty}")
            else:
                usable.append(record)
        return usable

    def _drop(self, record: Record, reason: str) -> None:
        self._listing.dropped[reason].append(f"line {record.line}")

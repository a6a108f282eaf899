"""Turning the rows of a user's own table into samples, each with its input, group, split and patient."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ncray.core.errors import InputError
from ncray.core.text import some
from ncray.data.contents.base import Contents
from ncray.data.datasets.csv import inputs
from ncray.data.datasets.csv.image_files import files_of, sample_names
from ncray.data.datasets.csv.options import CsvOptions
from ncray.data.datasets.csv.repeats import Repeats, rows_by_image
from ncray.data.datasets.csv.rows import OwnTable
from ncray.data.files.tree import SeveralFiles, Tree
from ncray.data.loading import patients
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.splits import UNKNOWN, crossed
from ncray.data.tables import no_value, split_files
from ncray.data.tables.audit import Column, groups_by
from ncray.data.tables.labels import merged_groups
from ncray.data.tables.naming import EVERYONE, classes_of, groups_of
from ncray.data.tables.reader import Record
from ncray.data.tables.split_column import read_splits
from ncray.data.tables.values import heading, meaning, plain

_MOST_PAIRS, _MOST_CROSSED_GROUPS = 1_000_000, 500


class _Found(NamedTuple):
    """The rows that become samples, with their names."""

    rows: Sequence[int]
    names: list[str]
    written: list[str]
    files: Sequence[Path | None]  # For every row, kept or not.
    patient_column: str | None


@dataclass
class OwnSamples:
    """Adds a table's samples to `listing`, along with what is left out and a note on every guess."""

    options: CsvOptions
    listing: Listing
    request: Request
    contents_of: Callable[[Sequence[Record]], Contents]  # The inputs of rows that name no image file.

    def add(self, table: OwnTable, tree: Tree) -> None:
        options, listing, notes = self.options, self.listing, self.listing.notes
        records, values, parts = table.labelled()
        if not records:
            return
        source = (records[0].path, some(options.label_columns, 3))
        listing.class_names, labels = classes_of(
            values, *source, options.positives, notes, listing.dropped_hint, parts
        )
        if isinstance(options.label, str) and not options.labels:
            positives = set(map(meaning, options.positives))
            meant = [value for value in set(values) if meaning(value) in positives]
            notes += no_value.doubts(records, options.label, values, meant)
        if options.image:
            found = self._images(options.image, records, labels, tree)
        else:
            found = self._own_inputs(records, table)
        if not (records := [records[row] for row in found.rows]):
            return
        groups = self._groups(records, table)
        splits = self._splits(records)
        people = self._patients(records, found.patient_column)
        names, written = found.names, found.written
        if len(options.tables) > 1 and len(set(names)) < len(names):  # Each table may count from 1.
            tables = [record.text(split_files.COLUMN) for record in records]
            names = list(map("{}/{}".format, tables, names))
        for place, (row, record) in enumerate(zip(found.rows, records, strict=True)):
            sample = (
                names[place],
                found.files[row],
                labels[row],
                groups[place],
                splits[place],
                people[place],
            )
            listing.rows.append(
                ListedSample(*sample, written[place], record, values[row], None if options.image else place)
            )

    def _images(self, column: str, records: Sequence[Record], labels: Sequence[int], tree: Tree) -> _Found:
        files = self._files(column, records, tree, self.listing.notes)
        kept, patient_column = self._one_row_each(column, records, labels, files)
        written = [records[row].text(column) for row in kept]
        return _Found(kept, sample_names(written), written, files, patient_column)

    def _own_inputs(self, records: Sequence[Record], table: OwnTable) -> _Found:
        """Keep every row. Without ids, a row goes by its number."""
        id_column, patient_column = inputs.id_column(self.options, records), self._patient_column(records)
        inputs.refuse_giveaways(self.options, id_column, patient_column)
        self.listing.contents = self.contents_of(records)
        ids = (
            (record.text(id_column) for record in records) if id_column else map(str, table.numbers(records))
        )
        written = list(ids)
        names = list(map(inputs.sorting_name, written))
        return _Found(range(len(records)), names, written, [None] * len(records), patient_column)

    def _files(
        self, image: str, records: Sequence[Record], tree: Tree, notes: list[str]
    ) -> list[Path | None]:
        """Each row's image file, or `None` if it is missing.

        A table's images are looked for only in that table's folder, since another may hold the same names.
        """
        options, files = self.options, dict[int, Path | None]()
        for split in options.tables:
            rows = [
                row
                for row, record in enumerate(records)
                if not split or record.text(split_files.COLUMN) == split
            ]
            listed, base = [records[row].text(image) for row in rows], options.folder_of(split)
            try:
                split_images = files_of(listed, base, tree.part(base), options.may_be_packed, notes)
            except SeveralFiles as error:
                advice = (
                    " Or give each split its folder, as in `images: {train: a, test: b}`." if split else ""
                )
                raise InputError(f"{error}{advice}") from None
            files.update(zip(rows, split_images, strict=True))
        return [files[row] for row in range(len(records))]

    def _one_row_each(
        self, image: str, records: Sequence[Record], labels: Sequence[int], files: Sequence[Path | None]
    ) -> tuple[list[int], str | None]:
        """Choose each image's row. Also return the patients' column, in which an image's rows must agree."""
        options, listing = self.options, self.listing
        names = sample_names([record.text(image) for record in records])
        images = rows_by_image(
            file or (record.path, name) for file, record, name in zip(files, records, names, strict=True)
        )
        patient = self._patient_column([records[rows[0]] for rows in images])
        split = None if self.request.is_outside_set else options.split_column
        columns = list(filter(None, (split, *options.attribute_columns, patient)))
        audited = [column for column in options.audited_columns if column in records[0]]
        repeats = Repeats(records, labels, image, options.repeats)
        return repeats.one_row_each(images, columns, audited, listing), patient

    def _groups(self, records: Sequence[Record], table: OwnTable) -> list[int | None]:
        """Each row's group, or `None` if it has none. Also sets the listing's group names."""
        options, listing = self.options, self.listing
        column, notes = options.attribute, listing.notes
        listing.group_names, groups = [EVERYONE], list[int | None]([0] * len(records))
        if options.attributes:
            groups = self._crossed_groups(records, options.attributes)
        elif column and options.groups:
            listing.lacking_group += " that `groups` lists"
            known = table.values_in(column)
            listing.group_names, groups = merged_groups(records, column, options.groups, known, notes)
        elif column:
            listing.group_names, groups = groups_of(records, column, options.threshold, notes)
            if options.threshold is None:
                split_files.refuse_unlike_groups(records, column)
        if (pairs := len(listing.class_names) * len(listing.group_names)) > _MOST_PAIRS:
            raise InputError(
                f"{records[0].path} has {pairs:,} pairs of a class and a group, and the limit is "
                f"{_MOST_PAIRS:,}"
            )
        return groups

    def _crossed_groups(self, records: Sequence[Record], attributes: Sequence[Column]) -> list[int | None]:
        listing, ids = self.listing, self.options.id_columns
        parts = {
            plain(part.column): groups_by(part, records, {}, ids, listing.notes, "attributes")
            for part in attributes
        }
        for part, (_, part_n) in zip(attributes, parts.values(), strict=True):
            if (part_n == UNKNOWN).all():
                raise InputError(f"{records[0].path}: the attribute {part.column} has no value in any row")
            if not part.cuts:
                split_files.refuse_unlike_groups(records, part.column)
        (listing.group_names, groups_n), listing.factors = crossed(parts)
        if (count := len(listing.group_names)) > _MOST_CROSSED_GROUPS:
            raise InputError(
                f"attributes: {' × '.join(parts)} has {count:,} groups, and the limit is "
                f"{_MOST_CROSSED_GROUPS}. "
                "For bands of a number, write {column: age, cuts: [40, 65]}."
            )
        return [None if group == UNKNOWN else group for group in groups_n.tolist()]

    def _splits(self, records: Sequence[Record]) -> Sequence[str | None]:
        """Each row's split. Training's rows get none if an absent split is to be held out from them."""
        options, listing, column = self.options, self.listing, self.options.split_column
        if not column or self.request.is_outside_set:
            listing.hold_out_absent(given=())
            return [None] * len(records)
        splits = read_splits(records, column, options.splits, listing.notes)
        files = options.path if isinstance(options.path, dict) else options.split
        listing.hold_out_absent(set(files) if isinstance(files, dict) else {*splits, "test"})
        return [None if split == "train" and listing.held_out else split for split in splits]

    @property
    def _columns_of_other_use(self) -> list[str]:
        options = self.options
        return list(
            filter(None, (options.image, *(options.text or ()), options.split_column, *options.label_columns))
        )

    def _patient_column(self, records: Sequence[Record]) -> str | None:
        """The patients' column: the one that `patient` names, the one used in training, or a likely one."""
        if self.options.patient is not None:
            return self.options.patient_column
        headings = {heading(name): name for name in records[0].header.names}
        as_in_training = (headings.get(heading(name)) for name in self.request.patient_columns)
        return next(filter(None, as_in_training), None) or patients.column_of(
            records, self._columns_of_other_use
        )

    def _patients(self, records: Sequence[Record], column: str | None) -> Sequence[str | None]:
        options, listing, others = self.options, self.listing, self._columns_of_other_use
        if not column:
            return [None] * len(records)
        values = [record.value(column) for record in records]
        if options.patient is None:
            listing.patients_found_in = column
            patients.refuse_lopsided(values, column, setting=column)
        written = list(filter(None, values))
        # A code for no value would make many people one patient. Any other ID may be a number like 999.
        sizes = Counter(written)
        usual_size = len(written) / max(len(sizes), 1)
        ordinary = [
            patient for patient, size in sizes.items() if size <= 2 * usual_size and patient.isdigit()
        ]
        if options.patient or len(sizes) < len(written):
            listing.notes += no_value.doubts(records, column, written, ordinary, is_harmless=True)
        # Spreadsheets drop leading zeros from some rows, and keep them in others.
        people = [patient and (patient.lstrip("0") or "0") for patient in values]
        for patient, record in zip(people, records, strict=True):
            if patient:
                listing.patients_as_written.setdefault(patient, record.text(column))
        return people if options.patient else patients.with_parts_for_gaps(people, column, records, others)

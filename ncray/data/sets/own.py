"""A user's own images, listed in a CSV or .xlsx table."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig
from ncray.core.text import plural, some
from ncray.data import bias, patients, recipes
from ncray.data.dataset import SHORTCUT, Facts
from ncray.data.listed import Copies
from ncray.data.listing import Listing, Sample
from ncray.data.naming import EVERYONE, classes_of, groups_of, in_order, place, with_names_counted
from ncray.data.own_options import CsvOptions
from ncray.data.own_table import OwnTable
from ncray.data.sources import columns
from ncray.data.sources.cells import heading, holds_ids, plain
from ncray.data.sources.decoding import Decoded
from ncray.data.sources.foreign_paths import with_foreign
from ncray.data.sources.table_reader import Record, Unique
from ncray.data.sources.tree import Tree, stem_and_suffix
from ncray.data.split_names import read_splits
from ncray.data.table import BiasLabels, Data
from ncray.data.tabled import Tabled

_MOST_PAIRS = 1_000_000


class Csv(Tabled):
    """Your own images, listed in a CSV or .xlsx table."""

    name, download_hint = (
        "csv",
        "`path` names the table, and `images` the folder or archive if it is not beside it.",
    )
    private = True
    path_options = ("path", "images")
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    Options = CsvOptions
    options: CsvOptions

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        located = super().located(entry, locations)
        if join := entry.get("join"):
            located["join"] = join | {"path": str(locations.find(join["path"]))}
        return located

    @classmethod
    def id_columns(cls, entry: ComponentConfig) -> list[str]:
        return list(filter(None, (entry["image"], entry["patient"])))

    @property
    def usual_score(self) -> str:
        return self.headline if self.options.attribute else "auroc"

    @property
    def ratio_means(self) -> str:
        return bias.LABEL_BIAS if self.options.bias == "label" else SHORTCUT

    @property
    def _copies(self) -> Copies | None:
        return self.options.copies

    def relabelled_group(self) -> str | None:
        return self.options.group if self.options.bias == "label" else None

    def check(self, ratio: float | None) -> None:
        options = self.options
        if ratio is not None and options.bias == "none":
            raise InputError(
                "dataset csv: a bias ratio needs `bias: shortcut`, to subsample the training split to it, "
                "or `bias: label`, to relabel one group's positives. Or give the entry `bias_ratios: none`."
            )
        if not options.attribute and (options.bias != "none" or options.threshold is not None):
            raise InputError("dataset csv: `bias` and `threshold` need an `attribute`")
        if options.splits and not options.split:
            raise InputError("dataset csv: `splits` maps the values of a column, which `split` must name")
        if options.bias == "label" and None in (options.group, options.positive, options.patient):
            raise InputError(
                "dataset csv: `bias: label` needs `group` and `positive`, to say who is relabelled, "
                "and also `patient`: the name of a column, or none"
            )

    def variants(self, entry: ComponentConfig) -> list[ComponentConfig]:
        """A list is an axis where it cannot be one value.

        That holds for label columns that are not one-hot, and for a `positive` of both of two classes.
        """
        options, table = self.options, self._table(Listing((), ()))
        if isinstance(options.label, tuple):
            if table.is_one_hot():
                return [entry]
            singles = (
                Csv(options.model_copy(update={"label": each}), self.locations) for each in options.label
            )
            return [own for each in singles for own in each.variants(entry | {"label": each.options.label})]
        if len(options.positives) == 2:
            with suppress(InputError):  # Loading the data reports this.
                if set(table.labelled()[1]) == set(options.positives):
                    return [entry | {"positive": each} for each in entry["positive"]]
        return [entry]

    def axis_note(self) -> str | None:
        label, table = self.options.label, self._table(Listing((), ()))
        if isinstance(label, str) or table.is_one_hot() or (odd := table.row_unlike_one_hot()) is None:
            return None
        return (
            f"{some(label, 10)} are not one-hot, as line {odd.line} shows, so each is a task of its own. "
            "To read them as one label, list them under `labels`."
        )

    def expected_facts(self) -> Facts:
        kind: BiasLabels = "true" if self.options.attribute else "none"
        return Facts(bias_labels=kind, tied=self.options.bias == "shortcut")

    def places(self) -> list[Path]:
        return [Path(self.options.images) if self.options.images else Path(self.options.path).parent]

    def load(self, ratio: float | None, seed: int, side: int, prepare: bool = True) -> Data:
        data = super().load(ratio, seed, side, prepare)
        data = with_names_counted(data, self.name, has_positive=bool(self.options.positives))
        if self.options.bias == "label":
            group = place(self.options.group or "", data.group_names, "group", data.dropped_hint)
            return bias.relabel(data, group, ratio or 0, seed)
        if self.options.bias == "shortcut":
            tie = bias.commonest_tie(data)
            pairs = ", ".join(f"{data.class_names[k]} with {data.group_names[g]}" for k, g in enumerate(tie))
            data = replace(data, aligned_group=tie)
            data = data.noting(f"by the training counts, the shortcut ties {pairs}")
            return data if ratio is None else bias.subsample(data, ratio, seed)
        return data

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        options = self.options
        listing = Listing((), (), lacking_group=f"no {options.attribute}")
        if self.is_outside_set and holds_ids(options.attribute or "", self.id_columns(options.model_dump())):
            raise InputError(
                f"attribute: {options.attribute} names patients or images, which must not enter a report"
            )
        (records, values), notes = self._table(listing).labelled(), listing.notes
        if not records:
            return listing
        source = (options.path, some(options.label_columns, 3))
        listing.class_names, labels = classes_of(
            values, *source, options.positives, notes, listing.dropped_hint
        )
        if isinstance(options.label, str) and not options.labels:
            names = in_order(values)
            meant = [names[place(name, names, "positive", "")] for name in options.positives]
            notes += columns.doubts(records, options.label, values, meant)
        listing.group_names, groups = [EVERYONE], list[int | None]([0] * len(records))
        if options.attribute:
            listing.group_names, groups = groups_of(records, options.attribute, options.threshold, notes)
        if (pairs := len(listing.class_names) * len(listing.group_names)) > _MOST_PAIRS:
            raise InputError(
                f"{options.path} has {pairs:,} pairs of a class and a group, and the limit is {_MOST_PAIRS:,}"
            )
        splits: Sequence[str | None] = [None] * len(records)
        if options.split and not self.is_outside_set:
            splits = read_splits(records, options.split, options.splits, notes)
        people = self._patients(records, listing)
        listing.held_out = {"val": 0.1} if options.split else {"test": 0.2, "val": 0.1}
        if "val" not in splits:  # Validation is then held out from training.
            splits = [None if split == "train" else split for split in splits]
        images = self._images(records, tree, notes)
        for record, (name, file), label, group, split, patient, value in zip(
            records, images, labels, groups, splits, people, values, strict=True
        ):
            written = record.text(options.image)
            listing.rows.append(Sample(name, file, label, group, split, patient, written, record, value))
        return listing

    def _table(self, listing: Listing) -> OwnTable:
        return OwnTable(self.options, self.reader(listing), listing, self.is_outside_set)

    def _patients(self, records: Sequence[Record], listing: Listing) -> Sequence[str | None]:
        options, column = self.options, self.options.patient_column
        others = list(filter(None, (options.image, options.split, *options.label_columns)))
        if options.patient is None:
            headings = {heading(name): name for name in records[0].header.names}
            as_in_training = (headings.get(heading(name)) for name in self.patient_columns_of_training)
            column = next(filter(None, as_in_training), None) or patients.column_of(records, others)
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
            listing.notes += columns.doubts(records, column, written, meant=ordinary)
        # Spreadsheets drop leading zeros from some rows, and keep them in others.
        people = [patient and (patient.lstrip("0") or "0") for patient in values]
        for patient, record in zip(people, records, strict=True):
            if patient:
                listing.patients_as_written.setdefault(patient, record.text(column))
        return people if options.patient else patients.with_parts_for_gaps(people, column, records, others)

    def _find_patients(self, listing: Listing, decoded: Decoded, prepare: bool) -> None:
        is_asked_for = plain(self.options.patient or "") == patients.DICOM
        if is_asked_for or self.options.patient is None:
            patients.add_from_dicom(listing, decoded, is_asked_for, prepare)

    def _images(
        self, records: Sequence[Record], tree: Tree, notes: list[str]
    ) -> list[tuple[str, Path | None]]:
        (base,), once = self.places(), Unique("image")
        listed = [record.text(self.options.image).replace("\\", "/") for record in records]
        # Trying the path as written first avoids walking a folder that may be huge.
        found = [
            Path(os.path.normpath(base / text)) if os.path.isfile(base / text) else tree.image(text)
            for text in listed
        ]
        # An archive that is about to be opened may hold the images under their right paths.
        is_waiting = not all(found) and self._may_be_packed(found) and tree.has_packed_archives
        files = found if is_waiting else with_foreign(listed, found, tree)
        if foreign := found.count(None) - files.count(None):
            notes.append(
                f"{plural(foreign, 'image')} had to be found by the ending of the path, below a folder of "
                "another name. If those are other pictures, such as masks, name the folder with `images`"
            )
        images = list(zip(_names(listed), files, strict=True))
        for record, (name, file) in zip(records, images, strict=True):
            once.add(record, file or name)
        return images

    def _may_be_packed(self, files: Sequence[Path | None]) -> bool:
        """Archives beside the table are opened only if no image was found outside them."""
        return bool(self.options.images) or not any(files)


def _names(paths: Sequence[str]) -> list[str]:
    """Sample names that survive moving or respelling the paths, because the split is drawn from the names."""
    parts = [stem_and_suffix(path) for path in paths]
    folders = zip(*(stem.split("/")[:-1] for stem, _ in parts), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, folders)))
    with_suffix = len({stem for stem, _ in parts}) < len(parts)
    return [stem.split("/", shared)[-1] + (suffix if with_suffix else "") for stem, suffix in parts]

"""A user's own images, listed in a CSV or .xlsx table."""

import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import pydantic

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig, optional
from ncray.core.options import Options as BaseOptions
from ncray.core.text import plural, some
from ncray.data import bias, recipes
from ncray.data.dataset import SHORTCUT, Facts, MissingData
from ncray.data.labels import ClassOptions, marked_columns, merged, one_hot_label, unlike_one_hot
from ncray.data.listed import Listing, Sample
from ncray.data.naming import EVERYONE, classes_of, groups_of, in_order, place, with_names_counted
from ncray.data.sources import columns
from ncray.data.sources.cells import cell_values, heading, holds_ids, plain
from ncray.data.sources.foreign_paths import with_foreign
from ncray.data.sources.joins import read_joined
from ncray.data.sources.table_reader import Record, Unique
from ncray.data.sources.tree import Tree, stem_and_suffix
from ncray.data.split_names import read_splits, usual_split
from ncray.data.table import BiasLabels, Data
from ncray.data.tabled import CohortOptions, Tabled
from ncray.data.where import exclusions

_MOST_PAIRS = 1_000_000


class Join(BaseOptions):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
    path: str
    on: str


class Csv(Tabled):
    """Your own images, listed in a CSV or .xlsx table."""

    name, download_hint = (
        "csv",
        "`path` names the table, and `images` the folder or archive if it is not beside it.",
    )
    private = True
    path_options = ("path", "images")
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    class Options(CohortOptions, ClassOptions):
        model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
        path: str
        images: str | None = None
        image: str
        label: str | tuple[str, ...]  # Several columns are one-hot.
        attribute: str | None = None
        join: Join | None = optional()
        split: str | None = None
        splits: dict[str, tuple[str, ...]] | None = optional()
        patient: str | None = None
        threshold: float | None = None
        bias: Literal["none", "shortcut", "label"] = "none"
        group: str | None = None

        @pydantic.field_validator("group", mode="before")
        @classmethod
        def _group(cls, given: object) -> object:
            return plain(str(given)) if isinstance(given, str | int | float) else given

        @pydantic.field_validator("join", mode="before")
        @classmethod
        def _join(cls, given: Any) -> Any:
            if isinstance(given, str):
                raise ValueError(f"should be like {{path: people.csv, on: patient}}, got {given!r}")
            return given

        @pydantic.field_validator("label", mode="before")
        @classmethod
        def _label(cls, given: Any) -> Any:
            if not isinstance(given, list | tuple):
                return given
            if not 0 < len(given) == len({heading(str(column)) for column in given}):
                raise ValueError(f"should name a column, or several different ones, got {list(given)!r}")
            return given[0] if len(given) == 1 else given

        @pydantic.field_validator("splits", mode="before")
        @classmethod
        def _splits(cls, given: Any) -> Any:
            if given is None:
                return None
            if not isinstance(given, Mapping) or not all(usual_split(plain(str(key))) for key in given):
                raise ValueError(f"should be like {{train: [0, 1, 2], val: 3, test: 4}}, got {given!r}")
            splits = {usual_split(plain(str(key))): cell_values(values) for key, values in given.items()}
            listed = [value for values in splits.values() for value in values]
            if len(splits) < len(given) or len(set(listed)) < len(listed):
                raise ValueError("a split or a value is given twice")
            return splits

    options: Options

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
        """A list is an axis where it cannot be one value: label columns that are not one-hot, or a
        `positive` that lists both of two classes."""
        options = self.options
        if isinstance(options.label, tuple):
            return [entry] if self._is_one_hot() else self._for_each_label(entry)
        if len(options.positives) == 2:
            with suppress(InputError):  # Loading the data reports this.
                if set(self._labelled_records(Listing((), ()))[1]) == set(options.positives):
                    return [entry | {"positive": each} for each in entry["positive"]]
        return [entry]

    def axis_note(self) -> str | None:
        if not isinstance(self.options.label, tuple) or self._is_one_hot() or not self._marked_records:
            return None
        odd = unlike_one_hot(self._marked_records, self.options.label)
        if odd is None:
            return None
        return (
            f"{some(self.options.label, 10)} are not one-hot, as line {odd.line} shows, so each is a task of "
            "its own. To read them as one label, list them under `labels`."
        )

    def _is_one_hot(self) -> bool:
        options, records = self.options, self._marked_records
        if named := [value for own in (options.labels or {}).values() for value in own] or options.positives:
            return records is not None and not set(named).isdisjoint(map(plain, options.label))
        return bool(records) and unlike_one_hot(records or [], options.label) is None

    @cached_property
    def _marked_records(self) -> list[Record] | None:
        """The rows, or `None` if the label's columns hold more than 0 and 1. Loading reports any fault."""
        try:
            records = self._records(Listing((), ()))
            reasons = exclusions(records, self.options.where, [])
        except InputError:
            return []
        kept = [record for record, reason in zip(records, reasons, strict=True) if not reason]
        return None if any(marked_columns(record, self._label_columns) is None for record in kept) else kept

    def _for_each_label(self, entry: ComponentConfig) -> list[ComponentConfig]:
        found = []
        for column in self.options.label:
            single = Csv(self.options.model_copy(update={"label": column}), self.locations)
            found += single.variants(entry | {"label": column})
        return found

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
        (records, values), notes = self._labelled_records(listing), listing.notes
        if not records:
            return listing
        where = (options.path, some(self._label_columns, 3))
        listing.class_names, labels = classes_of(
            values, *where, options.positives, notes, listing.dropped_hint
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
        patients = self._patients(records, listing)
        _refuse_crossing(records, patients, splits)
        listing.held_out = {"val": 0.1} if options.split else {"test": 0.2, "val": 0.1}
        if "val" not in splits:  # Validation is then held out from training.
            splits = [None if split == "train" else split for split in splits]
        images = self._images(records, tree, notes)
        for record, (name, file), label, group, split, patient in zip(
            records, images, labels, groups, splits, patients, strict=True
        ):
            written = record.text(options.image)
            listing.rows.append(Sample(name, file, label, group, split, patient, written, record))
        return listing

    @property
    def _patient_column(self) -> str | None:
        return None if plain(self.options.patient or "none") == "none" else self.options.patient

    @property
    def _label_columns(self) -> tuple[str, ...]:
        return (self.options.label,) if isinstance(self.options.label, str) else self.options.label

    def _records(self, listing: Listing) -> list[Record]:
        options, path = self.options, Path(self.options.path)
        for table in (path, *([Path(options.join.path)] if options.join else [])):
            if not table.is_file():
                raise MissingData(f"the table {table}")
        named = (options.image, *self._label_columns, options.split, self._patient_column, options.attribute)
        wanted, reader = list(filter(None, named)), self.reader(listing)
        reader.absent.usual_words_always = False
        if options.join:
            records = read_joined(reader, (path, Path(options.join.path)), options.join.on, wanted)
        else:
            records = reader.read(path, wanted)
        # `None` is a usual class, and a usual group where there would otherwise be just one.
        reader.absent.none_is_real_in.update(self._label_columns)
        if options.attribute and len({record.value(options.attribute) for record in records} - {None}) < 2:
            reader.absent.none_is_real_in.add(options.attribute)
        listing.dropped_hint = columns.taken_for_no_value(records, wanted)
        return records

    def _labelled_records(self, listing: Listing) -> tuple[list[Record], list[str]]:
        """A row without a group is still usable, so that changing `attribute` reuses the decoded images."""
        options, records = self.options, self._records(listing)
        reasons = exclusions(records, options.where, listing.notes)
        needed = [options.image, options.label if isinstance(options.label, str) else None]
        if not self.is_outside_set:
            needed += [options.split, self._patient_column]
        for row, record in enumerate(records):
            empty = next((column for column in filter(None, needed) if record.value(column) is None), None)
            reasons[row] = reasons[row] or (empty and f"no {empty}")
        usable = [record for record, reason in zip(records, reasons, strict=True) if not reason]
        for record, reason in zip(records, reasons, strict=True):
            if reason:
                listing.dropped[reason].append(f"line {record.line}")
        return self._with_labels(usable, records, listing)

    def _with_labels(
        self, usable: list[Record], every: list[Record], listing: Listing
    ) -> tuple[list[Record], list[str]]:
        label, merges = self.options.label, self.options.labels
        if isinstance(label, str):
            values = columns.names(usable, label, listing.notes)
            known = {record.value(label) or "" for record in every} if merges else set()
        else:
            values, known = [one_hot_label(record, label) for record in usable], set(map(plain, label))
            listing.notes.append(
                f"{some(label, 10)} are read as the one-hot columns of one label. For a task on each, write "
                f"`label: [[{label[0]}], [{label[1]}]]`"
            )
        classes = (
            merged(values, merges, None if self.is_outside_set else known, listing.dropped_hint)
            if merges
            else values
        )
        for record, value, name in zip(usable, values, classes, strict=True):
            if name is None:
                reason = f"{value}, which `labels` does not list" if value else "no label"
                listing.dropped[reason].append(f"line {record.line}")
        kept = [record for record, name in zip(usable, classes, strict=True) if name is not None]
        return kept, [name for name in classes if name is not None]

    def _patients(self, records: Sequence[Record], listing: Listing) -> Sequence[str | None]:
        if not (column := self._patient_column):
            return [None] * len(records)
        values = [record.value(column) for record in records]  # Only an outside set may lack some.
        written = list(filter(None, values))
        # A code for no value would make many people one patient. Any other ID may be a number like 999.
        sizes = Counter(written)
        usual_size = len(written) / max(len(sizes), 1)
        ordinary = [
            patient for patient, size in sizes.items() if size <= 2 * usual_size and patient.isdigit()
        ]
        listing.notes += columns.doubts(records, column, written, meant=ordinary)
        # Spreadsheets drop leading zeros from some rows, and keep them in others.
        patients = [patient and (patient.lstrip("0") or "0") for patient in values]
        for patient, record in zip(patients, records, strict=True):
            if patient:
                listing.patients_as_written.setdefault(patient, record.text(column))
        return patients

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


def _refuse_crossing(
    records: Sequence[Record], patients: Sequence[str | None], splits: Sequence[str | None]
) -> None:
    first: dict[str, str | None] = {}
    for record, patient, split in zip(records, patients, splits, strict=True):
        if patient and first.setdefault(patient, split) != split:
            raise record.fault(f"the patient {patient} is in both {first[patient]} and {split}. Keep one.")

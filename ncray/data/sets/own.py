"""A user's own images, listed in a CSV or .xlsx table."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pydantic

from ncray.core.errors import InputError
from ncray.core.options import ComponentConfig, optional
from ncray.core.text import plural, some
from ncray.data import bias, recipes
from ncray.data.dataset import SHORTCUT, Facts, MissingData
from ncray.data.listed import Listing, Sample
from ncray.data.naming import classes_of, groups_of, place
from ncray.data.sources import columns
from ncray.data.sources.cells import plain
from ncray.data.sources.foreign_paths import with_foreign
from ncray.data.sources.table_reader import Record, Unique
from ncray.data.sources.tree import Tree, stem_and_suffix
from ncray.data.split_names import read_splits, usual_split
from ncray.data.table import Data
from ncray.data.tabled import NaValuesOptions, Tabled, cell_values

_MOST_PAIRS = 1_000_000
_NAMES_SHOWN = 30


class Csv(Tabled):
    """Your own images, listed in a CSV or .xlsx table."""

    name, download_hint = (
        "csv",
        "`path` names the table, and `images` the folder or archive if it is not beside it.",
    )
    private = True
    path_options = ("path", "images")
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    class Options(NaValuesOptions):
        model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
        path: str
        images: str | None = None
        image: str
        label: str
        attribute: str
        split: str | None = None
        splits: dict[str, tuple[str, ...]] | None = optional()
        patient: str | None = None
        threshold: float | None = None
        positive: str | tuple[str, ...] | None = None
        bias: Literal["none", "shortcut", "label"] = "none"
        group: str | None = None

        @pydantic.field_validator("group", mode="before")
        @classmethod
        def _group(cls, given: object) -> object:
            return plain(str(given)) if isinstance(given, str | int | float) else given

        @pydantic.field_validator("positive", mode="before")
        @classmethod
        def _positive(cls, given: object) -> object:
            values = () if given is None else cell_values(given)
            return values[0] if len(values) == 1 else values or None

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
        if options.splits and not options.split:
            raise InputError("dataset csv: `splits` maps the values of a column, which `split` must name")
        if options.bias == "label" and None in (options.group, options.positive, options.patient):
            raise InputError(
                "dataset csv: `bias: label` needs `group` and `positive`, to say who is relabelled, "
                "and also `patient`: the name of a column, or none"
            )

    def variants(self, entry: ComponentConfig) -> list[ComponentConfig]:
        """A `positive` that lists both of two classes cannot be one set of positives, so it is an axis."""
        positive = self.options.positive
        if isinstance(positive, tuple) and len(positive) == 2:
            with suppress(InputError):  # Loading the data reports this.
                records = self._usable_records(Listing((), ()))
                if {record.value(self.options.label) for record in records} == set(positive):
                    return [entry | {"positive": each} for each in entry["positive"]]
        return [entry]

    def expected_facts(self) -> Facts:
        return Facts(tied=self.options.bias == "shortcut")

    def places(self) -> list[Path]:
        return [Path(self.options.images) if self.options.images else Path(self.options.path).parent]

    def load(self, ratio: float | None, seed: int, side: int, prepare: bool = True) -> Data:
        data = _without_unused_names(super().load(ratio, seed, side, prepare))
        # Every plan lists these, because a misspelt value would become a class or a group of its own.
        sizes_kg = np.sum([data.cell_sizes(split) for split in data.splits], axis=0)
        classes = _counted(data.class_names, sizes_kg.sum(1))
        groups = _counted(data.group_names, sizes_kg.sum(0))
        data = data.noting(f"the classes are {classes}, and the groups {groups}")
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
        records, notes = self._usable_records(listing), listing.notes
        if not records:
            return listing
        positive = [options.positive] if isinstance(options.positive, str) else options.positive or []
        listing.class_names, labels = classes_of(
            records, options.label, positive, notes, listing.dropped_hint
        )
        listing.group_names, groups = groups_of(records, options.attribute, options.threshold, notes)
        if (pairs := len(listing.class_names) * len(listing.group_names)) > _MOST_PAIRS:
            raise InputError(
                f"{options.path} has {pairs:,} pairs of a class and a group, and the limit is {_MOST_PAIRS:,}"
            )
        splits: Sequence[str | None] = [None] * len(records)
        if options.split:
            splits = read_splits(records, options.split, options.splits, notes)
        patients = self._patients(records, notes)
        _refuse_crossing(records, patients, splits)
        listing.held_out = {"val": 0.1} if options.split else {"test": 0.2, "val": 0.1}
        if "val" not in splits:  # Validation is then held out from training.
            splits = [None if split == "train" else split for split in splits]
        images = self._images(records, tree, notes)
        for record, (name, file), label, group, split, patient in zip(
            records, images, labels, groups, splits, patients, strict=True
        ):
            listing.rows.append(Sample(name, file, label, group, split, patient, record.text(options.image)))
        return listing

    @property
    def _patient_column(self) -> str | None:
        return None if plain(self.options.patient or "none") == "none" else self.options.patient

    def _usable_records(self, listing: Listing) -> list[Record]:
        """A row without a group is still usable, so that changing `attribute` reuses the decoded images."""
        options, path = self.options, Path(self.options.path)
        if not path.is_file():
            raise MissingData(f"the table {path}")
        needed = list(filter(None, (options.image, options.label, options.split, self._patient_column)))
        reader = self.reader(listing)
        reader.absent.usual_words_always = False
        records = reader.read(path, [*needed, options.attribute])
        # `None` is a usual class, and a usual group where there would otherwise be just one.
        reader.absent.none_is_real_in.add(options.label)
        if len({record.value(options.attribute) for record in records} - {None}) < 2:
            reader.absent.none_is_real_in.add(options.attribute)
        listing.dropped_hint = columns.taken_for_no_value(records, [*needed, options.attribute])
        usable = []
        for record in records:
            if empty := next((column for column in needed if record.value(column) is None), None):
                listing.dropped[f"no {empty}"].append(f"line {record.line}")
            else:
                usable.append(record)
        return usable

    def _patients(self, records: Sequence[Record], notes: list[str]) -> Sequence[str | None]:
        if not (column := self._patient_column):
            return [None] * len(records)
        written = [record.present(column) for record in records]
        # A code for no value would make many people one patient. Any other ID may be a number like 999.
        sizes = Counter(written)
        usual_size = len(written) / len(sizes)
        ordinary = [
            patient for patient, size in sizes.items() if size <= 2 * usual_size and patient.isdigit()
        ]
        notes += columns.doubts(records, column, written, meant=ordinary)
        # Spreadsheets drop leading zeros from some rows, and keep them in others.
        return [patient.lstrip("0") or "0" for patient in written]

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


def _without_unused_names(data: Data) -> Data:
    """Remove the classes and groups that occurred only in dropped rows."""
    classes = np.unique(np.concatenate([split.labels for split in data.splits.values()]))
    groups = np.unique(np.concatenate([split.groups for split in data.splits.values()]))
    if len(classes) < 2:
        only = data.class_names[classes[0]]
        raise InputError(f"dataset csv: only the class {only} has usable rows. {data.dropped_hint}".strip())
    splits = {
        name: replace(
            split, labels=classes.searchsorted(split.labels), groups=groups.searchsorted(split.groups)
        )
        for name, split in data.splits.items()
    }
    class_names, group_names = [data.class_names[k] for k in classes], [data.group_names[g] for g in groups]
    return replace(data, splits=splits, class_names=class_names, group_names=group_names)


def _counted(names: Sequence[str], sizes: Iterable[int]) -> str:
    return some((f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)), _NAMES_SHOWN)


def _refuse_crossing(
    records: Sequence[Record], patients: Sequence[str | None], splits: Sequence[str | None]
) -> None:
    first: dict[str, str | None] = {}
    for record, patient, split in zip(records, patients, splits, strict=True):
        if patient and first.setdefault(patient, split) != split:
            raise record.fault(f"the patient {patient} is in both {first[patient]} and {split}. Keep one.")

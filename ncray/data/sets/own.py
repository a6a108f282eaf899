"""A user's own images, listed in a CSV or .xlsx table."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pydantic

from ncray.core.errors import InputError, unknown
from ncray.data import bias, recipes
from ncray.data.dataset import SHORTCUT, Facts, MissingData
from ncray.data.listed import Listed, ListedOptions, Listing, Sample
from ncray.data.sources.table_reader import Record, Unique, plain, read_table
from ncray.data.sources.tree import Tree, stem_and_suffix
from ncray.data.table import Data

_SPLITS = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(("test", "testing"), "test")
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_FEW_GROUPS = 20


class Csv(Listed):
    """Your own images, listed in a CSV or .xlsx table."""

    name, download_hint = (
        "csv",
        "`path` names the table, and `images` the folder or archive if it is not beside it.",
    )
    private = True
    path_options = ("path", "images")
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    class Options(ListedOptions):
        model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
        path: str
        images: str | None = None
        image: str
        label: str
        attribute: str
        split: str | None = None
        patient: str | None = None
        threshold: float | None = None
        positive: str | None = None
        bias: Literal["none", "shortcut", "label"] = "none"
        group: str | None = None

        @pydantic.field_validator("positive", "group", mode="before")
        @classmethod
        def _cell_value(cls, given: object) -> object:
            return plain(str(given)) if isinstance(given, str | int | float) else given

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
        if options.bias == "label" and None in (options.group, options.positive, options.patient):
            raise InputError(
                "dataset csv: `bias: label` needs `group` and `positive`, to say who is relabelled, "
                "and also `patient`: the name of a column, or none"
            )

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
            return bias.relabel(data, _place(self.options.group, data.group_names, "group"), ratio or 0, seed)
        if self.options.bias == "shortcut":
            tie = bias.commonest_tie(data)
            pairs = ", ".join(f"{data.class_names[k]} with {data.group_names[g]}" for k, g in enumerate(tie))
            data = replace(data, aligned_group=tie)
            data = data.noting(f"by the training counts, the shortcut ties {pairs}")
            return data if ratio is None else bias.subsample(data, ratio, seed)
        return data

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        options, path = self.options, Path(self.options.path)
        if not path.is_file():
            raise MissingData(f"the table {path}")
        patient = None if plain(options.patient or "none") == "none" else options.patient
        needed = list(filter(None, (options.image, options.label, options.split, patient)))
        listing, records = Listing((), (), lacking_group=f"no {options.attribute}"), []
        for record in read_table(path, [*needed, options.attribute]):
            if empty := next((column for column in needed if record.value(column) is None), None):
                listing.dropped[f"no {empty}"].append(f"line {record.line}")
            else:
                records.append(record)

        listing.class_names = self._class_names(records)
        listing.group_names, groups = self._groups(records)
        labels = {name: label for label, name in enumerate(listing.class_names)}
        splits = [record.one_of(options.split, _SPLITS) if options.split else None for record in records]
        patients = [_patient(record.present(patient)) if patient else None for record in records]
        _refuse_crossing(records, patients, splits)
        listing.held_out = {"val": 0.1} if options.split else {"test": 0.2, "val": 0.1}
        if "val" not in splits:  # Validation is then held out from training.
            splits = [None if split == "train" else split for split in splits]
        images = self._images(records, tree)
        for record, (name, file), group, split, own in zip(
            records, images, groups, splits, patients, strict=True
        ):
            label = labels[record.present(options.label)]
            listing.rows.append(
                Sample(name, file, label, group, split, own, written=record.text(options.image))
            )
        return listing

    def _class_names(self, records: Sequence[Record]) -> list[str]:
        label, positive = self.options.label, self.options.positive
        names = _in_order(record.present(label) for record in records)
        if len(names) == 1 or (positive is not None and len(names) > 2):
            wanted = "at least two classes" if len(names) == 1 else "just two classes for `positive`"
            raise InputError(f"{self.options.path}: {label} needs {wanted}, and has {', '.join(names[:10])}")
        if positive is not None and names:
            names.append(names.pop(_place(positive, names, "positive")))
        return names

    def _groups(self, records: Sequence[Record]) -> tuple[list[str], list[int | None]]:
        attribute, threshold = self.options.attribute, self.options.threshold
        if threshold is not None:
            numbers = (record.number(attribute) for record in records)
            return ["low", "high"], [None if n is None else int(float(n) > threshold) for n in numbers]
        values = [record.value(attribute) for record in records]
        names = _in_order(filter(None, values))
        if len(names) > max(_FEW_GROUPS, len(records) / 20) and all(name[-1].isdigit() for name in names):
            raise InputError(
                f"{self.options.path}: {attribute} has {len(names)} values. Set `threshold` to group them."
            )
        numbered = {name: group for group, name in enumerate(names)}
        return names, [None if value is None else numbered[value] for value in values]

    def _images(self, records: Sequence[Record], tree: Tree) -> list[tuple[str, Path | None]]:
        (base,), once, images = self.places(), Unique("image"), []
        listed = [record.text(self.options.image).replace("\\", "/") for record in records]
        for record, text, name in zip(records, listed, _names(listed), strict=True):
            # Trying the path as written first avoids walking a folder that may be huge.
            file = Path(os.path.normpath(base / text)) if os.path.isfile(base / text) else tree.image(text)
            once.add(record, file or name)
            images.append((name, file))
        return images

    def _may_be_packed(self, listing: Listing) -> bool:
        """Archives beside the table are opened only if no image was found outside them."""
        return bool(self.options.images) or not any(row.file for row in listing.rows)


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
        raise InputError(f"dataset csv: only the class {data.class_names[classes[0]]} has usable rows")
    splits = {
        name: replace(
            split, labels=classes.searchsorted(split.labels), groups=groups.searchsorted(split.groups)
        )
        for name, split in data.splits.items()
    }
    class_names, group_names = [data.class_names[k] for k in classes], [data.group_names[g] for g in groups]
    return replace(data, splits=splits, class_names=class_names, group_names=group_names)


def _counted(names: Sequence[str], sizes: Iterable[int]) -> str:
    return ", ".join(f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True))


def _in_order(names: Iterable[str]) -> list[str]:
    """Sort whole numbers by value, so that a column of class numbers keeps its numbering."""
    return sorted(
        set(names), key=lambda name: (0, int(name), name) if re.fullmatch(r"-?[0-9]+", name) else (1, 0, name)
    )


def _place(name: str | None, names: Sequence[str], option: str) -> int:
    if name not in names:
        raise InputError(f"dataset csv: {unknown(option, name, names)}")
    return list(names).index(name or "")


def _patient(value: str) -> str:
    """Ignore leading zeros, which spreadsheets drop from some rows and keep in others."""
    return value.lstrip("0") or "0"


def _refuse_crossing(
    records: Sequence[Record], patients: Sequence[str | None], splits: Sequence[str | None]
) -> None:
    first: dict[str, str | None] = {}
    for record, patient, split in zip(records, patients, splits, strict=True):
        if patient and first.setdefault(patient, split) != split:
            raise record.fault(f"the patient {patient} is in both {first[patient]} and {split}. Keep one.")

"""A user's own images, in one folder for each class."""

import re
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from typing import ClassVar, Literal

import pydantic

from ncray.config.inputs import InputSettings
from ncray.core.errors import InputError, MissingData
from ncray.core.options import optional
from ncray.core.text import plural, some
from ncray.data.dataset import Facts
from ncray.data.datasets import recipes
from ncray.data.datasets.from_files import FileDataset, FileOptions
from ncray.data.files import archives
from ncray.data.files.tree import Tree, stem_and_suffix
from ncray.data.images import dicom
from ncray.data.loading import patients
from ncray.data.loading.listing import Copies, ListedSample, Listing, Request
from ncray.data.splits import Data
from ncray.data.tables.labels import ClassOptions, merged, why_unlisted
from ncray.data.tables.naming import EVERYONE, classes_of
from ncray.data.tables.several import Separators, parse_separators, parts_of
from ncray.data.tables.split_column import usual_split
from ncray.data.tables.values import plain

_MASK = re.compile(r"(?<![a-z])(masks?|seg|segmentations?)(?![a-z])", re.IGNORECASE)
_USE_A_TABLE = "Rearrange the folders, or list the images in a table for the dataset csv."


class Folder(FileDataset):
    """Your own images, in one folder for each class."""

    name, download_hint = "folder", "`path` names the folder, or an archive of it."
    headline, private, ratios = "auroc", True, (None,)
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    class Options(FileOptions, ClassOptions):
        reading_options = (*FileOptions.reading_options, "patient")

        path: str
        patient: Literal["dicom", "none"] | None = optional()
        copies: Copies | None = optional()
        separator: Separators = optional()

        _separator = pydantic.field_validator("separator", mode="before")(parse_separators)

    options: Options

    def expected_facts(self) -> Facts:
        return Facts(bias_labels="none", tied=False)

    def load(self, ratio: float | None, seed: int, settings: InputSettings, prepare: bool = True) -> Data:
        data = super().load(ratio, seed, settings, prepare)
        if untrained := sorted(set(range(data.classes)) - set(data.splits["train"].labels)):
            names = some(data.class_names[label] for label in untrained)
            raise InputError(f"{self.options.path}: {names} has no training images. Is a folder misspelt?")
        return data

    def read(self, tree: Tree, request: Request) -> Listing:
        options, listing = self.options, Listing((), [EVERYONE], copies=self.options.copies)
        listing.has_users_names, listing.has_positive = True, bool(options.positives)
        images = self._images(tree, listing)
        split_of = self._splits(images)
        below = self._by_class(images, 1 if split_of else 0, listing)
        values: list[str | None] = [plain(parts[0]) for parts in below.values()]
        known = None if request.is_outside_set else ()
        names, named = [parts[0] for parts in below.values()], options.named_labels
        several = parts_of(names, "the folder", named, options.separator, listing.notes)
        classes = merged(values, options.labels, known, "", several) if options.labels else values
        listing.class_names, numbers = classes_of(
            list(filter(None, classes)),
            options.path,
            "the folder",
            options.positives,
            listing.notes,
            "",
            () if options.labels else several,
        )
        labels = iter(numbers)
        for file, value, folder_parts, name in zip(below, values, several, classes, strict=True):
            path, split = "/".join(images[file]), split_of.get(images[file][0])
            if name is None:
                listing.dropped[why_unlisted(str(value), folder_parts, named)].append(path)
            else:
                split = None if split == "train" else split
                listing.rows.append(ListedSample(path, file, next(labels), 0, split, label_name=name))
        listing.hold_out_absent({row.split for row in listing.rows})
        if options.patient != patients.NONE:
            listing.dicom_patients = "required" if options.patient == patients.DICOM else "if any"
            if listing.held_out and not request.is_outside_set:
                listing.note_if_no_patients = (
                    f"single images are held out for {' and '.join(listing.held_out)}. If a patient has "
                    "several, list them in a table with `patient`, or they will be in two splits. If none "
                    "has, set `patient: none`"
                )
        return listing

    def _by_class(self, images: dict[Path, list[str]], depth: int, listing: Listing) -> dict[Path, list[str]]:
        """Each usable image's path, starting at its class's folder, which is `depth` folders down."""
        classes = {parts[depth] for parts in images.values() if len(parts) > depth + 1}
        has_masks = not any(map(_MASK.search, classes))  # Otherwise the task itself is about masks.
        below, subfolders = {}, defaultdict(set)
        for file, parts in images.items():
            if len(parts) <= depth + 1:
                listing.dropped["in no class's folder"].append("/".join(parts))
            elif has_masks and _MASK.search("/".join(parts)):
                listing.dropped["named like a mask"].append("/".join(parts))
            else:
                below[file] = parts[depth:]
                subfolders[parts[depth]].update(parts[depth + 1 : -1][:1])
        if not below:
            raise MissingData("images in a folder for each class")
        repeated = [name for name, count in Counter(chain(*subfolders.values())).items() if count > 1]
        if len(repeated) > 1:
            raise InputError(
                f"in {self.options.path}, several folders each hold {some(sorted(repeated))}, so it is "
                f"unclear which are the classes. {_USE_A_TABLE}"
            )
        return below

    def _images(self, tree: Tree, listing: Listing) -> dict[Path, list[str]]:
        """The parts of each image's path, below any folders that wrap them all, as an archive's does."""
        images = {file: inside.split("/") for file, inside in tree.images.items() if not _is_no_image(file)}
        # A file beside the classes' folders is no sample, unless it is an archive that stays shut.
        skipped = [
            path
            for path, inside in tree.files.items()
            if path not in images
            and (tree.has_packed_archives if archives.is_archive(path) else "/" in inside)
        ]
        if others := Counter(path.suffix.lower() or "no suffix" for path in skipped):
            kinds = some(f"{suffix} ({count:,})" for suffix, count in others.most_common())
            listing.notes.append(f"it passes over {plural(others.total(), 'file')} of other kinds: {kinds}")
        while len({parts[0] for parts in images.values()}) == 1 and min(map(len, images.values())) > 2:
            images = {file: parts[1:] for file, parts in images.items()}
        if len({tuple(parts) for parts in images.values()}) < len(images):
            raise InputError(f"the archives in {self.options.path} repeat a path. Name one with `path`.")
        return images

    def _splits(self, images: dict[Path, list[str]]) -> dict[str, str]:
        """The split that each top folder stands for. The result is empty if the top folders are classes."""
        tops = {parts[0] for parts in images.values() if len(parts) > 1}
        splits = {top: split for top in tops if (split := usual_split(plain(top)))}
        if not any(len(parts) > 2 for parts in images.values() if parts[0] in splits):
            if len(splits) > 1 and tops == splits.keys():
                raise InputError(f"{self.options.path}: {some(sorted(splits))} need a folder for each class")
            return {}  # One class may well be `train`.
        if others := sorted(tops - splits.keys()):
            raise InputError(
                f"{self.options.path} has {some(others)} beside {some(sorted(splits))}, so it is unclear "
                f"which folders are classes. {_USE_A_TABLE}"
            )
        return splits


def _is_no_image(file: Path) -> bool:
    """Whether this is a DICOM file without an image, such as the index or a report in a hospital's export."""
    return stem_and_suffix(file.name)[1] in ("", *dicom.SUFFIXES) and dicom.is_no_image(file)

"""A dataset as a plug-in. It lists its samples, and ncray decodes, splits and fingerprints them."""

import hashlib
import math
import os
import traceback
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, get_args

import numpy as np
from PIL import Image

from ncray.config.inputs import InputKind
from ncray.core import cache
from ncray.core.errors import InputError, MissingData, first_line, unknown
from ncray.core.options import Options
from ncray.data.contents.base import Contents
from ncray.data.contents.given import texts_in, vectors_in
from ncray.data.dataset import Facts
from ncray.data.datasets import recipes
from ncray.data.datasets.from_files import FileDataset
from ncray.data.files.tree import Tree
from ncray.data.images.pixels import has_several_frames
from ncray.data.loading.listing import Copies, ListedSample, Listing, Request
from ncray.data.splits import UNKNOWN, Grouped, crossed
from ncray.data.tables.naming import EVERYONE, grouped, in_order
from ncray.data.tables.positive import negative_first
from ncray.scoring.factors import Factors

_SPLITS = (None, "train", "val", "test")


@dataclass(frozen=True)
class Sample:
    """One input with its label, as `Dataset.samples` lists it."""

    id: str | int  # The split is drawn from the ids, so they should not depend on the samples' order.
    image: Any = None  # A file's path, a uint8 array or a PIL image.
    label: str | int | None = None
    group: str | int | None = None
    split: str | None = None
    patient: str | int | None = None
    input: Any = None  # In place of `image`: a vector, a text or a pair, by the dataset's `input_kind`.
    groups: Mapping[str, str | int | None] | None = None  # In place of `group`: one for each attribute.


class Dataset(FileDataset):
    """The base of a plug-in's dataset. A subclass sets `name` and implements `samples`."""

    Options: ClassVar[type[Any]] = Options
    private = True
    recipes: ClassVar = recipes.OWN_DATA
    classes: Sequence[str | int] = ()  # The order of the labels. Of two, the second is positive.
    _has_groups = True  # Assumed until the samples have been listed.

    @abstractmethod
    def samples(self) -> Iterable[Sample]: ...

    @property
    def usual_score(self) -> str:
        return self.headline if self._has_groups else "auroc"

    def check(self, ratio: float | None) -> None:
        if ratio is not None and not self.shortcut:
            raise InputError(
                f"{self.name} takes a bias ratio only with `shortcut = True`. Or give it `bias_ratios: none`."
            )

    def expected_facts(self) -> Facts:
        return Facts(bias_labels="true" if self._has_groups else "none", tied=self.shortcut)

    def read(self, tree: Tree, request: Request) -> Listing:
        samples = self._checked_samples()
        (group_names, groups_n), factors = self._groups(samples)
        names = list(map(str, self.classes)) or negative_first(
            in_order(str(sample.label) for sample in samples)
        )
        if odd := next((sample for sample in samples if str(sample.label) not in names), None):
            raise InputError(f"{self.name}: the label {odd.label!r} of {odd.id} is not among its `classes`")
        labels = {name: label for label, name in enumerate(names)}
        listing = Listing(names, group_names, lacking_group="no group", factors=factors)
        listing.hold_out_absent({sample.split for sample in samples})
        copies: Any = getattr(self.options, "copies", None)
        listing.copies = copies if copies in get_args(Copies) else None
        listing.has_users_names, listing.has_positive = True, bool(self.classes)
        listing.contents = self._contents(samples) if samples else None
        files = [None] * len(samples) if listing.contents else self._files(samples, request.prepare)
        for place, (sample, file, group) in enumerate(zip(samples, files, groups_n.tolist(), strict=True)):
            split = None if sample.split == "train" else sample.split
            patient = None if sample.patient is None else str(sample.patient)
            row = (
                str(sample.id),
                file,
                labels[str(sample.label)],
                None if group == UNKNOWN else group,
                split,
                patient,
            )
            listing.rows.append(ListedSample(*row, place=place if listing.contents else None))
        return listing

    def _groups(self, samples: Sequence[Sample]) -> tuple[Grouped, Factors]:
        """The samples' groups. Several attributes are crossed."""
        attributes = dict.fromkeys(name for sample in samples for name in sample.groups or ())
        if attributes and any(sample.group is not None for sample in samples):
            raise InputError(f"{self.name}: give its samples `group` or `groups`, and not both")
        columns = {name: [(sample.groups or {}).get(name) for sample in samples] for name in attributes}
        columns = columns or {"": [sample.group for sample in samples]}
        self._has_groups = any(value is not None for values in columns.values() for value in values)
        if not self._has_groups:
            return Grouped([EVERYONE], np.zeros(len(samples), np.int64)), {}
        return crossed(
            {
                name: grouped([None if each is None else str(each) for each in values])
                for name, values in columns.items()
            }
        )

    def _contents(self, samples: Sequence[Sample]) -> Contents | None:
        """The vectors or texts, or `None` for images."""
        inputs, what = [sample.image for sample in samples], f"{self.name}: the inputs"
        if self.input_kind == "vector":
            return vectors_in(inputs, what, getattr(self.options, "scale", True))
        if self.input_kind == "text":
            return texts_in(inputs, what)
        if self.input_kind != "image":
            raise InputError(f"{self.name}: {unknown('input_kind', self.input_kind, get_args(InputKind))}")
        return None

    def _checked_samples(self) -> list[Sample]:
        try:
            samples = list(map(_plain, self.samples()))
        except FileNotFoundError as error:
            raise MissingData(f"{self.name} is missing: there is no {error.filename or error}.") from error
        except (InputError, MemoryError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((step for step in frames if step.filename != __file__), frames[-1])
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise InputError(f"{self.name} cannot list its samples: {where}: {first_line(error)}") from error
        if repeated := [
            name for name, count in Counter(str(sample.id) for sample in samples).items() if count > 1
        ]:
            raise InputError(f"{self.name}: the id {repeated[0]} is repeated")
        for sample in samples:
            if sample.split not in _SPLITS or sample.label is None:
                raise InputError(
                    f"{self.name}: {sample.id} needs a label, and a split of train, val, test or None"
                )
        return samples

    def _files(self, samples: Sequence[Sample], prepare: bool) -> list[Path | None]:
        """Return each sample's image file, or `None` where the file is missing.

        Images that are given as pixels are saved to the cache, and read from there like any others.
        """
        arrays = {
            place: self._pixels(sample)
            for place, sample in enumerate(samples)
            if not isinstance(sample.image, str | os.PathLike)
        }
        digest = hashlib.sha256()
        for place, pixels in arrays.items():
            digest.update(repr((place, pixels.shape)).encode() + pixels.tobytes())

        def save(folder: Path) -> None:
            for place, pixels in arrays.items():
                Image.fromarray(pixels).save(folder / f"{place}.ppm")

        entry = Path()
        if arrays:
            key, fill = f"{self.name}-{digest.hexdigest()[:24]}", save if prepare else None
            try:
                entry = cache.entry(self.locations.cache, "listed", key, fill, private=self.private)
            except cache.NotCached:
                raise MissingData(f"{self.name} is not in the cache yet, and a run puts it there.") from None
        paths = (
            entry / f"{place}.ppm" if place in arrays else self.locations.find(os.fspath(sample.image))
            for place, sample in enumerate(samples)
        )
        return [path if os.path.isfile(path) else None for path in paths]

    def _pixels(self, sample: Sample) -> Any:
        image = sample.image
        if isinstance(image, Image.Image) and has_several_frames(image) and not image.tell():
            raise InputError(f"{self.name}: the image of {sample.id} has several frames. Give a copy of one.")
        is_in_colours = isinstance(image, Image.Image) and image.mode in ("P", "1", "CMYK", "YCbCr")
        pixels = np.asarray(image.convert("RGB") if is_in_colours else image)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise InputError(
                f"{self.name}: the image of {sample.id} should be a path, or uint8 pixels of shape "
                f"height × width or height × width × 3, got {pixels.dtype} of shape {pixels.shape}"
                + '. For vectors, set `input_kind = "vector"`.'
                * (pixels.ndim == 1)
            )
        return pixels


def _plain(sample: Sample) -> Sample:
    """Return the sample with plain Python values in all fields but its input, which goes to `image`.

    Values often come from NumPy or pandas, where NaN stands for none and a whole number may be 1.0.
    """

    def plain(value: Any) -> Any:
        value = value.item() if hasattr(value, "item") else value
        if str(value) in ("", "<NA>") or (isinstance(value, float) and math.isnan(value)):
            return None
        return int(value) if isinstance(value, float) and value.is_integer() else value

    names = ("id", "label", "group", "split", "patient")
    values = {name: plain(getattr(sample, name)) for name in names}
    if not isinstance(sample.groups, Mapping | None):
        raise InputError(f"the `groups` of sample {sample.id} should be a dict, by the attributes' names")
    values["groups"] = sample.groups and {str(name): plain(group) for name, group in sample.groups.items()}
    return replace(sample, image=sample.image if sample.input is None else sample.input, **values)

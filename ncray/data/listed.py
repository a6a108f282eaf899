"""The base of datasets whose images are files. A subclass lists the samples, and this makes the splits."""

import functools
import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic

from ncray.core.errors import InputError
from ncray.core.options import optional
from ncray.core.text import plural
from ncray.data.dataset import MissingData
from ncray.data.images import Images
from ncray.data.naming import names_note
from ncray.data.saved_listing import listed_once
from ncray.data.sources.decoding import Decoded, decode
from ncray.data.sources.table_reader import Record
from ncray.data.sources.tree import Tree
from ncray.data.splitting import split_units
from ncray.data.table import UNKNOWN, Attribute, Data, Identities, Split
from ncray.data.user_copy import UserCopy, UserCopyOptions


class Sample(NamedTuple):
    name: str  # The name is unique, and stays the same when the data is moved.
    file: Path | None
    label: int
    # `None` drops the sample. It is still decoded, so that changing `attribute` reuses the cache.
    group: int | None
    split: str | None = None  # With `None`, ncray assigns the split.
    patient: str | None = None
    written: str | None = None  # This is the user's own spelling, if it differs from `name`.
    record: Record | None = None  # If a table lists the sample, this is its row.

    def __str__(self) -> str:
        return self.written or self.name


@dataclass
class Listing:
    class_names: Sequence[str]
    group_names: Sequence[str]
    aligned_group: tuple[int, ...] | None = None
    # Samples without a split are divided into these splits, by these shares.
    held_out: Mapping[str, float] = field(default_factory=dict)
    lacking_group: str = "no value for the attribute"
    rows: list[Sample] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    dropped_hint: str = ""
    notes: list[str] = field(default_factory=list)
    patients_as_written: dict[str, str] = field(default_factory=dict)
    # An audit reads these attributes through the dataset, which knows their codes.
    decoders: dict[str, Callable[[Record], str | None]] = field(default_factory=dict)


class ListedOptions(UserCopyOptions):
    skip_missing: bool = False
    bits: int | dict[str, int] | None = optional()  # A mapping gives them by a pattern of the file's path.

    @pydantic.field_validator("bits", mode="before")
    @classmethod
    def _bits(cls, given: Any) -> Any:
        each = given.values() if isinstance(given, Mapping) and all(given) else [given]
        if given is not None and not all(str(bits) in map(str, range(1, 17)) for bits in each):
            raise ValueError(f"should be from 1 to 16, or like {{'site_a/*': 12}}, got {given!r}")
        return given


class Listed(UserCopy):
    """A subclass sets `name`, `recipes`, `ratios`, `folder_pattern` and `download_hint`, and writes `read`.

    It must also set `private` if its images may be of patients. `Waterbirds` is a short example.
    """

    Options = ListedOptions
    is_outside_set = False  # Such a set needs no splits, and may lack some labels and patients.

    @abstractmethod
    def read(self, tree: Tree, ratio: float | None) -> Listing:
        """List the samples. Raises `MissingData` if the files do not hold the dataset."""

    @property
    def _crops_to_square(self) -> bool:
        return False

    def audited(self, rows: Sequence[Sample], listing: Listing) -> dict[str, Attribute]:
        """These rows' groups under the attributes that are only scored."""
        return {}

    def load(self, ratio: float | None, seed: int, side: int, prepare: bool = True) -> Data:
        list_files = functools.partial(self._listed, ratio, side, prepare)
        if self.locations.run is None:
            return list_files()
        asked = (self.name, dict(self.options), ratio, self.locations.root, self.locations.base)
        return listed_once(self.locations.run, asked, self.locations.cache, side, list_files)

    def _listed(self, ratio: float | None, side: int, prepare: bool) -> Data:
        listing = self.look(functools.partial(self._read_with_images, ratio=ratio), unpack=prepare)
        # Split before dropping rows without an image, so that adding an image later moves no patient.
        return self._data(listing, self._with_splits(listing), ("train", "test"), side, prepare)

    def load_as_outside_set(self, ratio: float | None, side: int) -> Data:
        """Every row in the test split, even one without a group."""
        self.is_outside_set = True
        listing = self.look(functools.partial(self._read_with_images, ratio=ratio), unpack=True)
        rows = [
            row._replace(split="test", group=UNKNOWN if row.group is None else row.group)
            for row in sorted(listing.rows)
        ]
        data = self._data(listing, rows, ("test",), side, prepare=True)
        return data.noting(names_note(data))

    def _data(
        self, listing: Listing, rows: list[Sample], needed: Sequence[str], side: int, prepare: bool
    ) -> Data:
        files = [row.file for row in sorted(listing.rows) if row.file]
        bits = getattr(self.options, "bits", None)  # A plug-in has only the options that it declares.
        decoded = decode(files, side, self.locations.cache, self.name, prepare, bits, self._crops_to_square)
        rows = self._with_usable_images(rows, decoded, listing)
        split_names = np.array([row.split for row in rows])
        if lacking := next((name for name in needed if name not in set(split_names)), None):
            raise InputError(
                f"{self.name} has no {lacking} samples among its {len(rows)} usable rows. "
                f"{listing.dropped_hint}".strip()
            )
        every = self._all_in_one(rows, decoded, listing)
        places = {name: np.flatnonzero(split_names == name) for name in ("train", "val", "test")}
        notes = [*listing.notes, *(decoded.notes if decoded else ())]
        if decoded and (leaked := _copies_of_training_images(rows, decoded)):
            notes.append(f"{leaked:,} held-out images are exact copies of training images")
        return Data(
            {name: every.subset(own) for name, own in places.items() if len(own)},
            listing.class_names,
            listing.group_names,
            listing.aligned_group,
            fingerprint=_fingerprint(rows, decoded, listing) if decoded else None,
            bias_labels=self.expected_facts().bias_labels,
            dropped=dict(listing.dropped),
            dropped_hint=listing.dropped_hint,
            notes=tuple(dict.fromkeys(notes)),
        )

    def _all_in_one(self, rows: list[Sample], decoded: Decoded | None, listing: Listing) -> Split:
        files = [row.file for row in rows if row.file]
        patients = [listing.patients_as_written.get(row.patient or "", row.patient or "") for row in rows]
        who = Identities(
            ids=np.array(list(map(str, rows)), object),
            patients=np.array(patients, object) if any(patients) else None,
            digests=np.array([decoded.digest_of_bytes(file) for file in files], object) if decoded else None,
            audited=self.audited(rows, listing),
        )
        labels, groups = np.array([row.label for row in rows]), np.array([row.group for row in rows])
        return Split(labels, groups, functools.partial(_images, decoded, files), identities=who)

    def _read_with_images(self, tree: Tree, ratio: float | None) -> Listing:
        listing = self.read(tree, ratio)
        if not listing.rows:
            reasons = "; ".join(f"{reason} ({len(names)})" for reason, names in listing.dropped.items())
            dropped = f"Dropped: {reasons or 'none'}. {listing.dropped_hint}".strip()
            raise InputError(f"{self.name} has no usable rows. {dropped}")
        files = [row.file for row in listing.rows]
        if not all(files) and self._may_be_packed(files) and tree.has_packed_archives:
            raise MissingData("some images")  # The archives may hold them.
        if not any(files):
            raise MissingData(f"its {len(listing.rows):,} images, such as {listing.rows[0]}")
        return listing

    def _may_be_packed(self, files: Sequence[Path | None]) -> bool:
        return True

    def _with_splits(self, listing: Listing) -> list[Sample]:
        rows = sorted(row for row in listing.rows if row.group is not None)
        if lacking := [str(row) for row in listing.rows if row.group is None]:
            listing.dropped[listing.lacking_group] += lacking
        free = [row for row in rows if row.split is None]
        units = [row.patient or row.name for row in free]
        split_of = split_units(units, [(row.label, row.group) for row in free], listing.held_out)
        return [row._replace(split=row.split or split_of[row.patient or row.name]) for row in rows]

    def _with_usable_images(
        self, rows: list[Sample], decoded: Decoded | None, listing: Listing
    ) -> list[Sample]:
        unreadable = decoded.unreadable if decoded else {}
        faults = {
            "missing image": [str(row) for row in rows if row.file is None],
            "unreadable image": [f"{row} ({unreadable[row.file]})" for row in rows if row.file in unreadable],
        }
        faults = {fault: names for fault, names in faults.items() if names}
        if faults and not getattr(self.options, "skip_missing", False):
            found = (
                f"{plural(len(own), kind)}, such as {', '.join(own[:3])}" for kind, own in faults.items()
            )
            advice = "" if self.plugins else " To leave them out, add skip_missing: true."
            raise InputError(f"{self.name} has {'; and '.join(found)}.{advice}")
        listing.dropped.update(faults)
        return [row for row in rows if row.file and row.file not in unreadable]


def _images(decoded: Decoded | None, files: list[Path]) -> Images:
    if decoded is None:
        raise RuntimeError("these images have not been decoded")
    return decoded.images(files)


def _copies_of_training_images(rows: list[Sample], decoded: Decoded) -> int:
    digests = [(decoded.digests[row.file], row.split == "train") for row in rows if row.file]
    trained_on = {digest for digest, is_training in digests if is_training}
    return sum(digest in trained_on for digest, is_training in digests if not is_training)


def _fingerprint(rows: list[Sample], decoded: Decoded, listing: Listing) -> str:
    table = [(decoded.digests[row.file], row.label, row.group, row.split) for row in rows if row.file]
    shape = (len(listing.class_names), len(listing.group_names), listing.aligned_group)
    return hashlib.sha256(repr((shape, table)).encode()).hexdigest()

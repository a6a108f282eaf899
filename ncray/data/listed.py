"""The base of datasets whose images are files. A subclass lists the samples, and this makes the splits."""

import functools
import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from ncray.core.cache.cleaning import close_earlier_entries
from ncray.core.errors import InputError, MissingData
from ncray.core.options import optional
from ncray.core.text import plural
from ncray.data import leaks, patients, sample_splits
from ncray.data.images import Images
from ncray.data.listing import Listing, Sample
from ncray.data.naming import names_note, negatives_note
from ncray.data.saved_listing import listed_once
from ncray.data.sources.decoding import Decoded, decode
from ncray.data.sources.dicom_grey import Window
from ncray.data.sources.pixels import UnclearRange
from ncray.data.sources.tree import Tree
from ncray.data.table import UNKNOWN, Attribute, Data, Split
from ncray.data.user_copy import UserCopy, UserCopyOptions

__all__ = ["MISSING", "UNREADABLE", "Copies", "Listed", "ListedOptions", "Listing", "Sample"]

MISSING, UNREADABLE = "missing image", "unreadable image"
Copies = Literal["drop", "keep"]


class ListedOptions(UserCopyOptions):
    skip_missing: bool = False
    bits: int | dict[str, int] | None = optional()  # A mapping gives them by a pattern of the file's path.
    window: tuple[float, float] | Literal["own"] | None = optional()

    @pydantic.field_validator("window", mode="before")
    @classmethod
    def _window(cls, given: Any) -> Any:
        if given is not None and not _window_in(given):
            raise ValueError(f"should be a centre and a width above 0, like [40, 400], or own, got {given!r}")
        return _window_in(given)

    @pydantic.field_validator("bits", mode="before")
    @classmethod
    def _bits(cls, given: Any) -> Any:
        each = given.values() if isinstance(given, Mapping) and all(given) else [given]
        if given is not None and not all(str(bits) in map(str, range(1, 33)) for bits in each):
            raise ValueError(f"should be from 1 to 32, or like {{'site_a/*': 12}}, got {given!r}")
        return given


def _window_in(given: Any) -> Window:
    match given:
        case [int() | float() as centre, int() | float() as width] if width > 0:
            return float(centre), float(width)
    return "own" if given == "own" else None


class Listed(UserCopy):
    """A subclass sets `name`, `recipes`, `ratios`, `folder_pattern` and `download_hint`, and writes `read`.

    It must also set `private` if its images may be of patients. `Waterbirds` is a short example.
    """

    Options = ListedOptions
    is_outside_set = False  # Such a set needs no splits, and may lack some labels and patients.
    refuses_doubtful_values = True  # A finished trial's data need not, since its fingerprint is checked.
    patient_columns_of_training: Sequence[str] = ()  # An outside set looks for its patients there first.

    @abstractmethod
    def read(self, tree: Tree, ratio: float | None) -> Listing:
        """List the samples. Raises `MissingData` if the files do not hold the dataset."""

    @property
    def _crops_to_square(self) -> bool:
        return False

    @property
    def _copies(self) -> Copies | None:
        """What becomes of equal images in two of the listed splits. A released split is kept as it is."""
        return "keep"

    def _find_patients(self, listing: Listing, decoded: Decoded, prepare: bool) -> None:
        """Add the patients that only the image files can name."""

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
        listing, decoded = self._read_and_decode(ratio, side, prepare)
        # Split before dropping rows without an image, so that adding an image later moves no patient.
        rows = self._with_splits(listing, decoded)
        data = self._data(listing, rows, decoded, needed=("train", "test"))
        if listing.patients_found_in:
            found = [person for split in data.splits.values() for person in split.who().people()]
            data = data.noting(*patients.found_note(found, listing.patients_found_in))
        return leaks.with_copies_marked(data)

    def load_as_outside_set(self, ratio: float | None, side: int) -> Data:
        """Every row in the test split, even one without a group."""
        self.is_outside_set = True
        listing, decoded = self._read_and_decode(ratio, side, prepare=True)
        rows = [
            row._replace(split="test", group=UNKNOWN if row.group is None else row.group)
            for row in sorted(listing.rows)
        ]
        data = self._data(listing, rows, decoded, needed=("test",))
        return data.noting(names_note(data))

    def _read_and_decode(
        self, ratio: float | None, side: int, prepare: bool
    ) -> tuple[Listing, Decoded | None]:
        cache = self.locations.cache
        if self.private:
            close_earlier_entries(cache, self.name)
        listing = self.look(functools.partial(self._read_with_images, ratio=ratio), unpack=prepare)
        self._refuse_shared_patients(listing)  # Decoding may take hours.
        files = [row.file for row in sorted(listing.rows) if row.file]
        # A plug-in has only the options that it declares.
        bits, window = getattr(self.options, "bits", None), _window_in(getattr(self.options, "window", None))
        square = self._crops_to_square
        try:
            decoded = decode(files, side, cache, self.name, prepare, bits, square, self.private, window)
        except UnclearRange as error:
            advice = " A plug-in's Options must first declare that option." if self.plugins else ""
            raise UnclearRange(f"{self.name}: {error}{advice}") from None
        if decoded:
            self._find_patients(listing, decoded, prepare)
            self._refuse_shared_patients(listing)
        return listing, decoded

    def _refuse_shared_patients(self, listing: Listing) -> None:
        if not self.is_outside_set:
            sample_splits.refuse_shared_patients(self.name, listing)

    def _data(
        self, listing: Listing, rows: list[Sample], decoded: Decoded | None, needed: Sequence[str]
    ) -> Data:
        rows = self._with_usable_images(rows, decoded, listing)
        split_names = np.array([row.split for row in rows])
        if lacking := next((name for name in needed if name not in set(split_names)), None):
            said = [f"{self.name} has no {lacking} samples among its {len(rows)} usable rows."]
            if source := listing.patients_found_in:
                said.append(f"It is split by {source}, unless `patient` says otherwise.")
            if decoded and (distinct := len(set(decoded.digests_of_bytes.values()))) < len(rows):
                said.append(f"Equal images stay in one split, and it has {plural(distinct, 'distinct one')}.")
            raise InputError(" ".join([*said, listing.dropped_hint]).strip())
        every = self._all_in_one(rows, decoded, listing)
        places = {name: np.flatnonzero(split_names == name) for name in leaks.SPLITS}
        negatives = [row.label_name for row in rows if row.label == 0 and row.label_name]
        notes = [
            *negatives_note(listing.class_names[0], negatives),
            *listing.notes,
            *(decoded.notes if decoded else ()),
        ]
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
            scale=decoded.scale if decoded else {},
        )

    def _all_in_one(self, rows: list[Sample], decoded: Decoded | None, listing: Listing) -> Split:
        files = [row.file for row in rows if row.file]
        who = sample_splits.identities(rows, listing, decoded.digests_of_bytes if decoded else {})
        who = replace(who, audited=self.audited(rows, listing))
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

    def _with_splits(self, listing: Listing, decoded: Decoded | None = None) -> list[Sample]:
        digests = decoded.digests_of_bytes if decoded else {}
        rows = sorted(row for row in listing.rows if row.group is not None)
        if lacking := [str(row) for row in listing.rows if row.group is None]:
            listing.dropped[listing.lacking_group] += lacking
        if self._copies != "keep":
            advice = None if self._copies == "drop" else self._advice_on_copies()
            rows = sample_splits.without_shared_copies(self.name, rows, listing, digests, advice)
        return sample_splits.drawn(rows, listing, digests)

    def _advice_on_copies(self) -> str:
        drop = 'give its Options `copies: str = "drop"`' if self.plugins else "add `copies: drop`"
        return (
            f"To leave such copies out, {drop}. With `keep` in place of `drop`, they stay and tables say so."
        )

    def _with_usable_images(
        self, rows: list[Sample], decoded: Decoded | None, listing: Listing
    ) -> list[Sample]:
        unreadable = decoded.unreadable if decoded else {}
        faults = {
            MISSING: [str(row) for row in rows if row.file is None],
            UNREADABLE: [f"{row} ({unreadable[row.file]})" for row in rows if row.file in unreadable],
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


def _fingerprint(rows: list[Sample], decoded: Decoded, listing: Listing) -> str:
    table = [(decoded.digests[row.file], row.label, row.group, row.split) for row in rows if row.file]
    shape = (len(listing.class_names), len(listing.group_names), listing.aligned_group)
    return hashlib.sha256(repr((shape, table)).encode()).hexdigest()

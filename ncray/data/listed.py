"""Datasets whose images are files: from a reader's rows to splits."""

import functools
import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ncray.core.errors import InputError
from ncray.data.dataset import MissingData
from ncray.data.images import Images
from ncray.data.sources.decoding import Decoded, decode
from ncray.data.sources.tree import Tree
from ncray.data.splitting import split_units
from ncray.data.table import Data, Split
from ncray.data.user_copy import UserCopy, UserCopyOptions


class Sample(NamedTuple):
    name: str
    """Unique, and the same wherever the data lies."""
    file: Path | None
    label: int
    group: int | None
    """`None` drops the row, but only after decoding, so that all attributes share one cache entry."""
    split: str | None = None
    """`None` leaves it to ncray."""
    patient: str | None = None
    written: str | None = None
    """As the user's table has it, where that is not `name`."""

    def __str__(self) -> str:
        return self.written or self.name


@dataclass
class Listing:
    class_names: Sequence[str]
    group_names: Sequence[str]
    aligned_group: tuple[int, ...] | None = None
    held_out: Mapping[str, float] = field(default_factory=dict)
    """The shares of the splits to make, from the rows that have none."""
    lacking_group: str = "no value for the attribute"
    rows: list[Sample] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


class ListedOptions(UserCopyOptions):
    skip_missing: bool = False


class Listed(UserCopy):
    Options = ListedOptions

    @abstractmethod
    def read(self, tree: Tree, ratio: float | None) -> Listing:
        """Raises `MissingData` if the tree does not hold the dataset."""

    def load(self, ratio: float | None, seed: int, side: int, prepare: bool = True) -> Data:
        listing = self.look(functools.partial(self._read_with_images, ratio=ratio), unpack=prepare)
        # Before rows without an image go, so that finding one later moves no patient to another split.
        rows = self._with_splits(listing)
        files = [row.file for row in sorted(listing.rows) if row.file]
        decoded = decode(files, side, self.locations.cache, self.name, prepare)
        rows = self._with_usable_images(rows, decoded, listing)

        splits = {}
        for name in ("train", "val", "test"):
            if own := [row for row in rows if row.split == name]:
                labels, groups = (
                    np.array(column) for column in zip(*((row.label, row.group) for row in own), strict=True)
                )
                splits[name] = Split(labels, groups, functools.partial(_images, decoded, own))
            elif name != "val":
                raise InputError(f"{self.name} has no {name} samples, from {len(rows)} usable rows in all")
        fingerprint = _fingerprint(rows, decoded, listing) if decoded else None
        names = (listing.class_names, listing.group_names)
        data = Data(splits, *names, listing.aligned_group, fingerprint, dropped=dict(listing.dropped))
        leaked = _copies_of_training_images(rows, decoded) if decoded else 0
        return (
            data.noting(f"{leaked:,} held-out images are exact copies of training images") if leaked else data
        )

    def _read_with_images(self, tree: Tree, ratio: float | None) -> Listing:
        listing = self.read(tree, ratio)
        if not listing.rows:
            reasons = "; ".join(f"{reason} ({len(names)})" for reason, names in listing.dropped.items())
            raise InputError(f"{self.name} has no usable rows. Dropped: {reasons or 'none'}.")
        if (
            not all(row.file for row in listing.rows)
            and self._may_be_packed(listing)
            and tree.has_packed_archives
        ):
            raise MissingData("some images")  # the archives may hold them
        if not any(row.file for row in listing.rows):
            raise MissingData(f"its {len(listing.rows):,} images, such as {listing.rows[0]}")
        return listing

    def _may_be_packed(self, listing: Listing) -> bool:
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
        if faults and not self.options.skip_missing:
            found = (
                f"{len(names):,} {fault}{'s' * (len(names) > 1)}, such as {', '.join(names[:3])}"
                for fault, names in faults.items()
            )
            raise InputError(
                f"{self.name} has {'; and '.join(found)}. To go on without them, give it skip_missing: true."
            )
        listing.dropped.update(faults)
        return [row for row in rows if row.file and row.file not in unreadable]


def _images(decoded: Decoded | None, rows: list[Sample]) -> Images:
    if decoded is None:
        raise RuntimeError("these images have not been decoded")
    return decoded.images([row.file for row in rows if row.file])


def _copies_of_training_images(rows: list[Sample], decoded: Decoded) -> int:
    digests = [(decoded.digests[row.file], row.split == "train") for row in rows if row.file]
    trained_on = {digest for digest, is_training in digests if is_training}
    return sum(digest in trained_on for digest, is_training in digests if not is_training)


def _fingerprint(rows: list[Sample], decoded: Decoded, listing: Listing) -> str:
    table = [(decoded.digests[row.file], row.label, row.group, row.split) for row in rows if row.file]
    shape = (len(listing.class_names), len(listing.group_names), listing.aligned_group)
    return hashlib.sha256(repr((shape, table)).encode()).hexdigest()

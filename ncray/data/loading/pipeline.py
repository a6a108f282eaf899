"""From a dataset's list of samples to a trial's data: locate, list, decode, split and add bias."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core.cache.cleaning import close_earlier_entries
from ncray.core.errors import InputError, MissingData
from ncray.core.text import plural
from ncray.data import leaks
from ncray.data.bias import add_bias
from ncray.data.files.locate import UserCopyOptions, locate
from ncray.data.files.tree import Tree
from ncray.data.images.decoding import Decoded, decode
from ncray.data.images.dicom_grey import parse_window
from ncray.data.images.pixels import UnclearRange
from ncray.data.loading import patients, row_inputs, sample_splits
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.loading.saved_listing import listed_once
from ncray.data.splits import GROUP, UNKNOWN, Attribute, Data, Split
from ncray.data.tables.naming import names_note, negatives_note, with_names_counted
from ncray.data.tables.reader import Record

if TYPE_CHECKING:
    from ncray.data.datasets.from_files import FileDataset

Rows = Sequence[ListedSample]


def load(
    dataset: "FileDataset", ratio: float | None, seed: int, settings: InputSettings, prepare: bool
) -> Data:
    """The splits that one trial sees. All but the added bias is the same for every seed of a run."""
    where, make = dataset.locations, partial(_before_bias, dataset, Request(ratio, prepare), settings)
    asked = (dataset.name, dict(dataset.options), ratio, where.root, where.base)
    data = listed_once(where.run, asked, where.cache, settings, make) if where.run else make()
    group = dataset.relabelled_group()
    return add_bias(data, ratio, seed, group, dataset.shortcut, notes_tie=not dataset.plugins)


def _before_bias(dataset: "FileDataset", request: Request, settings: InputSettings) -> Data:
    listing = _list(dataset, request)
    sample_splits.refuse_shared_patients(dataset.name, listing)  # Decoding may take hours.
    if decoded := _decode(dataset, listing, settings.stored_size, request.prepare):
        patients.add_from_images(listing, decoded, request.prepare)
        sample_splits.refuse_shared_patients(dataset.name, listing)
    # Split before dropping rows without an image, so that adding an image later moves no patient.
    rows = sample_splits.split(
        dataset.name, listing, row_inputs.copy_digests(listing, decoded), is_plugin=bool(dataset.plugins)
    )
    data = _assemble(dataset, listing, rows, decoded, settings, request)
    if listing.patients_found_in:
        people = [person for split in data.splits.values() for person in split.who().people()]
        data = data.noting(*patients.found_note(people, listing.patients_found_in, listing.noun))
    data = leaks.with_copies_marked(data)
    if listing.has_users_names:
        data = with_names_counted(data, dataset.name, listing.has_positive, is_plugin=bool(dataset.plugins))
    return data


def load_outside_set(
    dataset: "FileDataset",
    ratio: float | None,
    settings: InputSettings,
    patient_columns: Sequence[str] = (),
    trained_on: InputSpec | None = None,
) -> Data:
    """Load an outside set, with every row in the test split, even one without a group.

    `patient_columns` are the columns that named the patients in the trials' data. Inputs that are no
    images get the encoding of `trained_on`.
    """
    request = Request(ratio, is_outside_set=True, patient_columns=patient_columns, trained_on=trained_on)
    listing = _list(dataset, request)
    if decoded := _decode(dataset, listing, settings.stored_size, prepare=True):
        patients.add_from_images(listing, decoded, may_write=True)
    rows = [
        row._replace(split="test", group=UNKNOWN if row.group is None else row.group)
        for row in sorted(listing.rows)
    ]
    data = _assemble(dataset, listing, rows, decoded, settings, request)
    return data.noting(names_note(data))


def records_by_id(dataset: "FileDataset", ratio: float | None) -> dict[str, Record]:
    """The table's row of each sample that has one."""
    return {str(row): row.record for row in _list(dataset, Request(ratio)).rows if row.record}


def _list(dataset: "FileDataset", request: Request) -> Listing:
    """List the samples in the user's copy. A dataset without the option `path` finds its own files."""

    def read(tree: Tree) -> Listing:
        listing = dataset.read(tree, request)
        if not listing.rows:
            reasons = "; ".join(f"{reason} ({len(names)})" for reason, names in listing.dropped.items())
            dropped = f"Dropped: {reasons or 'none'}. {listing.dropped_hint}".strip()
            raise InputError(f"{dataset.name} has no usable rows. {dropped}")
        if listing.contents:
            return listing
        files = [row.file for row in listing.rows]
        if not all(files) and tree.has_packed_archives and dataset.options.may_be_packed(files):
            raise MissingData("some images")  # The archives may hold them.
        if not any(files):
            raise MissingData(f"its {len(listing.rows):,} images, such as {listing.rows[0]}")
        return listing

    if dataset.private:
        close_earlier_entries(dataset.locations.cache, dataset.name)
    if isinstance(dataset.options, UserCopyOptions):
        return locate(dataset, read, unpack=request.prepare)
    return read(Tree([]))


def _decode(dataset: "FileDataset", listing: Listing, side: int, prepare: bool) -> Decoded | None:
    if listing.contents:
        return None
    name, cache = dataset.name, dataset.locations.cache
    files = [row.file for row in sorted(listing.rows) if row.file]
    # A plug-in has only the options that it declares.
    bits, window = getattr(dataset.options, "bits", None), getattr(dataset.options, "window", None)
    try:
        return decode(
            files, side, cache, name, prepare, bits, listing.is_square, dataset.private, parse_window(window)
        )
    except UnclearRange as error:
        advice = " A plug-in's Options must first declare that option." if dataset.plugins else ""
        raise UnclearRange(f"{name}: {error}{advice}") from None


def _assemble(
    dataset: "FileDataset",
    listing: Listing,
    rows: Rows,
    decoded: Decoded | None,
    settings: InputSettings,
    request: Request,
) -> Data:
    """Make `Data` of rows that have their splits."""
    rows, digests = (
        row_inputs.with_usable_inputs(dataset, listing, rows, decoded),
        row_inputs.copy_digests(listing, decoded),
    )
    needed = ("test",) if request.is_outside_set else ("train", "test")
    split_names = np.array([row.split for row in rows])
    if lacking := next((name for name in needed if name not in set(split_names)), None):
        said = [f"{dataset.name} has no {lacking} samples among its {len(rows)} usable rows."]
        if source := listing.patients_found_in:
            said.append(f"It is split by {source}, unless `patient` says otherwise.")
        if digests and (distinct := len(set(digests.values()))) < len(rows):
            said.append(
                f"Equal {listing.noun}s stay in one split, and it has {plural(distinct, 'distinct one')}."
            )
        raise InputError(" ".join([*said, listing.dropped_hint]).strip())
    who, audited = sample_splits.identities(rows, listing, digests), dataset.audited(rows, listing)
    if contents := listing.contents:
        read = row_inputs.of_contents(contents, rows, settings, request, dataset.locations.cache)
    else:
        read = row_inputs.of_files(decoded, rows, settings)
    every = Split(
        np.array([row.label for row in rows]),
        {GROUP: np.array([row.group for row in rows])}
        | {name: grouped.groups for name, grouped in audited.items()},
        read.inputs,
        identities=who,
    )
    places = {name: np.flatnonzero(split_names == name) for name in leaks.SPLITS}
    negatives = [row.label_name for row in rows if row.label == 0 and row.label_name]
    notes = [
        *negatives_note(listing.class_names[0], negatives),
        *listing.notes,
        *read.notes,
    ]
    attributes = {GROUP: Attribute(listing.group_names, listing.aligned_group, listing.factors)}
    attributes |= {name: Attribute(grouped.group_names) for name, grouped in audited.items()}
    return Data(
        {name: every.subset(split_rows) for name, split_rows in places.items() if len(split_rows)},
        listing.class_names,
        attributes,
        read.spec,
        fingerprint=_fingerprint(listing, rows, read.digests) if read.digests else None,
        bias_labels=dataset.expected_facts().bias_labels,
        dropped=dict(listing.dropped),
        dropped_hint=listing.dropped_hint,
        notes=tuple(dict.fromkeys(notes)),
        scale=decoded.scale if decoded else {},
    )


def _fingerprint(listing: Listing, rows: Rows, digests: Sequence[str]) -> str:
    """A hash of each sample's input, label, group and split, and of the layout of classes and groups."""
    table = [(digest, row.label, row.group, row.split) for digest, row in zip(digests, rows, strict=True)]
    shape = (
        len(listing.class_names),
        len(listing.group_names),
        listing.aligned_group,
        *listing.factors.items(),
    )
    return hashlib.sha256(repr((shape, table)).encode()).hexdigest()

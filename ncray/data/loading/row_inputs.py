"""The inputs of listed rows, from image files or `Contents`: which are usable, and how to read them."""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.data.contents.base import Contents
from ncray.data.images.decoding import Decoded
from ncray.data.inputs import Inputs
from ncray.data.loading import sample_splits
from ncray.data.loading.listing import MISSING, UNREADABLE, UNUSABLE, ListedSample, Listing, Request

if TYPE_CHECKING:
    from ncray.data.datasets.from_files import FileDataset

Rows = Sequence[ListedSample]


def copy_digests(listing: Listing, decoded: Decoded | None) -> sample_splits.Digests:
    """The hashes by which copies of a sample are found."""
    if contents := listing.contents:
        usable = (pair for pair in enumerate(contents.digests) if pair[0] not in contents.unusable)
        return dict(usable) if contents.tells_copies else {}
    return decoded.digests_of_bytes if decoded else {}


def with_usable_inputs(dataset: "FileDataset", listing: Listing, rows: Rows, decoded: Decoded | None) -> Rows:
    """The rows whose input is there and readable. Any other row is refused, or dropped by `skip_missing`."""
    unreadable = decoded.unreadable if decoded else {}
    faults = {
        MISSING: [str(row) for row in rows if row.source is None],
        UNREADABLE: [f"{row} ({unreadable[row.file]})" for row in rows if row.file in unreadable],
    }
    unusable = listing.contents.unusable if listing.contents else set()
    if contents := listing.contents:
        faults[UNUSABLE] = [f"{_where(row)} ({contents.fault})" for row in rows if row.place in unusable]
    faults = {fault: names for fault, names in faults.items() if names}
    if faults and not getattr(dataset.options, "skip_missing", False):
        clauses = (
            f"{plural(len(names), kind)}, such as {', '.join(names[:3])}" for kind, names in faults.items()
        )
        advice = "" if dataset.plugins else " To leave them out, add skip_missing: true."
        raise InputError(f"{dataset.name} has {'; and '.join(clauses)}.{advice}")
    listing.dropped.update(faults)
    return [
        row
        for row in rows
        if row.source is not None and row.file not in unreadable and row.place not in unusable
    ]


def _where(row: ListedSample) -> str:
    return row.record.place(beside=row.record) if row.record else str(row)


class Read(NamedTuple):
    """The rows' inputs, with a hash of each. There are no hashes until images have been decoded."""

    inputs: Callable[[], Inputs]
    spec: InputSpec
    digests: list[str]
    notes: Sequence[str]


def of_contents(
    contents: Contents, rows: Rows, settings: InputSettings, request: Request, cache: Path
) -> Read:
    places = np.array([row.place for row in rows])
    spec = request.trained_on or contents.fitted(places[[row.split == "train" for row in rows]], settings)
    contents.encoded(places[:1], spec)  # This refuses an outside set that does not suit the model.
    inputs = functools.cache(partial(contents.stored, places, spec, cache, request.prepare))
    return Read(inputs, spec, [contents.digests[place] for place in places], contents.notes(places, spec))


def of_files(decoded: Decoded | None, rows: Rows, settings: InputSettings) -> Read:
    files = [row.file for row in rows if row.file]
    digests, notes = ([decoded.digests[file] for file in files], decoded.notes) if decoded else ([], [])
    return Read(partial(_images, decoded, files), settings.image_spec, digests, notes)


def _images(decoded: Decoded | None, files: list[Path]) -> Inputs:
    if decoded is None:
        raise RuntimeError("these images have not been decoded")
    return decoded.images(files)

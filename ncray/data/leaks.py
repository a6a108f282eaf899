"""The one check for leaks: two parts of the data must share neither a patient nor an image file's content."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.data.inputs import Pixels
from ncray.data.splits import Data, Identities

SPLITS = ("train", "val", "test")
_IN_WORDS = {"train": "training", "val": "validation", "test": "test"}


class Leak(NamedTuple):
    """What two parts share. Each pair is a row of the first part, and its match in the second."""

    first: str
    second: str
    copies: list[tuple[int, int]]
    patients: list[tuple[int, int]]


def between(parts: Mapping[str, Identities]) -> Iterator[Leak]:
    """Yield a `Leak` for each pair of parts that share a patient or an image."""
    for (first, one), (second, other) in itertools.combinations(parts.items(), 2):
        copies = _matches(one.contents(), other.contents())
        patients = _matches(one.people(), other.people())
        if copies or patients:
            yield Leak(first, second, copies, patients)


def _matches(first: Sequence[str | None], second: Sequence[str | None]) -> list[tuple[int, int]]:
    row_of = {value: row for row, value in reversed(list(enumerate(second))) if value}
    return [(row, row_of[value]) for row, value in enumerate(first) if value in row_of]


def with_copies_marked(data: Data) -> Data:
    """Return the data with a caveat for each pair of splits that share exact copies of images."""
    held_out_first = {name: data.splits[name].who() for name in reversed(SPLITS) if name in data.splits}
    for leak in between(held_out_first):
        count, first, second = len(leak.copies), _IN_WORDS[leak.first], _IN_WORDS[leak.second]
        if count == 1:
            data = data.with_caveat(f"1 {first} {data.noun} is an exact copy of a {second} {data.noun}")
        elif count:
            data = data.with_caveat(
                f"{count:,} {first} {data.noun}s are exact copies of {second} {data.noun}s"
            )
    return data


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digests_of(pixels: Pixels) -> NDArray[Any]:
    """A hash of each image's pixels, for images that are rows of an array and not files."""
    return np.array([digest_of(image.tobytes()) for image in pixels], object)

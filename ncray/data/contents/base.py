"""What the pipeline asks of inputs that are not image files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ncray.config.inputs import InputKind, InputSettings, InputSpec
from ncray.core import cache, heartbeat
from ncray.data.inputs import Inputs
from ncray.data.leaks import digest_of
from ncray.data.splits import Integers

_BYTES_AT_ONCE = 2**24
_FINE_COLUMNS, _MANY_VALUES, _MANY_BITS = 8, 100, 100
LARGEST = np.finfo(np.float32).max  # A larger number is infinite to a network.


class Contents(ABC):
    """The inputs of a dataset's samples, each at its `place`, before they are encoded and stored."""

    kind: ClassVar[InputKind]
    fault: ClassVar[str] = "non-finite input"  # Why an input may be unusable.

    digests: list[str]  # A hash of each input.
    unusable: set[int]  # The places of the inputs that have the `fault`.

    @property
    def tells_copies(self) -> bool:
        """False if two people may well have equal inputs."""
        return True

    @abstractmethod
    def fitted(self, training: Integers, settings: InputSettings) -> InputSpec:
        """What a network will take. Any encoding is fitted on the inputs at the places `training` alone."""

    @abstractmethod
    def encoded(self, places: Integers, spec: InputSpec) -> NDArray[Any]:
        """The inputs at these places, as they are stored. Raises `InputError` if they do not suit `spec`."""

    def notes(self, places: Integers, spec: InputSpec) -> list[str]:
        """What the user should know about how these inputs are read."""
        return []

    def stored(self, places: Integers, spec: InputSpec, cache_folder: Path, prepare: bool) -> Inputs:
        """The encoded inputs, mapped from the cache. Without `prepare`, any that it lacks are in memory."""
        first = self.encoded(places[:1], spec)
        described = (first.shape, first.dtype, spec.encoding, [self.digests[place] for place in places])
        fill = partial(self._write, pieces(places, first.nbytes), spec) if prepare else None
        try:
            entry = cache.entry(cache_folder, "stored", digest_of(repr(described).encode()), fill)
        except cache.NotCached:
            return Inputs.in_memory(self.encoded(places, spec))
        return Inputs.mapped(entry / "inputs", first.shape[1:], first.dtype)

    def _write(self, parts: Iterator[Integers], spec: InputSpec, folder: Path) -> None:
        with (folder / "inputs").open("wb") as file:
            for places in parts:
                file.write(self.encoded(places, spec).tobytes())


def pieces(places: Integers, bytes_each: int) -> Iterator[Integers]:
    """The places, a few megabytes' worth at a time, so that memory does not grow with the data."""
    step = max(_BYTES_AT_ONCE // bytes_each, 1)
    for start in range(0, len(places), step):
        heartbeat.beat()
        yield places[start : start + step]


def are_finely_measured(columns: Sequence[NDArray[Any]] | NDArray[Any], distinct_rows: int) -> bool:
    """Whether two equal rows must be copies of one sample, as two equal embeddings are.

    Chance makes no two equal if several columns take many values, or if many vary, as a hash's bits do.
    """
    shares = [np.unique(column, return_counts=True)[1] / len(column) for column in columns]
    fine = sum(len(each) > min(_MANY_VALUES, distinct_rows / 2) for each in shares)
    return fine >= _FINE_COLUMNS or sum(-math.log2(each @ each) for each in shares) >= _MANY_BITS

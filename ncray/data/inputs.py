"""A split's stored inputs: the rows of one array, in memory or mapped from the cache."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

Pixels = NDArray[np.uint8]  # Images are stored as n × height × width × 3 bytes.


@dataclass(frozen=True)
class Inputs:
    """Chosen rows of an array that holds one input for each sample. An input may have any shape and dtype."""

    _array: NDArray[Any]
    rows: NDArray[np.int64]
    _map: mmap.mmap | None = None
    file: Path | None = None

    @classmethod
    def in_memory(cls, array: NDArray[Any]) -> Self:
        return cls(array, np.arange(len(array)))

    @classmethod
    def mapped(cls, path: Path, shape: Sequence[int], dtype: DTypeLike = np.uint8) -> Self:
        """Memory-map a file of inputs of this shape, so that trials share it and it may exceed the memory."""
        with path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        array = np.frombuffer(pages, dtype).reshape(-1, *shape)
        return cls(array, np.arange(len(array)), pages, path)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return len(self) * self._array[0].nbytes

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self._array.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    def subset(self, rows: NDArray[np.int64] | slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __getitem__(self, rows: NDArray[np.int64] | slice) -> NDArray[Any]:
        """A copy of these rows."""
        return self._array.take(self.rows[rows], axis=0)

    def read_into(self, array: NDArray[Any]) -> None:
        """Copy all the inputs into `array`."""
        self._array.take(self.rows, axis=0, out=array, mode="clip")  # The default mode would copy twice.

    def prefetch(self, rows: NDArray[np.int64] | slice) -> None:
        """Have the kernel read these rows from disk in the background, unless they are tiny."""
        size = self._array[0].nbytes
        if self._map is not None and size >= 4 * mmap.PAGESIZE:
            for start in (self.rows[rows] * size).tolist():
                slack = start % mmap.PAGESIZE
                self._map.madvise(mmap.MADV_WILLNEED, start - slack, size + slack)

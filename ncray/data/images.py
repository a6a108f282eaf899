"""Decoded images: rows of one uint8 array, in memory or mapped from the cache."""

import mmap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # The shape is n × height × width × 3.


@dataclass(frozen=True)
class Images:
    _array: Pixels
    rows: NDArray[np.int64]
    _map: mmap.mmap | None = None
    file: Path | None = None

    @classmethod
    def in_memory(cls, pixels: Pixels) -> Self:
        return cls(pixels, np.arange(len(pixels)))

    @classmethod
    def mapped(cls, path: Path, side: int) -> Self:
        """Memory-map the file, so that trials on one machine share it and it may be larger than memory."""
        with path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        array = np.frombuffer(pages, np.uint8).reshape(-1, side, side, 3)
        return cls(array, np.arange(len(array)), pages, path)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return len(self) * self._array[0].nbytes

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one image."""
        return self._array.shape[1:]

    def subset(self, rows: NDArray[np.int64] | slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __getitem__(self, rows: NDArray[np.int64] | slice) -> Pixels:
        """A copy of these images."""
        return self._array.take(self.rows[rows], axis=0)

    def read_into(self, pixels: Pixels) -> None:
        self._array.take(self.rows, axis=0, out=pixels, mode="clip")  # The default mode would copy twice.

    def prefetch(self, rows: NDArray[np.int64] | slice) -> None:
        """Have the kernel read these images from disk in the background, unless they are tiny."""
        size = self._array[0].nbytes
        if self._map is not None and size >= 4 * mmap.PAGESIZE:
            for start in (self.rows[rows] * size).tolist():
                slack = start % mmap.PAGESIZE
                self._map.madvise(mmap.MADV_WILLNEED, start - slack, size + slack)

"""Vectors and images that are the rows of NumPy arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core.errors import InputError
from ncray.data.contents.base import LARGEST, Contents, are_finely_measured, pieces
from ncray.data.leaks import digest_of
from ncray.data.splits import Integers

_ROWS_SAMPLED = 2000
_CHANNELS = (1, 3)


class _Rows(Contents):
    """Chosen rows of arrays that may exceed the memory. Rows are numbered on from one array to the next."""

    _hashed_as: type = np.float64

    def __init__(self, arrays: Sequence[NDArray[Any]], rows: Integers) -> None:
        self._arrays, self._rows = arrays, rows
        self._starts = np.cumsum([0, *map(len, arrays)])
        self._bytes_each = 8 * arrays[0][0].size
        self.digests, self.unusable = [], set()
        for places in pieces(np.arange(len(rows)), self._bytes_each):
            values = self._values(places)
            with np.errstate(invalid="ignore"):  # An unusable row's hash does not matter.
                self.digests += (digest_of(row.tobytes()) for row in values.astype(self._hashed_as))
            self.unusable.update(places[~(abs(values) <= LARGEST).reshape(len(places), -1).all(1)].tolist())

    def _taken(self, places: Integers) -> NDArray[Any]:
        rows = self._rows[places]
        owners = self._starts.searchsorted(rows, side="right") - 1
        taken = np.empty((len(rows), *self._arrays[0].shape[1:]), np.result_type(*self._arrays))
        for owner in np.unique(owners):
            taken[owners == owner] = self._arrays[owner][rows[owners == owner] - self._starts[owner]]
        return taken

    def _values(self, places: Integers) -> NDArray[Any]:
        """These inputs on one scale and in one layout, whatever the file's are."""
        return self._taken(places).astype(np.float64)


class Vectors(_Rows):
    """Rows of numbers. With `scale`, each column gets the mean 0 and the variance 1 in training."""

    kind = "vector"

    def __init__(self, arrays: Sequence[NDArray[Any]], rows: Integers, scale: bool = True) -> None:
        super().__init__(arrays, rows)
        self._scale, self._width = scale, arrays[0].shape[1]

    @cached_property
    def tells_copies(self) -> bool:
        _, firsts = np.unique(self.digests, return_index=True)
        return are_finely_measured(self._values(firsts[:_ROWS_SAMPLED]).T, len(firsts))

    def fitted(self, training: Integers, settings: InputSettings) -> InputSpec:
        from sklearn.preprocessing import StandardScaler  # Slow to import.

        if not self._scale:
            return InputSpec("vector", self._width)
        scaler = StandardScaler()
        for places in pieces(training, self._bytes_each):
            scaler.partial_fit(self._values(places))
        return InputSpec(
            "vector", self._width, {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
        )

    def encoded(self, places: Integers, spec: InputSpec) -> NDArray[Any]:
        if "columns" in (spec.encoding or ()):
            raise InputError("the model was trained on a table's columns, and these are arrays")
        if self._width != spec.size:
            raise InputError(
                f"the model takes vectors of {spec.size:,} numbers, and these have {self._width:,}"
            )
        values_nd = self._values(places)
        if spec.encoding:
            values_nd = (values_nd - spec.encoding["mean"]) / spec.encoding["scale"]
        return values_nd.astype(np.float32)


class Pictures(_Rows):
    """Grey or RGB images, with the channels first or last. They run from 0 to 255, or from 0 to 1."""

    kind, _hashed_as = "image", np.uint8

    def __init__(self, arrays: Sequence[NDArray[Any]], rows: Integers, where: str) -> None:
        self._factor = 1 if all(array.dtype == np.uint8 for array in arrays) else _factor(arrays, where)
        super().__init__(arrays, rows)

    def fitted(self, training: Integers, settings: InputSettings) -> InputSpec:
        return settings.image_spec

    def encoded(self, places: Integers, spec: InputSpec) -> NDArray[Any]:
        return self._values(places).astype(np.uint8)

    def _values(self, places: Integers) -> NDArray[Any]:
        images = self._taken(places)
        if images.dtype != np.uint8:
            images = np.rint(images.astype(np.float64) * self._factor)
        images_nhwc = np.moveaxis(
            images[..., None] if images.ndim == 3 else images, channel_axis(images.shape), 3
        )
        return np.broadcast_to(images_nhwc, (*images_nhwc.shape[:3], 3))


def channel_axis(shape: Sequence[int]) -> int:
    """Where an array of images has its channels. Grey images without that axis count as having it last."""
    return 1 if len(shape) == 4 and shape[3] not in _CHANNELS else 3


def is_of_images(shape: Sequence[int]) -> bool:
    return len(shape) == 3 or (len(shape) == 4 and shape[channel_axis(shape)] in _CHANNELS)


def _factor(arrays: Sequence[NDArray[Any]], where: str) -> int:
    """What brings these pixels to the range of a byte."""
    least = min(np.fmin.reduce(array, axis=None) for array in arrays)
    peaks = [np.fmax.reduce(array, axis=None) for array in arrays]
    if least >= 0 and max(peaks) <= 1:
        return 255
    are_whole = all(np.array_equal(array[:64], np.rint(array[:64]), equal_nan=True) for array in arrays)
    if least >= 0 and min(peaks) > 1 and max(peaks) <= 255 and are_whole:
        return 1
    raise InputError(
        f"{where} is read as images, and runs from {least:g} to {max(peaks):g}. Save pixels as whole numbers "
        "from 0 to 255, or as fractions from 0 to 1. Vectors should be n × d."
    )

"""What the arrays of an .npz file are for: the inputs, and a table of all that describes them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core.errors import InputError, unknown
from ncray.core.text import some
from ncray.data.contents.arrays import channel_axis, is_of_images
from ncray.data.files import npz
from ncray.data.tables.split_column import usual_split
from ncray.data.tables.values import heading

_USUAL_INPUTS = ("inputs", "images")


class ArrayFile:
    """An .npz file with a row of each array for each sample.

    As in MedMNIST, each split may have its own arrays, with names such as `train_images`.
    """

    def __init__(self, path: Path, inputs: str | None) -> None:
        self.path, self._arrays = path, npz.described(path)
        wanted = [inputs] if inputs else _USUAL_INPUTS
        self.is_by_split = not any(name in self._arrays for name in wanted)
        self.parts: dict[str, dict[str, str]] = {}  # For each split or for "", the arrays' full names.
        for name in self._arrays:
            if not self.is_by_split:
                self.parts.setdefault("", {})[name] = name
            elif split := usual_split(name.partition("_")[0]):
                self.parts.setdefault(split, {})[name.partition("_")[2]] = name
        self.parts = {
            split: self.parts[split] for split in ("", "train", "val", "test") if split in self.parts
        }
        self.names = list(next(iter(self.parts.values()), {}))
        self._input = next((name for name in wanted if name in self.names), None) or self._refuse(wanted[0])
        self.input_names = self._full_names(self._input)
        self.shape = self._checked_shape()

    @property
    def side(self) -> int | None:
        """The longer side of the images, or `None` if the inputs are vectors."""
        shape = (0, *self.shape)
        return None if len(shape) == 2 else max(shape[2:] if channel_axis(shape) == 1 else shape[1:3])

    def width(self, name: str) -> int:
        """The number of values that an array has for each sample."""
        return int(np.prod(self._arrays[self._full_names(name)[0]].shape[1:]))

    def columns(self, split: str, needed: Collection[str], label: str) -> dict[str, list[str]]:
        """One part's arrays as columns of cells. An unfit array is left out, unless it is `needed`."""
        length, columns = self._arrays[self.parts[split][self._input]].shape[0], {}
        wanted = {heading(re.sub(r"_\d+$", "", name)) for name in needed} | set(map(heading, needed))
        for name, full_name in self.parts[split].items():
            if name == self._input:
                continue
            if fault := self._fault(full_name, length):
                if heading(name) in wanted:
                    raise InputError(f"{self.path}: {full_name} {fault}")
            elif (is_single := self.width(name) == 1) or heading(name) in wanted:
                values_nk = npz.read(self.path, full_name).reshape(length, -1)
                if heading(name) == heading(label):
                    columns[name] = _cells(self._classes(values_nk, name, full_name))
                elif is_single:
                    columns[name] = _cells(values_nk[:, 0])
                else:
                    columns |= {f"{name}_{place}": _cells(each) for place, each in enumerate(values_nk.T)}
        return columns

    def _fault(self, full_name: str, length: int) -> str | None:
        shape, dtype = self._arrays[full_name]
        if dtype.hasobject:
            return (
                "holds Python objects, which are never unpickled. Save it with .astype(str), or as numbers."
            )
        if dtype.names:
            return "is a structured array. Save each of its fields as an array."
        if shape[:1] != (length,):
            return f"has {shape[0] if shape else 0:,} rows, and the inputs have {length:,}"
        return (
            None if len(shape) <= 2 else f"should have one value for each sample, and has the shape {shape}"
        )

    def _classes(self, labels_nk: NDArray[Any], name: str, full_name: str) -> NDArray[Any]:
        if labels_nk.shape[1] > 1:
            if not (np.isin(labels_nk, (0, 1)).all() and (labels_nk.sum(1) == 1).all()):
                raise InputError(
                    f"{self.path}: {full_name} has {labels_nk.shape[1]} labels for each sample, which are "
                    f"not one-hot. For a task on its first column, set `label: {name}_0`."
                )
            return labels_nk.argmax(1)
        if labels_nk.dtype.kind == "f" and np.any(labels_nk[np.isfinite(labels_nk)] % 1):
            raise InputError(f"{self.path}: {full_name} has fractions, and should name classes")
        return labels_nk[:, 0]

    def _full_names(self, name: str) -> list[str]:
        for split, names in self.parts.items():
            if name not in names:
                raise InputError(f"{self.path} has no array {split}_{name}")
        return [names[name] for names in self.parts.values()]

    def _refuse(self, name: str) -> str:
        raise InputError(
            f"{self.path}: {unknown('array', name, self._arrays)} The option `inputs` can name another."
        )

    def _checked_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        for name in self.input_names:
            shape, dtype = self._arrays[name]
            if dtype.kind not in "biuf":
                held = "Python objects, which are never unpickled" if dtype.hasobject else f"the type {dtype}"
                raise InputError(f"{self.path}: {name} should hold real numbers, and has {held}")
            if 0 in shape or not (len(shape) == 2 or is_of_images(shape)):
                raise InputError(
                    f"{self.path}: {name} has the shape {shape}. Vectors are n × d, and images are "
                    "n × height × width, with 1 or 3 channels or none."
                )
        shapes = {self._arrays[name].shape[1:] for name in self.input_names}
        if len(shapes) > 1:
            raise InputError(f"{self.path}: the samples of {some(self.input_names)} differ in their shapes")
        return shapes.pop()


def _cells(values_n: NDArray[Any]) -> list[str]:
    texts = (
        np.strings.decode(values_n, errors="replace") if values_n.dtype.kind == "S" else values_n.astype(str)
    )
    return np.strings.strip(texts).tolist()

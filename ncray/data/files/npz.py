"""Reading an .npz file that may exceed the memory. Nothing in it is ever unpickled."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ncray.core import cache
from ncray.core.errors import InputError, MissingData, first_line

_MOST_BYTES_IN_MEMORY = 2**30


class Described(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def described(path: Path) -> dict[str, Described]:
    """Each array's shape and type, by its name. Only the headers are read."""
    arrays = {}
    with _opened(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                shape, _, dtype = (
                    npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                )(file)
            arrays[name.removesuffix(".npy")] = Described(shape, dtype)
    return arrays


def read(path: Path, name: str) -> NDArray[Any]:
    with _opened(path) as archive, archive.open(f"{name}.npy") as file:
        return npy.read_array(file, allow_pickle=False)


def mapped(path: Path, name: str, cache_folder: Path, unpack: bool) -> NDArray[Any]:
    """An array that is unpacked into the cache once, and mapped from there."""
    fill = partial(_unpack, path, name) if unpack else None
    try:
        entry = cache.entry(cache_folder, "unpacked", cache.signature([path], name), fill)
    except cache.NotCached:
        shape, dtype = described(path)[name]
        if math.prod(shape) * dtype.itemsize > _MOST_BYTES_IN_MEMORY:
            raise
        return read(path, name)
    return np.asarray(npy.open_memmap(entry / "array.npy", mode="r"))


def _unpack(path: Path, name: str, folder: Path) -> None:
    with (
        _opened(path) as archive,
        archive.open(f"{name}.npy") as file,
        (folder / "array.npy").open("wb") as copy,
    ):
        shutil.copyfileobj(file, copy)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.is_file():
        raise MissingData(f"the file {path}")
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        cause = (
            getattr(error, "strerror", None) or "it is cut short, or is no .npz file as numpy.savez writes"
        )
        raise InputError(f"cannot read {path}: {cause}") from None
    try:
        with archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, NotImplementedError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)})") from None

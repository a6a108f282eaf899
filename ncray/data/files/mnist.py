"""MNIST's four IDX files: found or downloaded, and always checked against their checksums."""

import gzip
import hashlib
import zlib
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ncray.core.cache.downloads import fetch
from ncray.core.errors import InputError
from ncray.core.locations import Locations

# The sums are of the unpacked bytes, since copies get recompressed. Fashion-MNIST has the same file names.
MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_SUBFOLDERS = ("mnist", "MNIST/raw", "MNIST", "mnist/raw", "raw", ".")


def find(locations: Locations, download: bool) -> tuple[Path, ...]:
    """The four files' paths, in the order of `MD5`. With `download`, missing files are downloaded."""
    in_root = [locations.root / subfolder for subfolder in _SUBFOLDERS] if locations.root else []
    folders = [*in_root, locations.cache / "mnist"]

    def one(name: str) -> Path:
        spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
        paths = (folder / spelling for folder in folders for spelling in spellings)
        url, target = f"{MIRROR}{name}.gz", folders[-1] / f"{name}.gz"
        if found := next((path for path in paths if path != target and path.is_file()), None):
            return found
        absent = f"MNIST is missing. Looked for {name}[.gz] in {', '.join(map(str, folders))}."
        check = partial(_checked, name, origin=url)
        return fetch(locations.cache, "mnist", target.name, url, check, absent, download)

    return tuple(map(one, MD5))


def read(name: str, path: Path) -> NDArray[np.uint8]:
    """The array in the IDX file at `path`, which must have the checksum of MNIST's file `name`."""
    try:
        content = _checked(name, path, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    dimensions = content[3]
    shape = np.frombuffer(content, ">u4", count=dimensions, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)


def _checked(name: str, path: Path, origin: str) -> bytes:
    """The file's unpacked bytes. A wrong checksum raises an error that names `origin`."""
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{origin} is damaged ({error}). Replace or remove it.") from None
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5[name]:
        raise InputError(f"{origin} is not MNIST's {name}: its checksum differs. Replace or remove it.")
    return content

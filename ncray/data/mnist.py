"""MNIST's four IDX files: found or downloaded, and always checked against their checksums."""

import gzip
import hashlib
import http.client
import urllib.request
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ncray._errors import InputError
from ncray.store.files import replacing
from ncray.store.locations import Locations

# Of the unpacked bytes, since copies get compressed anew. Fashion-MNIST uses the same file names.
MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_SUBFOLDERS = ("mnist", "MNIST/raw", "MNIST", "mnist/raw", "raw", ".")


def find(name: str, locations: Locations) -> Path | None:
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    paths = (folder / spelling for folder in _folders(locations) for spelling in spellings)
    return next((path for path in paths if path.is_file()), None)


def fetch(locations: Locations) -> None:
    """Download the files that are not at hand into the cache."""
    for name in MD5:
        if find(name, locations):
            continue
        url = f"{MIRROR}{name}.gz"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                packed = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"MNIST is missing, and downloading {url} failed: {error}. Looked for {name}[.gz] in "
                f"{', '.join(map(str, _folders(locations)))}. "
                "Put MNIST's four files in a folder and name it with --data-root."
            ) from None
        _checked(name, packed, url)
        target = locations.cache / "mnist" / f"{name}.gz"
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as file:
                file.write(packed)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}. Set NCRAY_CACHE.") from None


def read(name: str, locations: Locations) -> NDArray[np.uint8]:
    path = find(name, locations)
    if path is None:
        raise InputError(f"MNIST is missing: no {name}[.gz] in {', '.join(map(str, _folders(locations)))}")
    try:
        content = _checked(name, path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    dimensions = content[3]
    shape = np.frombuffer(content, ">u4", count=dimensions, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)


def _folders(locations: Locations) -> list[Path]:
    own = [locations.root / subfolder for subfolder in _SUBFOLDERS] if locations.root else []
    return [*own, locations.cache / "mnist"]


def _checked(name: str, content: bytes, origin: str) -> bytes:
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{origin} is damaged ({error}). Replace or remove it.") from None
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5[name]:
        raise InputError(f"{origin} is not MNIST's {name}: its checksum differs. Replace or remove it.")
    return content

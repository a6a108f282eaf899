"""Files of named arrays with a description in JSON. They are NumPy's .npz, and never hold a pickle."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core import files
from ncray.core.errors import InputError

Arrays = Mapping[str, NDArray[Any]]
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, RuntimeError)


def write(path: Path, about: Any, arrays: Arrays, compressed: bool = False, private: bool = False) -> None:
    """A file that has this content already is left alone, so that no mirror copies it again."""
    content, every = io.BytesIO(), dict[str, Any](arrays, about=np.array(json.dumps(about)))
    (np.savez_compressed if compressed else np.savez)(content, **every)
    if not (path.is_file() and files.read_bytes(path) == content.getvalue()):
        path.parent.mkdir(exist_ok=True)
        files.write_bytes(path, content.getvalue(), private)


def read(path: Path) -> tuple[Any, Arrays] | None:
    """The description and the arrays, or `None` if the file is missing or fails its checksums."""
    try:
        with np.lib.npyio.NpzFile(files.read_zip(path)) as saved:
            return json.loads(saved["about"].item()), dict(saved)
    except (FileNotFoundError, *_DAMAGE):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def checksums(path: Path) -> list[int] | None:
    """These stand for the file's content, and are much quicker to read."""
    try:
        with zipfile.ZipFile(path) as saved:
            return [entry.CRC for entry in saved.infolist()]
    except (OSError, *_DAMAGE):
        return None

"""Finding and reading CIFAR-10's Python and binary releases."""

import codecs
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from ncray.core.errors import InputError, MissingData
from ncray.data.datasets.synthetic import Clean
from ncray.data.files.tree import Tree

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
MD5 = "c58f30108f718f92721af3b95e74349a"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_BYTES = 3 * 32 * 32


def find(tree: Tree) -> tuple[Path, ...]:
    """The five training batches and the test batch, all of one release."""
    for suffix in ("", ".bin"):
        if tree.matching(_BATCHES[0] + suffix):
            return tuple(tree.first_of(name + suffix) for name in _BATCHES)
    raise MissingData("data_batch_1 or data_batch_1.bin")


def read(paths: tuple[Path, ...]) -> Clean:
    """The images and labels of these batches, in order."""
    records = np.concatenate([_records(path) for path in paths])
    pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Clean(np.ascontiguousarray(pixels), records[:, 0].astype(np.int64))


def _records(path: Path) -> Any:
    """A row for each image: its label, then its three planes."""
    try:
        if path.suffix == ".bin":
            records = np.fromfile(path, np.uint8).reshape(-1, 1 + _BYTES)
        else:
            with path.open("rb") as file:
                batch = _BytesOnly(file, encoding="latin-1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
            pixels = np.frombuffer(batch["data"].content, np.uint8).reshape(-1, _BYTES)
            records = np.column_stack([np.array(batch["labels"], np.uint8), pixels])
        if records[:, 0].max() >= len(CLASSES):
            raise ValueError("a label is above 9")
    except Exception as error:  # A damaged pickle can raise any exception.
        raise InputError(f"{path} is not a CIFAR-10 batch: {error}") from None
    return records


class _Inert:
    """Stands in for NumPy's array and dtype, and keeps only an array's bytes."""

    content = b""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        raw = state[-1]
        self.content = raw.encode("latin-1") if isinstance(raw, str) else raw


class _BytesOnly(pickle.Unpickler):
    """An unpickler that can reach no function which runs code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes like this in old protocols.
            return lambda text, _: codecs.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")

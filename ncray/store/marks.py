"""Which samples a bias guesser has marked, under their ids. The file can be read without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ncray.store.predictions import read_arrays, write_arrays


class Marks(NamedTuple):
    """A guesser's verdict on each sample of one split."""

    id: NDArray[Any]
    label: NDArray[Any]
    guess: NDArray[Any]  # The class that the guesser predicts.
    conflicting: NDArray[Any]


def write_marks(path: Path, splits: Mapping[str, Marks], private: bool) -> None:
    arrays = {f"{split}/{name}": each for split in splits for name, each in splits[split]._asdict().items()}
    write_arrays(path, list(splits), arrays, compressed=True, private=private)


def read_marks(path: Path) -> dict[str, Marks]:
    """Each split's marks. The result is empty if the file is missing or damaged."""
    splits, arrays = read_arrays(path) or ((), {})
    return {split: Marks(*(arrays[f"{split}/{name}"] for name in Marks._fields)) for split in splits}

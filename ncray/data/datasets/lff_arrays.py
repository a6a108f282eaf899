"""The arrays that LfF's generator writes, and that the ETF-Debias code reads.

Their `valid` folder holds the official test images, so it is the test split here and there is no validation.
"""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ncray.config.inputs import InputSettings
from ncray.core.errors import InputError, MissingData
from ncray.core.files import file_digest
from ncray.data import leaks
from ncray.data.dataset import NO_VALIDATION, OF_COLOURS, OF_CORRUPTIONS, BaseDataset, Facts, offer
from ncray.data.datasets import recipes
from ncray.data.datasets.colored import DIGITS
from ncray.data.files import cifar
from ncray.data.files.locate import UserCopyOptions, locate
from ncray.data.files.tree import Tree
from ncray.data.inputs import Inputs
from ncray.data.splits import GROUP, Attribute, Data, Identities, Split


class _LfFOptions(UserCopyOptions):
    severity: int = Field(4, ge=1, le=4)  # The number in the folder's name.


class _LfFArrays(BaseDataset):
    """A dataset that has `images.npy` and `attrs.npy` for each split, in a folder named after its ratio."""

    Options: ClassVar[type[_LfFOptions]] = _LfFOptions
    ratios = (0.005, 0.01, 0.02, 0.05)
    download_hint = "The script in github.com/alinlab/LfF generates it."
    class_names: ClassVar[tuple[str, ...]]
    folder: ClassVar[str]

    def expected_facts(self) -> Facts:
        return Facts(NO_VALIDATION)

    def load(self, ratio: float, seed: int, settings: InputSettings, prepare: bool = True) -> Data:
        folder = locate(self, functools.partial(self._find, ratio=ratio), unpack=prepare)
        splits = {
            name: self._split(folder / subfolder)
            for name, subfolder in (("train", "train"), ("test", "valid"))
        }
        digests = [
            file_digest(folder / subfolder / name)
            for subfolder in ("train", "valid")
            for name in ("images.npy", "attrs.npy")
        ]
        fingerprint = hashlib.sha256(repr(digests).encode()).hexdigest()
        attributes = {GROUP: Attribute(DIGITS, tuple(range(10)))}
        return leaks.with_copies_marked(
            Data(splits, self.class_names, attributes, settings.image_spec, fingerprint)
        )

    def _find(self, tree: Tree, ratio: float) -> Path:
        """The folder that holds this ratio."""

        def named(ratio: object) -> str:
            return self.folder.format(ratio=ratio, **self.options.model_dump())

        held: dict[float, set[Path]] = {}
        for path in tree.matching(r"train/images\.npy"):
            if match := re.fullmatch(named("([0-9.]+)"), path.parents[1].name, re.IGNORECASE):
                held.setdefault(float(match[1]), set()).add(path.parents[1])
        if ratio not in held:
            others = f". This copy lacks it. {offer(tuple(sorted(held)))[:-1]}" if held else ""
            raise MissingData(f"{named(ratio)}/train/images.npy{others}")
        if len(held[ratio]) > 1:
            raise InputError(f"there are two folders named {named(ratio)}. Name one with `path`.")
        return held[ratio].pop()

    def _split(self, folder: Path) -> Split:
        pixels, attributes = _array(folder / "images.npy"), _array(folder / "attrs.npy")
        if pixels.dtype != np.uint8 or pixels.shape[3:] != (3,) or attributes.shape != (len(pixels), 2):
            raise InputError(f"{folder} should hold n×h×w×3 bytes in images.npy, and n×2 labels in attrs.npy")
        if len(pixels) == 0 or not np.isin(attributes, range(10)).all():
            raise InputError(f"{folder / 'attrs.npy'} should hold labels from 0 to 9")
        labels, groups = np.array(attributes.T, dtype=np.int64, order="C")
        who = Identities(np.arange(len(labels)), digests=leaks.digests_of(np.asarray(pixels)))
        return Split(labels, {GROUP: groups}, lambda: Inputs.in_memory(np.asarray(pixels)), identities=who)


def _array(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # This call never unpickles.
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as a plain array: {error}") from None


class ColoredMnistLfF(_LfFArrays):
    """Colored MNIST as LfF's script generated it."""

    name, folder_pattern, class_names = "colored_mnist_lff", "ColoredMNIST-", DIGITS
    shortcut_changed_by = OF_COLOURS
    folder = "ColoredMNIST-Skewed{ratio}-Severity{severity}"
    recipes: ClassVar = {"default": recipes.PUBLISHED_MNIST}


class CorruptedCifarLfF(_LfFArrays):
    """Corrupted CIFAR-10 as LfF's script generated it."""

    name, folder_pattern, class_names = "corrupted_cifar10_lff", "CorruptedCIFAR10-", cifar.CLASSES
    shortcut_changed_by = OF_CORRUPTIONS
    folder = "CorruptedCIFAR10-Type{type}-Skewed{ratio}-Severity{severity}"
    recipes: ClassVar = {
        "default": recipes.CIFAR_BY_TYPE[0] | {"select": "last"},
        "type1": recipes.CIFAR_BY_TYPE[1] | {"select": "last"},
    }

    class Options(_LfFOptions):
        type: int = Field(0, ge=0, le=1)

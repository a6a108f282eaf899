"""CIFAR-10 with a corruption tied to each class (Nam et al., Learning from Failure, 2020)."""

import functools
import hashlib
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from ncray.config.inputs import InputSettings
from ncray.core import cache
from ncray.core.cache.downloads import checksum, fetch
from ncray.core.errors import MissingData
from ncray.core.files import write_bytes
from ncray.data.dataset import OF_CORRUPTIONS
from ncray.data.datasets import recipes
from ncray.data.datasets.synthetic import Clean, Generated, GeneratedOptions, Source
from ncray.data.files import cifar
from ncray.data.files.locate import UserCopyOptions, locate, places_of
from ncray.data.inputs import Inputs, Pixels
from ncray.data.splits import Data, Integers


class CorruptedCifar(Generated):
    """CIFAR-10 with one of ten corruptions tied to each class. Downloaded when absent."""

    name = "corrupted_cifar10"
    shortcut_changed_by = OF_CORRUPTIONS
    class_names = cifar.CLASSES
    folder_pattern, root_marker = r"cifar[-_]?10($|\.|[-_](batches|python|binary))", "data_batch_1*"
    download_hint = "It is at https://www.cs.toronto.edu/~kriz/cifar.html."
    recipes: ClassVar = {"default": recipes.CIFAR_BY_TYPE[0], "type1": recipes.CIFAR_BY_TYPE[1]}

    class Options(GeneratedOptions, UserCopyOptions):
        type: int = Field(0, ge=0, le=1)
        severity: int = Field(5, ge=1, le=5)

    @property
    def effects(self) -> tuple[str, ...]:
        from ncray.data.images.corruptions import SETS  # SciPy is slow to import.

        return tuple(SETS[self.options.type])

    def validation_per_class(self, train: Clean) -> int:
        return len(train.labels) // 100  # A tenth of the images is split among ten classes.

    def source(self, download: bool) -> Source:
        try:
            paths = locate(self, cifar.find, unpack=download)
        except MissingData as absent:
            if self.options.path or (places_of(self) and not download):
                raise
            name, check = "cifar-10-python.tar.gz", checksum("md5", cifar.MD5, cifar.URL)
            archive = fetch(self.locations.cache, "cifar10", name, cifar.URL, check, str(absent), download)
            options = self.options.model_copy(update={"path": str(archive)})
            return type(self)(options, self.locations).source(download)
        return _read(paths, cache.signature(paths))

    def load(self, ratio: float, seed: int, settings: InputSettings, prepare: bool = True) -> Data:
        data = super().load(ratio, seed, settings, prepare)
        train, test, _ = self.source(download=prepare)
        total = len(train.labels) + len(test.labels)
        if self.options.type == 0:
            data = data.with_caveat("frost is a synthetic texture, where the papers use photographs")
        if total != 60_000:
            data = data.with_caveat(f"this copy has {total:,} images, and CIFAR-10 has 60,000")
        return data

    def render(self, clean: Pixels, groups: Integers, random: np.random.RandomState) -> Inputs:
        """Corrupt the images. They are cached, because every method of a sweep asks for the same ones."""
        from ncray.data.images.corruptions import corrupt

        kind, severity = self.options.type, self.options.severity
        settings = bytes([kind, severity, self.total_revision()])
        digest = hashlib.sha256(b"".join([clean.tobytes(), groups.tobytes(), random.bytes(16), settings]))

        def fill(folder: Path) -> None:
            write_bytes(folder / "pixels", corrupt(clean, groups, kind, severity, random).tobytes())

        entry = cache.entry(self.locations.cache, "generated", digest.hexdigest()[:24], fill, private=False)
        return Inputs.mapped(entry / "pixels", clean.shape[1:])


@functools.lru_cache(maxsize=1)
def _read(paths: tuple[Path, ...], unless_changed: str) -> Source:
    return Source.of(cifar.read(paths[:-1]), cifar.read(paths[-1:]))

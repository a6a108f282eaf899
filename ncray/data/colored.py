"""Handwritten digits whose colour gives the class away (Nam et al., Learning from Failure, 2020).

Departures: the seed draws the jitter and which images conflict, and a validation split is held out.
Draws use NumPy's `RandomState`, whose streams stay the same from one NumPy release to the next.
"""

import functools
import hashlib
from abc import abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from ncray import _options
from ncray._seeds import derive_seed
from ncray.data import mnist, shortcut
from ncray.data.dataset import Data, Dataset, Split, Validation
from ncray.store.locations import Locations

COLOURS = np.array(
    [
        [0.983682, 0.312519, 0.168575],
        [0.990530, 0.915605, 0.351512],
        [0.672964, 0.461070, 0.579808],
        [0.783252, 0.831556, 0.601329],
        [0.088016, 0.777963, 0.981808],
        [0.321393, 0.961055, 0.446450],
        [0.024616, 0.235650, 0.758666],
        [0.555247, 0.101580, 0.761763],
        [0.207723, 0.392949, 0.018702],
        [0.833658, 0.202409, 0.266943],
    ]
)
_CLASSES = len(COLOURS)
_UNBIASED = 1 - 1 / _CLASSES


class Digits(NamedTuple):
    grey: NDArray[np.uint8]
    labels: NDArray[np.int64]

    def hold_out(self, per_class: int) -> tuple["Digits", "Digits"]:
        """The rest, and `per_class` images of each class. The same for every seed."""
        random = np.random.RandomState(0)
        held = np.zeros(len(self.labels), dtype=bool)
        for label in range(_CLASSES):
            held[random.permutation(np.flatnonzero(self.labels == label))[:per_class]] = True
        return Digits(self.grey[~held], self.labels[~held]), Digits(self.grey[held], self.labels[held])


class _Colored(Dataset):
    class_sizes: ClassVar[tuple[int, ...]]
    """Before validation is held out."""
    validation_per_class: ClassVar[int]

    class Options(_options.Options):
        validation: Literal["unbiased", "biased", "none"] = "unbiased"
        jitter: float = Field(0.005, ge=0)

    options: Options

    @abstractmethod
    def source(self) -> tuple[Digits, Digits]:
        """The training and the test digits."""

    def validation(self, ratio: float) -> Validation:
        sizes = [self.validation_per_class] * _CLASSES
        if self.options.validation == "biased" and shortcut.conflicting_share(sizes, ratio) == 0:
            return "aligned only"
        return self.options.validation

    def achieved_ratio(self, ratio: float) -> float:
        held = 0 if self.options.validation == "none" else self.validation_per_class
        return shortcut.conflicting_share([size - held for size in self.class_sizes], ratio)

    def prepare(self) -> str:
        digest = hashlib.sha256()
        for digits in self.source():
            digest.update(digits.grey.tobytes() + digits.labels.astype(np.uint8).tobytes())
        return digest.hexdigest()

    def load(self, ratio: float, seed: int) -> Data:
        train, test = self.source()
        parts = {"train": (train, ratio)}
        if self.options.validation != "none":
            train, val = train.hold_out(self.validation_per_class)
            val_ratio = ratio if self.options.validation == "biased" else _UNBIASED
            parts = {"train": (train, ratio), "val": (val, val_ratio)}
        parts["test"] = (test, _UNBIASED)
        splits = {
            name: self._colour(digits, share, np.random.RandomState(derive_seed(seed, "colours", name)))
            for name, (digits, share) in parts.items()
        }
        return Data(splits, classes=_CLASSES, groups=_CLASSES, aligned_group=tuple(range(_CLASSES)))

    def _colour(self, digits: Digits, ratio: float, random: np.random.RandomState) -> Split:
        groups = shortcut.assign_groups(digits.labels, ratio, random)
        colours = (COLOURS[groups] + random.normal(0, self.options.jitter, (len(groups), 3))).clip(0, 1)
        images = np.empty((*digits.grey.shape, 3), dtype=np.uint8)
        for channel, levels in enumerate(colours.astype(np.float32).T):
            np.multiply(digits.grey, levels[:, None, None], out=images[..., channel], casting="unsafe")
        return Split(torch.from_numpy(images), torch.from_numpy(digits.labels), torch.from_numpy(groups))


def _recipe(ratios: list[str], **train: Any) -> dict[str, Any]:
    # No early stopping: accuracy improves in fits and starts, so a patience stops too soon.
    return {
        "bias_ratios": ratios,
        "train": {"model": "mlp", "lr": 1e-3, "weight_decay": 1e-5, **train},
        "select": "val/acc_unbiased",
    }


class ColoredMnist(_Colored):
    """MNIST in ten colours, one tied to each digit. Downloaded when absent."""

    name = "colored_mnist"
    class_sizes = (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949)
    validation_per_class = 500
    _ratios: ClassVar = ["0.5%", "1%", "2%", "5%"]
    recipes: ClassVar = {
        "default": _recipe(_ratios, image_size=28, batch_size=256, epochs=40),
        # The ETF-Debias code divides pixels by 255 twice, and its learning rate belongs to that scale.
        "published": _recipe(_ratios, image_size=28, batch_size=256, epochs=200, input_scale=1 / 255)
        | {"validation": "none", "select": "last"},
    }

    def missing(self) -> str | None:
        absent = [name for name in mnist.MD5 if mnist.find(name, self.locations) is None]
        return f"{', '.join(absent)}; a run downloads them to {self.locations.cache}" if absent else None

    def prepare(self) -> str:
        mnist.fetch(self.locations)
        _read_mnist.cache_clear()  # the files may have changed since an earlier sweep in this process
        return super().prepare()

    def source(self) -> tuple[Digits, Digits]:
        return _read_mnist(self.locations)


class ColoredDigits(_Colored):
    """The same recipe on the 1,797 handwritten 8×8 digits that scikit-learn ships. No download."""

    name = "colored_digits"
    class_sizes = (140,) * _CLASSES
    validation_per_class = 30
    recipes: ClassVar = {"default": _recipe(["2%", "5%", "20%"], image_size=8, batch_size=64, epochs=60)}

    def missing(self) -> None:
        return None

    def source(self) -> tuple[Digits, Digits]:
        from sklearn.datasets import load_digits  # slow to import

        digits = load_digits()
        grey = np.rint(digits.images * 255 / 16).astype(np.uint8)
        test, train = Digits(grey, digits.target.astype(np.int64)).hold_out(self.class_sizes[0])
        return train, test


@functools.lru_cache(maxsize=1)  # a reused actor reads it once for all its trials
def _read_mnist(locations: Locations) -> tuple[Digits, Digits]:
    train_images, train_labels, test_images, test_labels = (mnist.read(name, locations) for name in mnist.MD5)
    return Digits(train_images, train_labels.astype(np.int64)), Digits(
        test_images, test_labels.astype(np.int64)
    )

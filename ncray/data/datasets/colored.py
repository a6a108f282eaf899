"""Handwritten digits whose colour gives the class away (Nam et al., Learning from Failure, 2020).

Departures: the seed draws the jitter and which images conflict, and a validation split is held out.
"""

import functools
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field, field_validator

from ncray.config.ratios import parse_ratio
from ncray.core.cache import signature
from ncray.data.dataset import OF_COLOURS
from ncray.data.datasets import recipes
from ncray.data.datasets.synthetic import Clean, Generated, GeneratedOptions, Source
from ncray.data.files import mnist
from ncray.data.inputs import Inputs, Pixels
from ncray.data.splits import Attribute, Integers, crossed_names
from ncray.scoring.factors import Factor

DIGITS = tuple("0123456789")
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


class _Colored(Generated):
    """Grey digits, each tinted with its group's colour plus Gaussian jitter."""

    class_names = DIGITS
    effects = DIGITS

    class Options(GeneratedOptions):
        jitter: float = Field(0.005, ge=0)

    def render(self, clean: Pixels, groups: Integers, random: np.random.RandomState) -> Inputs:
        colours = (COLOURS[groups] + random.normal(0, self.options.jitter, (len(groups), 3))).clip(0, 1)
        pixels = np.empty((*clean.shape, 3), dtype=np.uint8)
        for channel, levels in enumerate(colours.astype(np.float32).T):
            np.multiply(clean, levels[:, None, None], out=pixels[..., channel], casting="unsafe")
        return Inputs.in_memory(pixels)


class ColoredMnist(_Colored):
    """MNIST in ten colours, one tied to each digit. Downloaded when absent."""

    name = "colored_mnist"
    shortcut_changed_by = OF_COLOURS
    recipes: ClassVar = {
        "default": recipes.colored(recipes.FOUR_RATIOS, image_size=28, epochs=40),
        "published": recipes.PUBLISHED_MNIST | {"validation": "none"},
        "cnn": recipes.CNN_MNIST,
    }

    def validation_per_class(self, train: Clean) -> int:
        return 500

    def source(self, download: bool) -> Source:
        paths = mnist.find(self.locations, download)
        return _read_mnist(paths, signature(paths))


class MultiColorMnist(ColoredMnist):
    """MNIST with two shortcuts: the colours of the background's left and right halves.

    The design is that of Li et al. (DebiAN, ECCV 2022). The colours are Colored MNIST's, and not theirs.
    """

    name = "multi_color_mnist"
    ratio_means = "the share of training samples that conflict with the left colour"
    recipes: ClassVar = {"default": recipes.colored(["1%"], image_size=28, epochs=40)}

    class Options(ColoredMnist.Options):
        right_ratio: float = Field(0.05, ge=0, le=1)  # The bias ratio is that of the left colour.

        @field_validator("right_ratio", mode="before")
        @classmethod
        def _as_a_ratio(cls, given: object) -> object:
            # A resolved entry has the fraction, which may be too large to be written bare.
            return given if isinstance(given, float) and given < 1 else parse_ratio(given, "right_ratio")

    @property
    def attribute(self) -> Attribute:
        left_g, right_g = np.divmod(np.arange(100), 10)
        sides = {"left": left_g.tolist(), "right": right_g.tolist()}
        factors = {side: Factor(DIGITS, of_group, tuple(range(10))) for side, of_group in sides.items()}
        return Attribute(crossed_names(factors), tuple(range(0, 100, 11)), factors)

    def ratios_at(self, ratio: float) -> tuple[float, ...]:
        return ratio, self.options.right_ratio

    def render(self, clean: Pixels, groups: Integers, random: np.random.RandomState) -> Inputs:
        """Draw white digits on the two colours."""
        background, middle = 255 - clean, clean.shape[2] // 2
        left, right = np.divmod(groups, 10)
        # The right's colours are in reverse order, or equal halves would mark the aligned images.
        halves = (
            super().render(background[:, :, :middle], left, random)[:],
            super().render(background[:, :, middle:], 9 - right, random)[:],
        )
        return Inputs.in_memory(np.concatenate(halves, axis=2) + clean[..., None])


class ColoredDigits(_Colored):
    """The same recipe on the 1,797 handwritten 8×8 digits that scikit-learn ships. No download."""

    name = "colored_digits"
    shortcut_changed_by = OF_COLOURS
    recipes: ClassVar = {
        "default": recipes.colored(
            ["2%", "5%", "20%"], image_size=8, batch_size=64, epochs=60, guesser_epochs=15
        )
    }

    def validation_per_class(self, train: Clean) -> int:
        return 30

    def source(self, download: bool) -> Source:
        return _read_digits()


@functools.lru_cache(maxsize=1)  # A reused actor then reads MNIST once for all its trials.
def _read_mnist(paths: tuple[Path, ...], unless_changed: str) -> Source:
    train_images, train_labels, test_images, test_labels = map(mnist.read, mnist.MD5, paths)
    return Source.of(
        Clean(train_images, train_labels.astype(np.int64)), Clean(test_images, test_labels.astype(np.int64))
    )


@functools.cache
def _read_digits() -> Source:
    from sklearn.datasets import load_digits  # Slow to import.

    digits = load_digits()
    whole = Clean(np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target.astype(np.int64))
    test, train = whole.hold_out(140)
    return Source.of(whole.subset(train), whole.subset(test))

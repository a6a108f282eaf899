"""The folders that DisEnt (Lee et al., 2021) and BiasEnsemble (Lee et al., 2023) released.

A file is named `<id>_<label>_<bias>`. The labels come from that name, never from its folder.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from ncray.core.errors import InputError, MissingData
from ncray.core.text import percent
from ncray.data.dataset import OF_COLOURS, OF_CORRUPTIONS, offer
from ncray.data.datasets import recipes
from ncray.data.datasets.colored import DIGITS
from ncray.data.datasets.from_files import FileDataset
from ncray.data.files import cifar
from ncray.data.files.tree import IMAGE, Tree
from ncray.data.loading.listing import ListedSample, Listing, Request

BIAS_ENSEMBLE = "The README of github.com/kakaoenterprise/BiasEnsemble links to it."
PERCENT_FOLDER = r"(?P<percent>[0-9]+(?:\.[0-9]+)?)pct"


def percent_folder(ratio: float) -> str:
    """The name of a ratio's folder, such as `0.5pct`."""
    return percent(ratio).replace("%", "pct")


def images_under(tree: Tree, root: Path, folder: str) -> dict[str, Path]:
    """The images below the folders that match the pattern `folder`, by their paths relative to `root`."""
    matches = tree.matching(f"(?P<name>{folder}/.*{IMAGE})")
    return {match["name"]: path for path, match in matches.items() if path == root / match["name"]}


def required_images(tree: Tree, root: Path, folder: str) -> dict[str, Path]:
    """Like `images_under`, but raises `MissingData` if there are none."""
    if images := images_under(tree, root, folder):
        return images
    unescaped = folder.replace("\\", "")
    raise MissingData(f"images in {root / unescaped}")


def release_root(
    name: str, matches: Mapping[Path, re.Match[str]], ratio: float, unnamed: float | None = None
) -> Path:
    """The folder that holds this ratio. `unnamed` is the ratio to assume for a folder named `train`."""
    held = {
        (
            path.parents[match[0].count("/") - match["above"].count("/")],
            float(match["percent"]) / 100 if match["percent"] else unnamed,
        )
        for path, match in matches.items()
    }
    roots = sorted({root for root, held_ratio in held if percent(held_ratio) == percent(ratio)})
    if len(roots) > 1:
        raise InputError(f"{name} is both in {roots[0]} and in {roots[1]}. Name one with `path`.")
    if not roots:
        others = (
            f" This copy lacks it. {offer(tuple(sorted({held_ratio or 0 for _, held_ratio in held})))[:-1]}"
            if held
            else ""
        )
        raise MissingData(f"the folder {percent_folder(ratio)} with its images.{others}".removesuffix("."))
    return roots[0]


def fields(path: Path, classes: int) -> tuple[int, int]:
    """The label and the bias label, read from the file's name."""
    match = re.search(r"_([0-9]+)_(-?[0-9]+)$", path.stem)
    if not match or int(match[1]) >= classes:
        raise InputError(f"{path} should be named <id>_<label>_<bias>, with a label from 0 to {classes - 1}")
    return int(match[1]), int(match[2])


class _AlignConflict(FileDataset):
    """A release that divides each ratio's training images between the folders `align` and `conflict`."""

    ratios: ClassVar[tuple[float, ...]] = (0.005, 0.01, 0.02, 0.05)
    class_names: ClassVar[tuple[str, ...]] = ("0", "1")
    download_hint = BIAS_ENSEMBLE
    ratio_of_train_folder: ClassVar[float | None] = None

    def read(self, tree: Tree, request: Request) -> Listing:
        ratio = request.ratio
        assert ratio is not None
        training = f"(?:{PERCENT_FOLDER}|train)" if self.ratio_of_train_folder else PERCENT_FOLDER
        matches = tree.matching(f"{training}/align/.*{IMAGE}")
        root = release_root(self.name, matches, ratio, self.ratio_of_train_folder)
        folder = re.escape(percent_folder(ratio))
        if not images_under(tree, root, f"{folder}/align"):
            folder = "train"
        splits = {
            "train": images_under(tree, root, f"{folder}/align")
            | required_images(tree, root, f"{folder}/conflict"),
            "val": images_under(tree, root, f"{folder}/valid") or images_under(tree, root, "valid"),
            "test": required_images(tree, root, "test"),
        }
        classes = len(self.class_names)
        listing = Listing(self.class_names, DIGITS[:classes], aligned_group=tuple(range(classes)))
        for split, images in splits.items():
            for name, path in images.items():
                label, group = fields(path, classes)
                if not 0 <= group < classes:
                    raise InputError(
                        f"{path} has the bias label {group}, which should be from 0 to {classes - 1}"
                    )
                listing.rows.append(ListedSample(name, path, label, group, split))
        return listing


class Bffhq(_AlignConflict):
    """Biased FFHQ (Kim et al., 2021): age, with gender as the shortcut."""

    name, folder_pattern, headline = "bffhq", "bffhq", "acc_conflicting"
    recipes: ClassVar = {"default": recipes.photographs(recipes.FOUR_RATIOS, epochs=167)}
    ratio_of_train_folder = 0.005  # Some copies of DisEnt's release name the 0.5% folder `train`.


class DogsAndCats(_AlignConflict):
    """Dogs & Cats (Kim et al., 2019): species, with the shade of the fur as the shortcut."""

    name, folder_pattern, ratios = "dogs_and_cats", r"dogs[-_ ]?(and|&)?[-_ ]?cats", (0.01, 0.05)
    shortcut_changed_by = ("brightness", "contrast")  # The shortcut is whether the fur is bright or dark.
    recipes: ClassVar = {"default": recipes.photographs(["1%", "5%"], epochs=400)}


class ColoredMnistDisEnt(_AlignConflict):
    """DisEnt's own Colored MNIST, the folder `cmnist`."""

    name, folder_pattern, class_names = "colored_mnist_disent", "cmnist", DIGITS
    shortcut_changed_by = OF_COLOURS
    _mlp: ClassVar = {"name": "mlp", "widths": [100, 100, 16]}
    recipes: ClassVar = {
        "default": recipes.recipe(
            recipes.FOUR_RATIOS, model=_mlp, image_size=28, lr=1e-2, epochs=233, **recipes.SMALL_PIXELS
        )
    }


class CorruptedCifarDisEnt(_AlignConflict):
    """DisEnt's own Corrupted CIFAR-10, the folder `cifar10c`."""

    name, folder_pattern, class_names = "corrupted_cifar10_disent", "cifar10c", cifar.CLASSES
    shortcut_changed_by = OF_CORRUPTIONS
    download_hint = "The README of github.com/kakaoenterprise/Learning-Debiased-Disentangled links to it."
    recipes: ClassVar = {
        "default": recipes.photographs(
            recipes.FOUR_RATIOS, epochs=284, image_size=32, batch_size=256, lr=1e-3
        )
    }

"""A user's own images, in one folder for each class."""

from pathlib import Path
from typing import ClassVar

from ncray.core.errors import InputError
from ncray.core.text import some
from ncray.data import recipes
from ncray.data.dataset import Facts, MissingData
from ncray.data.labels import ClassOptions, merged
from ncray.data.listed import Listed, ListedOptions, Listing, Sample
from ncray.data.naming import EVERYONE, classes_of, with_names_counted
from ncray.data.sources.cells import plain
from ncray.data.sources.tree import IMAGE, Tree
from ncray.data.split_names import usual_split
from ncray.data.table import Data


class Folder(Listed):
    """Your own images, in one folder for each class."""

    name, download_hint = "folder", "`path` names the folder, or an archive of it."
    headline, private, ratios = "auroc", True, (None,)
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    class Options(ListedOptions, ClassOptions):
        path: str

    options: Options

    def expected_facts(self) -> Facts:
        return Facts(bias_labels="none", tied=False)

    def load(self, ratio: float | None, seed: int, side: int, prepare: bool = True) -> Data:
        return with_names_counted(super().load(ratio, seed, side, prepare), self.name)

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        options, listing = self.options, Listing((), [EVERYONE])
        images = self._images(tree)
        split_of = self._splits(images)
        depth = 2 if split_of else 1  # The class's folder is this far down.
        values = [plain(parts[depth - 1]) if len(parts) > depth else None for parts in images.values()]
        classes = merged(values, options.labels, (), "") if options.labels else values
        if not any(classes):
            raise MissingData("images in a folder for each class")
        listing.class_names, numbers = classes_of(
            list(filter(None, classes)), options.path, "the folder", options.positives, listing.notes, ""
        )
        given, labels = set(split_of.values()), iter(numbers)
        listing.held_out = {name: share for name, share in (("test", 0.2), ("val", 0.1)) if name not in given}
        for (file, parts), value, name in zip(images.items(), values, classes, strict=True):
            if name is None:
                reason = f"{value}, which `labels` does not list" if value else "in no class's folder"
                listing.dropped[reason].append("/".join(parts))
            else:
                split = None if split_of.get(parts[0]) == "train" else split_of.get(parts[0])
                listing.rows.append(Sample("/".join(parts), file, next(labels), 0, split))
        if listing.held_out:
            listing.notes.append(
                f"{' and '.join(listing.held_out)} are held out image by image. If a patient has several "
                "images, list them in a table with `patient`, or they will be in two splits"
            )
        return listing

    def _images(self, tree: Tree) -> dict[Path, list[str]]:
        """The parts of each image's path, below any folders that wrap them all, as an archive's does."""
        images = {file: match[0].split("/") for file, match in tree.matching(f".*{IMAGE}").items()}
        while len({parts[0] for parts in images.values()}) == 1 and min(map(len, images.values())) > 2:
            images = {file: parts[1:] for file, parts in images.items()}
        if len({tuple(parts) for parts in images.values()}) < len(images):
            raise InputError(f"the archives in {self.options.path} repeat a path. Name one with `path`.")
        return images

    def _splits(self, images: dict[Path, list[str]]) -> dict[str, str]:
        """The split that each top folder stands for. If they are classes, there are none."""
        tops = {parts[0] for parts in images.values() if len(parts) > 1}
        splits = {top: split for top in tops if (split := usual_split(plain(top)))}
        if not any(len(parts) > 2 for parts in images.values() if parts[0] in splits):
            if len(splits) > 1 and tops == splits.keys():
                raise InputError(f"{self.options.path}: {some(sorted(splits))} need a folder for each class")
            return {}  # One class may well be `train`.
        if others := sorted(tops - splits.keys()):
            raise InputError(
                f"{self.options.path} has {some(others)} beside {some(sorted(splits))}, so it is unclear "
                "which folders are classes. Move one kind away."
            )
        return splits

"""Locating the copy of a dataset that the user has downloaded, in the data root or at its `path`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, TypeVar

from ncray.core.cache import NotCached
from ncray.core.errors import MissingData
from ncray.core.options import Options
from ncray.data.dataset import BaseDataset
from ncray.data.files.tree import Tree

T = TypeVar("T")


class UserCopyOptions(Options):
    """The options of a dataset that the user downloads."""

    path_options: ClassVar[tuple[str, ...]] = ("path",)

    path: str | None = None

    def named_places(self) -> list[Path]:
        """The folders or archives in which the options say to look."""
        return [Path(self.path)] if self.path else []


def locate(dataset: BaseDataset, read: Callable[[Tree], T], unpack: bool) -> T:
    """Return what `read` makes of the dataset's files.

    People often keep both loose files and archives, so the archives are unpacked only if `read` misses data.
    """
    tree = Tree(places := places_of(dataset))
    try:
        try:
            return read(tree)
        except MissingData:
            if not tree.has_packed_archives:
                raise
        return read(tree.unpacked(dataset.locations.cache, unpack, dataset.private))
    except NotCached:
        raise MissingData(f"{dataset.name} is in archives, which a run unpacks into the cache.") from None
    except MissingData as absent:
        where = _where(places, dataset.locations.root, absent)
        raise MissingData(f"{dataset.name} is missing. {where} {dataset.download_hint}") from None


def places_of(dataset: BaseDataset) -> list[Path]:
    """Where to look: the paths in the options, or else whatever in the data root has the dataset's name."""
    if named := dataset.options.named_places():
        return named
    root = dataset.locations.root
    if root is None or not root.is_dir():
        return []
    has_dataset_name = re.compile(dataset.folder_pattern, re.IGNORECASE).match
    if has_dataset_name(root.name) or (dataset.root_marker and any(root.glob(dataset.root_marker))):
        return [root]
    return sorted(path for path in root.iterdir() if has_dataset_name(path.name))


def _where(places: list[Path], root: Path | None, absent: MissingData) -> str:
    if places:
        rule = " A relative path may be beside the sweep file, in the data root or in the current folder."
        return f"Looked in {', '.join(map(str, places))} for {absent}.{rule * (not places[0].exists())}"
    if root:
        return (
            f"Looked for {absent} in {root}, where nothing is named like the dataset. "
            "Its entry can give a `path`."
        )
    return f"Name the folder that holds {absent} with --data-root, or with `path` in its entry."

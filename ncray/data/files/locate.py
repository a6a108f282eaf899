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
    path_options: ClassVar[tuple[str, ...]] = ("path",)

    path: str | None = None

    def named_places(self) -> list[Path]:
        return [Path(self.path)] if self.path else []


def locate(dataset: BaseDataset, read: Callable[[Tree], T], unpack: bool) -> T:
    """Call `read` on the loose files, and unpack archives only if it fails. People often keep both."""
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
    """The folders and archives that the options name, or else those in the data root with its name."""
    if named := dataset.options.named_places():
        return named
    root = dataset.locations.root
    if root is None or not root.is_dir():
        return []
    is_named_for_it = re.compile(dataset.folder_pattern, re.IGNORECASE).match
    if is_named_for_it(root.name) or (dataset.root_marker and any(root.glob(dataset.root_marker))):
        return [root]
    return sorted(path for path in root.iterdir() if is_named_for_it(path.name))


def _where(places: list[Path], root: Path | None, absent: MissingData) -> str:
    if places:
        return f"Looked in {', '.join(map(str, places))} for {absent}."
    if root:
        return (
            f"Looked for {absent} in {root}, where nothing is named like the dataset. "
            "Its entry can give a `path`."
        )
    return f"Name the folder that holds {absent} with --data-root, or with `path` in its entry."

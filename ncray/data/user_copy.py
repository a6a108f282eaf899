"""The base of datasets that users download themselves. It finds their copy in the data root."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ncray.core.cache import NotCached
from ncray.core.errors import MissingData
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig
from ncray.core.options import Options as BaseOptions
from ncray.data.dataset import Dataset
from ncray.data.sources.tree import Tree

T = TypeVar("T")


def absolute(given: str | dict[str, str], locations: Locations) -> Any:
    """Make a path absolute, or each of a mapping from splits to paths."""
    if isinstance(given, dict):
        return {split: str(locations.find(path)) for split, path in given.items()}
    return str(locations.find(given))


class UserCopyOptions(BaseOptions):
    path: str | None = None


class UserCopy(Dataset):
    Options = UserCopyOptions
    folder_pattern: ClassVar[str]  # The names of the dataset's folders and archives start with this pattern.
    # If the data root contains this glob, the root itself is the dataset's folder.
    root_marker: ClassVar[str | None] = None
    download_hint: ClassVar[str]  # If the data is missing, this tells the user where to get it.
    path_options: ClassVar[tuple[str, ...]] = ("path",)
    # Whatever these options change is in the fingerprint. So one that changes nothing costs no training.
    reading_options: ClassVar[tuple[str, ...]] = (
        "skip_missing",
        "encoding",
        "na_values",
        "real_values",
        "separator",
        "columns",
        "repeats",
        "splits",
        "bits",
        "window",
        "join",
        "copies",
    )

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        found = {key: absolute(entry[key], locations) for key in cls.path_options if entry[key]}
        return super().located(entry, locations) | found

    @classmethod
    def for_key(cls, entry: ComponentConfig) -> ComponentConfig:
        left_out = (*cls.path_options, *cls.reading_options, *cls.user_paths(entry))
        return {key: value for key, value in entry.items() if key not in left_out}

    def places(self) -> list[Path]:
        if self.options.path:
            return [Path(self.options.path)]
        root = self.locations.root
        if root is None or not root.is_dir():
            return []
        is_named_for_it = re.compile(self.folder_pattern, re.IGNORECASE).match
        if is_named_for_it(root.name) or (self.root_marker and any(root.glob(self.root_marker))):
            return [root]
        return sorted(path for path in root.iterdir() if is_named_for_it(path.name))

    def look(self, read: Callable[[Tree], T], unpack: bool) -> T:
        """Call `read` on the loose files, and unpack archives only if it fails. People often keep both."""
        places = self.places()
        tree = Tree(places)
        try:
            try:
                return read(tree)
            except MissingData:
                if not tree.has_packed_archives:
                    raise
            return read(tree.unpacked(self.locations.cache, unpack, self.private))
        except NotCached:
            raise MissingData(f"{self.name} is in archives, which a run unpacks into the cache.") from None
        except MissingData as absent:
            raise MissingData(
                f"{self.name} is missing. {self._where(places, absent)} {self.download_hint}"
            ) from None

    def _where(self, places: list[Path], absent: MissingData) -> str:
        if places:
            return f"Looked in {', '.join(map(str, places))} for {absent}."
        if self.locations.root:
            return (
                f"Looked for {absent} in {self.locations.root}, where nothing is named like the "
                "dataset. Its entry can give a `path`."
            )
        return f"Name the folder that holds {absent} with --data-root, or with `path` in its entry."

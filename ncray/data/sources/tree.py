"""The files of a user's download, however its folders have been renamed, nested or zipped."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ncray.core.errors import InputError
from ncray.data.dataset import MissingData
from ncray.data.sources import archives

IMAGE = r"\.(?:jpe?g|png|bmp|tiff?|webp|gif|p[bgp]m|dcm|dicom)"


class Tree:
    def __init__(self, places: Sequence[Path], unpacked: Sequence[Path] = ()) -> None:
        self._places, self._unpacked = places, unpacked

    @cached_property
    def files(self) -> dict[Path, str]:
        """Each file's path within its place, with forward slashes."""
        return dict(pair for place in (*self._places, *self._unpacked) for pair in _walk(place))

    @cached_property
    def _archives(self) -> list[Path]:
        return [path for path in self.files if archives.is_archive(path)]

    @property
    def has_packed_archives(self) -> bool:
        return not self._unpacked and bool(self._archives)

    def unpacked(self, cache: Path, unpack: bool) -> "Tree":
        """With what its archives hold, and the archives inside those: portals zip up a dataset's zips."""
        outer = [archives.unpacked(path, cache, unpack) for path in self._archives]
        return Tree(
            self._places,
            [*outer, *(archives.unpacked(path, cache, unpack) for path in Tree(outer)._archives)],
        )

    def matching(self, pattern: str) -> dict[Path, re.Match[str]]:
        """The files whose path ends so, in any letter case. The group `above` has the folders before that."""
        search = re.compile(f"(?P<above>(?:.*/)??){pattern}", re.IGNORECASE).fullmatch
        return {path: match for path, inside in self.files.items() if (match := search(inside))}

    def first_of(self, *names: str) -> Path:
        """The file with the first of these names that any has."""
        for name in names:
            if found := list(self.matching(re.escape(name))):
                return _the_same(found, name)
        raise MissingData(" or ".join(names))

    def image(self, listed: str) -> Path | None:
        """The image that a table means, whatever the letter case, the slashes or the folders above it.

        One path must end with the whole of the other, so `a/1.png` is never taken for `b/1.png`.
        """
        stem, suffix = stem_and_suffix(listed.replace("\\", "/").removeprefix("./"))
        endings, wholes, folders = self._image_index
        candidates = [endings.get(stem, [])]
        for ending in _endings(stem):
            candidates.append(wholes.get(ending, []))
            if ending.rpartition("/")[0] in folders:  # its folder is here, so the image is not elsewhere
                break
        for paths in candidates:
            if found := [path for path in paths if suffix in ("", path.suffix.lower())]:
                return _the_same(found, f"the image {listed}")
        return None

    @cached_property
    def _image_index(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]], set[str]]:
        """Images by every ending of their paths, images by their whole paths, and folders' endings."""
        endings, wholes = defaultdict(list), defaultdict(list)
        for path, inside in self.files.items():
            stem, suffix = stem_and_suffix(inside)
            if suffix:
                wholes[stem].append(path)
                for ending in _endings(stem):
                    endings[ending].append(path)
        return endings, wholes, {ending.rpartition("/")[0] for ending in endings}


def _walk(place: Path) -> Iterator[tuple[Path, str]]:
    if place.is_file():
        yield place, place.name
    for folder, subfolders, names in os.walk(place, followlinks=True):
        here, inside = Path(folder), Path(folder).relative_to(place).as_posix()
        if here != place and here.is_symlink() and any(here.samefile(above) for above in here.parents):
            subfolders.clear()  # a link that loops
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if not name.startswith((".", "~$")):
                yield here / name, name if inside == "." else f"{inside}/{name}"


def _the_same(paths: list[Path], described: str) -> Path:
    """Some downloads hold every file twice, which is harmless as long as the two agree."""
    for other in paths[1:]:
        if not filecmp.cmp(paths[0], other, shallow=False):
            raise InputError(
                f"{described} could be {paths[0]} or {other}, which differ. Name one more exactly."
            )
    return paths[0]


def stem_and_suffix(path: str) -> tuple[str, str]:
    plain = unicodedata.normalize("NFC", path).casefold()
    suffix = re.search(f"{IMAGE}$", plain)
    return (plain[: suffix.start()], suffix[0]) if suffix else (plain, "")


def _endings(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

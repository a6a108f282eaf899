"""The files of a user's download, however its folders have been renamed, nested or zipped."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ncray.core.errors import InputError, MissingData
from ncray.data.files import archives
from ncray.data.images import dicom
from ncray.data.tables.files import COMPRESSIONS

IMAGE = r"\.(?:jpe?g|png|bmp|tiff?|webp|gif|p[bgp]m|dcm|dicom)"
# Files with these suffixes often lie beside every image. Any other file is opened, to see if it is DICOM.
_NEVER_DICOM = (".txt", ".json", ".xml", ".csv", ".npy", ".npz", ".pt", ".py", ".pyc", ".gz")


class SeveralFiles(InputError):
    """A name fits files that differ."""


class Tree:
    """The files in some folders and archives, which can be looked up by name or by the end of a path."""

    def __init__(self, places: Sequence[Path], unpacked: Mapping[Path, Path] | None = None) -> None:
        """`unpacked` gives the folder that holds each archive's contents."""
        self._places, self._unpacked = places, unpacked or {}

    @cached_property
    def files(self) -> dict[Path, str]:
        """Each file's path relative to the folder that was searched, with forward slashes."""
        return dict(pair for place in (*self._places, *self._unpacked.values()) for pair in _walk(place))

    @cached_property
    def images(self) -> dict[Path, str]:
        """The files with an image's suffix, and DICOM files under any name."""
        return {
            path: inside
            for path, inside in self.files.items()
            if has_image_suffix(inside) or _is_dicom_in_disguise(path)
        }

    @cached_property
    def _archives(self) -> list[Path]:
        return [path for path in self.files if archives.is_archive(path)]

    @property
    def has_packed_archives(self) -> bool:
        return not self._unpacked and bool(self._archives)

    def unpacked(self, cache: Path, unpack: bool, private: bool) -> "Tree":
        """A tree that also has the archives' contents.

        Archives inside archives are unpacked too, because download portals produce them.
        """
        outer = {path: archives.unpacked(path, cache, unpack, private) for path in self._archives}
        within = Tree(list(outer.values()))._archives
        inner = {path: archives.unpacked(path, cache, unpack, private) for path in within}
        return Tree(self._places, outer | inner)

    def part(self, place: Path) -> "Tree":
        """The files in this place, with the contents of its archives."""
        if list(self._places) == [place]:
            return self
        unpacked: dict[Path, Path] = {}
        for archive, folder in self._unpacked.items():
            if any(map(archive.is_relative_to, (place, *unpacked.values()))):
                unpacked[archive] = folder
        return Tree([place], unpacked)

    def matching(self, pattern: str) -> dict[Path, re.Match[str]]:
        """The files whose paths end in `pattern`, in any letter case. The group `above` has the rest."""
        search = re.compile(f"(?P<above>(?:.*/)??){pattern}", re.IGNORECASE).fullmatch
        return {path: match for path, inside in self.files.items() if (match := search(inside))}

    def first_of(self, *names: str) -> Path:
        """The file with the first of these names that exists, as it is or else compressed."""
        for name in (name + suffix for suffix in ("", *COMPRESSIONS) for name in names):
            if found := list(self.matching(re.escape(name))):
                return _the_same(found, name)
        raise MissingData(" or ".join(names))

    def image(self, listed: str) -> Path | None:
        """Find the image that a table names, ignoring letter case, slashes and leading folders.

        One path must end with the whole of the other, so `a/1.png` is never taken for `b/1.png`.
        """
        stem, suffix = listed_stem_and_suffix(listed)
        endings, wholes, folders = self._image_index
        candidates = [endings.get(stem, [])]
        for ending in endings_of(stem):
            candidates.append(wholes.get(ending, []))
            if ending.rpartition("/")[0] in folders:  # Its folder is here, so do not look elsewhere.
                break
        for paths in candidates:
            if found := [path for path in paths if _may_have(suffix, path)]:
                # A picture comes before a raw file of the same name.
                usual = [path for path in found if has_image_suffix(path.name)]
                return _the_same(usual or found, f"the image {listed}")
        return None

    def names_an_image(self, text: str) -> bool:
        """Whether some image has the file name in `text`, whatever its folder and suffix."""
        stem, _ = listed_stem_and_suffix(text)
        return stem.rpartition("/")[2] in self._image_index[0]

    def images_ending_in(self, ending: str, suffix: str) -> Iterator[Path]:
        """The images whose paths end in `ending` and fit `suffix`, both as `stem_and_suffix` spells them."""
        return (path for path in self._image_index[0].get(ending, []) if _may_have(suffix, path))

    def has_folder(self, ending: str) -> bool:
        """Whether the path of some folder with images ends in `ending`."""
        return ending in self._image_index[2]

    def named(self, pattern: str) -> list[str]:
        """The group `name` of each image whose path, without its suffix, ends in `pattern`."""
        return [match["name"] for match in self.matching(pattern + IMAGE).values()]

    @cached_property
    def _image_index(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]], set[str]]:
        """Three indexes: images by each ending of their path, images by whole path, and folder endings."""
        endings, wholes = defaultdict(list), defaultdict(list)
        for path, inside in self.images.items():
            stem, suffix = stem_and_suffix(inside)
            # A table may leave out a scanner's suffix, such as .IMA. The end of a UID is no suffix.
            for name in {stem, stem if suffix else re.sub(r"\.[a-z][a-z0-9]*$", "", stem)}:
                wholes[name].append(path)
                for ending in endings_of(name):
                    endings[ending].append(path)
        return endings, wholes, {ending.rpartition("/")[0] for ending in endings}


def _walk(place: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file's path and its path inside `place`. Skip hidden files and Office's lock files."""
    if place.is_file():
        yield place, place.name
    for folder, subfolders, names in os.walk(place, followlinks=True):
        here, inside = Path(folder), Path(folder).relative_to(place).as_posix()
        if here != place and here.is_symlink() and any(here.samefile(above) for above in here.parents):
            subfolders.clear()  # This link points to a folder above it.
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if not name.startswith((".", "~$")):
                yield here / name, name if inside == "." else f"{inside}/{name}"


def _is_dicom_in_disguise(path: Path) -> bool:
    is_candidate = path.suffix.lower() not in _NEVER_DICOM and os.access(path, os.R_OK)
    return is_candidate and dicom.is_dicom_file(path)


def _may_have(suffix: str, image: Path) -> bool:
    """Whether a table may give this suffix to the image. A table may call any DICOM file .dcm."""
    actual = stem_and_suffix(image.name)[1]
    return suffix in ("", actual) or (suffix in dicom.SUFFIXES and not actual)


def _the_same(paths: list[Path], described: str) -> Path:
    """Return one of the paths if the files are identical, as they are in downloads that hold two copies."""
    for other in paths[1:]:
        if not filecmp.cmp(paths[0], other, shallow=False):
            raise SeveralFiles(
                f"{described} could be {paths[0]} or {other}, which differ. Give a more exact path."
            )
    return paths[0]


def stem_and_suffix(path: str) -> tuple[str, str]:
    """Normalise a path's case and Unicode, and split off its image suffix, which may be empty."""
    plain = unicodedata.normalize("NFC", path).casefold()
    suffix = re.search(f"{IMAGE}$", plain)
    return (plain[: suffix.start()], suffix[0]) if suffix else (plain, "")


def listed_stem_and_suffix(listed: str) -> tuple[str, str]:
    """Split a path from a table or list, which may have backslashes or begin with `./`."""
    return stem_and_suffix(listed.replace("\\", "/").removeprefix("./"))


def has_image_suffix(path: str) -> bool:
    return bool(stem_and_suffix(path)[1])


def endings_of(path: str) -> list[str]:
    """For `a/b/c`, return `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class _Match(NamedTuple):
    """The longest ending of a listed path that some image's path shares."""

    leading: tuple[str, ...]  # The folders of the listed path that come before the ending.
    ending: tuple[str, ...]
    files: list[Path]  # Two are enough to show that the ending is ambiguous.


def with_foreign(listed: Sequence[str], found: Sequence[Path | None], tree: Tree) -> list[Path | None]:
    """Fill the gaps in `found` with images whose paths end like the listed ones, below other folders.

    `found` has the file of each listed path that was found in the usual ways. A doubtful match stays a gap.
    """
    if all(found):
        return list(found)
    matches = [_longest(path, tree) for path in listed]
    leadings = {match.leading for match in matches if match.files}
    claims = defaultdict(list)  # The lengths of the endings that point to each file alone.
    for match in matches:
        if len(match.files) == 1:
            claims[match.files[0]].append(len(match.ending))
    folders = {folder for match in matches for folder in (*match.leading, *match.ending[:-1])}
    taken = set(found)
    # A name alone is enough only if one side is flat. Otherwise the folders may be two sets of patients.
    by_name = [match for match in matches if len(match.ending) == 1 == len(match.files)]
    is_flat = 1 in (
        len({match.leading for match in by_name}),
        len({match.files[0].parent for match in by_name}),
    )

    def file_of(match: _Match) -> Path | None:
        if len(match.files) != 1 or (len(match.ending) == 1 and not is_flat):
            return None
        (file,), leading = match.files, match.leading
        is_contested = file in taken or sum(length >= len(match.ending) for length in claims[file]) > 1
        # If other rows find their folders at this depth, this row's own folder is simply missing.
        is_absolute = bool(leading) and (leading[0] == "" or leading[0].endswith(":"))
        is_missing = any(leading[:depth] in leadings for depth in range(int(is_absolute), len(leading)))
        above = stem_and_suffix(tree.files[file])[0].split("/")[: -len(match.ending)]
        is_anothers = bool(above) and above[-1] in folders and above[-1] not in leading
        has_own_folder = bool(leading) and tree.has_folder("/".join([leading[-1], *match.ending[:-1]]))
        return None if is_contested or is_missing or is_anothers or has_own_folder else file

    return [file or file_of(match) for file, match in zip(found, matches, strict=True)]


def _longest(path: str, tree: Tree) -> _Match:
    stem, suffix = listed_stem_and_suffix(path)
    parts = tuple(stem.split("/"))
    for start in range(len(parts)):
        if files := list(islice(tree.images_ending_in("/".join(parts[start:]), suffix), 2)):
            return _Match(parts[:start], parts[start:], files)
    return _Match(parts[:-1], parts[-1:], [])

"""Finding images by paths from another machine, where the leading folders differ on both sides.

The longest ending that a path shares with a file decides. The guards keep a missing image from being replaced
by another patient's image of the same name.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ncray.data.sources.tree import Tree, listed_stem_and_suffix, stem_and_suffix


class _Match(NamedTuple):
    leading: tuple[str, ...]  # These folders of the listed path are not in the file's.
    ending: tuple[str, ...]
    files: list[Path]  # Two are enough to show that the ending is ambiguous.


def with_foreign(listed: Sequence[str], found: Sequence[Path | None], tree: Tree) -> list[Path | None]:
    """Fill the gaps in `found`, which has the file of each listed path that was found in the usual ways."""
    if all(found):
        return list(found)
    matches = [_longest(path, tree) for path in listed]
    leadings = {match.leading for match in matches if match.files}
    claims = defaultdict(list)  # This has the lengths of the endings that point to each file alone.
    for match in matches:
        if len(match.files) == 1:
            claims[match.files[0]].append(len(match.ending))
    folders = {folder for match in matches for folder in (*match.leading, *match.ending[:-1])}
    taken = set(found)
    # A name alone is enough only if one side is flat. Otherwise the folders may be two sets of patients.
    by_name = [match for match in matches if len(match.ending) == 1 == len(match.files)]
    is_flat = 1 in (len({each.leading for each in by_name}), len({each.files[0].parent for each in by_name}))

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

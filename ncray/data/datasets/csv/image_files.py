"""Finding the image files that a table's rows name."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ncray.core.text import plural
from ncray.data.files.tree import Tree, stem_and_suffix, with_foreign


def files_of(
    listed: Sequence[str],
    base: Path,
    tree: Tree,
    may_be_packed: Callable[[Sequence[Path | None]], bool],
    notes: list[str],
) -> list[Path | None]:
    """Find each listed path's file. Given those found so far, `may_be_packed` says if archives get opened."""
    paths = [text.replace("\\", "/") for text in dict.fromkeys(listed)]
    # Trying the path as written first avoids walking a folder that may be huge.
    matched = [
        Path(os.path.normpath(base / path)) if os.path.isfile(base / path) else tree.image(path)
        for path in paths
    ]
    # An archive that is about to be opened may hold the images under their right paths.
    is_waiting = not all(matched) and may_be_packed(matched) and tree.has_packed_archives
    files = matched if is_waiting else with_foreign(paths, matched, tree)
    if foreign := matched.count(None) - files.count(None):
        notes.append(
            f"{plural(foreign, 'image')} had to be found by the ending of the path, below a folder of "
            "another name. If those are other pictures, such as masks, name the folder with `images`"
        )
    file_of = dict(zip(dict.fromkeys(listed), files, strict=True))
    return [file_of[text] for text in listed]


def sample_names(listed: Sequence[str]) -> list[str]:
    """Sample names that survive moving or respelling the paths, because the split is drawn from the names."""
    parts = [stem_and_suffix(path.replace("\\", "/")) for path in listed]
    folders = zip(*(stem.split("/")[:-1] for stem, _ in parts), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, folders)))
    with_suffix = len({stem for stem, _ in parts}) < len(set(listed))
    return [stem.split("/", shared)[-1] + (suffix if with_suffix else "") for stem, suffix in parts]

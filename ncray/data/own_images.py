"""Finding the image files that the rows of a user's own table name."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ncray.core.text import plural
from ncray.data.sources.foreign_paths import with_foreign
from ncray.data.sources.tree import Tree, stem_and_suffix


def files_of(
    listed: Sequence[str],
    base: Path,
    tree: Tree,
    may_be_packed: Callable[[Sequence[Path | None]], bool],
    notes: list[str],
) -> list[Path | None]:
    """The file of each path. `may_be_packed` says, from those found, whether archives will be opened."""
    paths = [text.replace("\\", "/") for text in dict.fromkeys(listed)]
    # Trying the path as written first avoids walking a folder that may be huge.
    found = [
        Path(os.path.normpath(base / path)) if os.path.isfile(base / path) else tree.image(path)
        for path in paths
    ]
    # An archive that is about to be opened may hold the images under their right paths.
    is_waiting = not all(found) and may_be_packed(found) and tree.has_packed_archives
    files = found if is_waiting else with_foreign(paths, found, tree)
    if foreign := found.count(None) - files.count(None):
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

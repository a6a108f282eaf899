"""A run lists a dataset's files once for each cache. Its trials read the result, and touch no source file.

The next run lists them again, and so notices any change.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ncray.core import cache
from ncray.core.files import read_bytes
from ncray.data.images import Images
from ncray.data.table import Attribute, Data, Identities, Split


def listed_once(
    run: str, asked: object, cache_folder: Path, side: int, list_files: Callable[[], Data]
) -> Data:
    """Return what `list_files` gave in this run. `asked` is all that decides that, besides the files."""
    data: Data | None = None

    def read(path: Path) -> bool:
        nonlocal data
        data = _read(path, run, cache_folder, side)
        return data is not None

    def fill(path: Path) -> None:
        nonlocal data
        data = list_files()
        path.write_text(json.dumps(_as_json(data, run), default=np.ndarray.tolist))

    # The run is not in the key, so that each run's listing replaces the last one's.
    cache.entry(cache_folder, "listings", f"{cache.signature([], asked, side)}.json", fill, check=read)
    return data or list_files()  # The cache may be read-only.


def _as_json(data: Data, run: str) -> dict[str, Any]:
    splits = {
        name: {"labels": split.labels, "groups": split.groups, "rows": split.images().rows}
        | vars(split.who())
        for name, split in data.splits.items()
    }
    facts = {field.name: getattr(data, field.name) for field in fields(data) if field.name != "splits"}
    entry = (data.splits["train"].images().file or Path()).parent.name
    return {"run": run, "decoded": entry, "splits": splits, "facts": facts}


def _read(path: Path, run: str, cache_folder: Path, side: int) -> Data | None:
    try:
        saved = json.loads(read_bytes(path))
    except (OSError, ValueError):
        return None
    if saved["run"] != run:
        return None
    try:
        entry = cache.entry(cache_folder, "decoded", saved["decoded"], fill=None, private=False)
    except cache.NotCached:
        return None
    images, facts = Images.mapped(entry / "pixels", side), saved["facts"]
    names = ("aligned_group", "notes", "caveats")
    tuples = {name: tuple(facts[name]) for name in names if facts[name] is not None}
    return Data({name: _split(own, images) for name, own in saved["splits"].items()}, **facts | tuples)


def _split(saved: dict[str, Any], images: Images) -> Split:
    labels, groups, rows = (np.array(saved[name]) for name in ("labels", "groups", "rows"))
    who = Identities(
        ids=np.array(saved["ids"], object),
        patients=saved["patients"] and np.array(saved["patients"], object),
        digests=np.array(saved["digests"], object),
        audited={name: Attribute(names, np.array(own)) for name, (names, own) in saved["audited"].items()},
    )
    return Split(labels, groups, lambda: images.subset(rows), identities=who)

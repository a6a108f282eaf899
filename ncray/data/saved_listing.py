"""A run lists a dataset's files once for each cache. Its trials read the result, and touch no source file.

The next run lists them again, and so notices any change.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ncray.core.files import read_bytes, write_bytes
from ncray.data.images import Images
from ncray.data.sources import cache, cache_use
from ncray.data.table import Attribute, Data, Identities, Split


def listed_once(
    run: str, asked: object, cache_folder: Path, side: int, list_files: Callable[[], Data]
) -> Data:
    """`asked` is all that decides what `list_files` gives, besides the files."""
    path = cache_folder / "listings" / f"{cache.signature([], asked, side)}.json"
    with cache_use.using(path), ExitStack() as stack:
        if data := _read(path, run, cache_folder, side):
            return data
        with suppress(OSError):  # The cache may be read-only.
            stack.enter_context(cache.locked(path))
        if data := _read(path, run, cache_folder, side):  # Another trial has just listed them.
            return data
        data = list_files()
        with suppress(OSError):
            content = json.dumps(_as_json(data, run), default=np.ndarray.tolist)
            write_bytes(path, content.encode(), private=True)
        return data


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
    cache_use.keep(entry := cache_folder / "decoded" / saved["decoded"])
    if not cache.is_whole(entry):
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

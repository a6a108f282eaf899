"""A run lists a dataset's files once for each cache. Its trials read the result, and touch no source file.

The next run lists them again, and so notices any change.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core import cache
from ncray.core.files import read_bytes
from ncray.data.inputs import Inputs
from ncray.data.splits import Attribute, Data, Identities, Split
from ncray.scoring.factors import from_json


def listed_once(
    run: str, asked: object, cache_folder: Path, settings: InputSettings, list_files: Callable[[], Data]
) -> Data:
    """Call `list_files` once in this run, and cache its data. Only `asked` and the files decide that data."""
    data: Data | None = None

    def read(path: Path) -> bool:
        nonlocal data
        data = _read(path, run, cache_folder, settings)
        return data is not None

    def fill(path: Path) -> None:
        nonlocal data
        data = list_files()
        path.write_text(json.dumps(_as_json(data, run), default=np.ndarray.tolist))

    # The run is not in the key, so that each run's listing replaces the last one's.
    cache.entry(
        cache_folder, "listings", f"{cache.signature([], asked, settings.stored_size)}.json", fill, check=read
    )
    return data or list_files()  # The cache may be read-only.


def _as_json(data: Data, run: str) -> dict[str, Any]:
    splits = {
        name: {"labels": split.labels, "attributes": split.attributes, "rows": split.inputs().rows}
        | vars(split.who())
        for name, split in data.splits.items()
    }
    facts = {field.name: getattr(data, field.name) for field in fields(data) if field.name != "splits"}
    stored = data.splits["train"].inputs()
    inputs = {"file": (stored.file or Path()).parts[-3:], "shape": stored.shape, "dtype": stored.dtype.str}
    return {"run": run, "inputs": inputs, "splits": splits, "facts": facts}


def _read(path: Path, run: str, cache_folder: Path, settings: InputSettings) -> Data | None:
    """The saved data, or `None` if it is unreadable, is another run's, or has lost its stored inputs."""
    try:
        saved = json.loads(read_bytes(path))
    except (OSError, ValueError):
        return None
    if saved["run"] != run:
        return None
    (kind, key, name), shape, dtype = saved["inputs"].values()
    try:
        entry = cache.entry(cache_folder, kind, key, fill=None, private=False)
    except cache.NotCached:
        return None
    inputs, facts = Inputs.mapped(entry / name, shape, dtype), saved["facts"]
    facts |= {name: tuple(facts[name]) for name in ("notes", "caveats")}
    facts["attributes"] = {
        name: Attribute(names, aligned and tuple(aligned), from_json(factors))
        for name, (names, aligned, factors) in facts["attributes"].items()
    }
    # Several sizes may be cropped from one stored size.
    facts["spec"] = settings.image_spec if settings.input_kind == "image" else InputSpec(*facts["spec"])
    return Data({name: _split(split, inputs) for name, split in saved["splits"].items()}, **facts)


def _split(saved: dict[str, Any], inputs: Inputs) -> Split:
    labels, rows = np.array(saved["labels"]), np.array(saved["rows"])
    attributes = {name: np.array(groups) for name, groups in saved["attributes"].items()}
    who = Identities(
        ids=np.array(saved["ids"], object),
        patients=saved["patients"] and np.array(saved["patients"], object),
        digests=saved["digests"] and np.array(saved["digests"], object),
    )
    return Split(labels, attributes, lambda: inputs.subset(rows), identities=who)

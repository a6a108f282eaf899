"""One dataset at one ratio and seed, chosen as a sweep would choose it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.table import Data
from ncray.sweep import points, sweep_file
from ncray.training.settings import Settings


def load_one(name: str, assignments: Sequence[str], data_root: Path | None) -> tuple[str, float | None, Data]:
    """Assignments may set the dataset's options, `seed`, `image_size` and `bias_ratio`."""
    entry, locations = _entry(name, assignments), Locations.choose(data_root)
    train = {"image_size": entry.pop("image_size")} if "image_size" in entry else {}
    settings, subgrid, *_ = _point(entry, locations, {"seeds": entry.pop("seed", 0), "train": train})
    dataset, ratio = DATASETS.build(settings.dataset, locations), settings.bias_ratio
    return dataset.name, ratio, dataset.load(ratio, subgrid.seeds[0], settings.train.stored_size)


def choose_one(name: str, assignments: Sequence[str], locations: Locations) -> Settings:
    """Assignments may set the dataset's options and `bias_ratio`."""
    return _point(_entry(name, assignments), locations, {}).settings


def _entry(name: str, assignments: Sequence[str]) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name}
    for text in assignments:
        entry = _united(entry, sweep_file.assignment(text))
    if "bias_ratio" in entry:
        entry["bias_ratios"] = entry.pop("bias_ratio")
    return entry


def _united(first: Any, second: Any) -> Any:
    """`labels.benign=nv` and `labels.malignant=mel` build one option together."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _united(first.get(key), value) for key, value in second.items()}


def _point(entry: dict[str, Any], locations: Locations, rest: dict[str, Any]) -> points.GridPoint:
    sweep = sweep_file.read({"datasets": entry, "methods": "vanilla"} | rest)
    locations.check_root()
    found = points.resolve(sweep, locations)
    has_own_ratios = "bias_ratios" not in entry  # The first of the recipe's ratios is then taken.
    asked = {
        str((each.dataset, each.train.image_size, has_own_ratios or each.bias_ratio)) for each, *_ in found
    }
    if len(asked) > 1 or len(found[0].subgrid.seeds) > 1:
        raise InputError(found[0].note or "a list makes several datasets of this one. Give --set one value.")
    return found[0]

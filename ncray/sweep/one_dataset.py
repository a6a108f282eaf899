"""One dataset at one ratio and seed, chosen as a sweep would choose it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.table import Data
from ncray.sweep import points, sweep_file


def load_one(name: str, assignments: Sequence[str], data_root: Path | None) -> tuple[str, float | None, Data]:
    """Assignments may set the dataset's options, `seed`, `image_size` and `bias_ratio`."""
    entry: dict[str, Any] = {"name": name}
    for text in assignments:
        entry = sweep_file.merge(entry, sweep_file.assignment(text))
    if "bias_ratio" in entry:
        entry["bias_ratios"] = entry.pop("bias_ratio")
    train = {"image_size": entry.pop("image_size")} if "image_size" in entry else {}
    sweep = sweep_file.read(
        {"seeds": entry.pop("seed", 0), "datasets": entry, "methods": "vanilla", "train": train}
    )
    locations = Locations.choose(data_root)
    locations.check_root()
    settings, subgrid, _ = (found := points.resolve(sweep, locations))[0]
    has_own_ratios = "bias_ratios" not in entry  # The first of the recipe's ratios is then taken.
    asked = {str((each.settings.dataset, has_own_ratios or each.settings.bias_ratio)) for each in found}
    if len(asked) > 1 or len(subgrid.seeds) > 1 or isinstance(train.get("image_size"), list):
        raise InputError("a list makes several datasets of this one. Give --set one value.")
    dataset = DATASETS.build(settings.dataset, locations)
    return (
        dataset.name,
        settings.bias_ratio,
        dataset.load(settings.bias_ratio, subgrid.seeds[0], settings.train.stored_size),
    )

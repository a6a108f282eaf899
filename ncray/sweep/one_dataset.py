"""One dataset at one ratio and seed, chosen as a sweep would choose it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ncray.config.trial import Settings
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.dataset import BaseDataset
from ncray.data.splits import Data
from ncray.sweep import points, sweep_file
from ncray.training.plugins.loader import load_plugins


class Chosen(NamedTuple):
    dataset: BaseDataset
    settings: Settings
    seed: int


def load_one(name: str, assignments: Sequence[str], data_root: Path | None) -> tuple[str, float | None, Data]:
    """Load one dataset, and return its name, bias ratio and data.

    Assignments may set the dataset's options, `plugins`, `seed`, `image_size` and `bias_ratio`.
    """
    entry = _entry(name, assignments)
    train = {"image_size": entry.pop("image_size")} if "image_size" in entry else {}
    rest = {"seeds": entry.pop("seed", 0), "train": train}
    with _chosen(entry, Locations.choose(data_root), rest) as (dataset, settings, seed):
        return (
            dataset.name,
            settings.bias_ratio,
            dataset.for_trial(settings.bias_ratio, seed, settings.train),
        )


def choose_one(name: str, assignments: Sequence[str], locations: Locations) -> Chosen:
    """Build one dataset without loading it. Assignments may set its options, `plugins` and `bias_ratio`."""
    with _chosen(_entry(name, assignments), locations, {}) as chosen:
        if chosen.dataset.sample_limit:
            raise InputError("an outside set is scored on all its rows, so it takes no `limit`")
        return chosen


@contextmanager
def _chosen(entry: dict[str, Any], locations: Locations, rest: dict[str, Any]) -> Iterator[Chosen]:
    plugins = entry.pop("plugins", None)
    sweep = sweep_file.read({"datasets": entry, "methods": "vanilla", "plugins": plugins} | rest)
    locations.check_root()
    with load_plugins(sweep.plugins):
        settings, subgrid, *_ = _only(points.resolve(sweep, locations), entry)
        yield Chosen(DATASETS.build(settings.dataset, locations), settings, subgrid.seeds[0])


def _entry(name: str, assignments: Sequence[str]) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name}
    for text in assignments:
        entry = _united(entry, sweep_file.assignment(text))
    if "bias_ratio" in entry:
        entry["bias_ratios"] = entry.pop("bias_ratio")
    return entry


def _united(first: Any, second: Any) -> Any:
    """Merge two assignments, so that `labels.benign=nv` and `labels.malignant=mel` build one option."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _united(first.get(key), value) for key, value in second.items()}


def _only(grid_points: list[points.GridPoint], entry: dict[str, Any]) -> points.GridPoint:
    """Return the first grid point. Raise if a list has asked for several datasets, sizes, ratios or seeds."""
    uses_recipe_ratios = "bias_ratios" not in entry  # The first of the recipe's ratios is then taken.
    asked = {
        str((settings.dataset, settings.train.image_size, uses_recipe_ratios or settings.bias_ratio))
        for settings, *_ in grid_points
    }
    if len(asked) > 1 or len(grid_points[0].subgrid.seeds) > 1:
        raise InputError(
            grid_points[0].note or "a list makes several datasets of this one. Give --set one value."
        )
    return grid_points[0]

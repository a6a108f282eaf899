"""The grid's points as checked settings. This needs neither the data nor Ray."""

from typing import Any, NamedTuple

from ncray._errors import InputError
from ncray._options import Entry, Registry, model_options
from ncray.data import DATASETS
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.store.history import EARLY_STOP
from ncray.store.locations import Locations
from ncray.sweep import axes, keys
from ncray.sweep.grid import Subgrid, subgrids
from ncray.sweep.sweep_file import Sweep
from ncray.training.schedules import SCHEDULES
from ncray.training.settings import Settings


class Point(NamedTuple):
    settings: Settings
    subgrid: Subgrid


def resolve(sweep: Sweep, locations: Locations) -> list[Point]:
    points = [
        Point(_settings(raw, locations), grid) for grid in subgrids(sweep) for raw in axes.expand(grid.tree)
    ]
    for point in points:
        _check(point.settings, locations)
    for name in ("momentum", "betas"):
        stating = [point for point in points if _states(point.subgrid.stated.get("train"), name)]
        if stating and all(point.settings.train.unused == name for point in stating):
            raise InputError(f"train.{name} would be ignored: it belongs to the other train.optimizer")
    return points


def _settings(raw: dict[str, Any], locations: Locations) -> Settings:
    def part(registry: Registry[Any], entry: Entry) -> Entry:
        return registry[entry["name"]].located(registry.resolve(entry), locations)

    settings = Settings.parse(raw, "")
    train, method = settings.train, METHODS.resolve(settings.method)
    method |= {option: part(MODELS, entry) for option, entry in model_options(method).items()}
    schedule = train.schedule and SCHEDULES.resolve(train.schedule)
    train = train.model_copy(update={"model": part(MODELS, train.model), "schedule": schedule})
    return settings.model_copy(
        update={"dataset": part(DATASETS, settings.dataset), "method": method, "train": train}
    )


def _states(section: Any, key: str) -> bool:
    return any(
        isinstance(each, dict) and key in each
        for each in (section if isinstance(section, list) else [section])
    )


def _check(settings: Settings, locations: Locations) -> None:
    """Refuse settings that are each valid, but impossible together."""
    resources, train = settings.resources, settings.train
    DATASETS.build(settings.dataset, locations).check(settings.bias_ratio)
    least = resources.workers * (2 if keys.has_batch_norm(settings) else 1)
    if train.batch_size < least:
        raise InputError(
            f"train.batch_size is {train.batch_size} over all workers, and {train.model['name']} "
            f"on {resources.workers} needs at least {least}"
        )
    if resources.workers > 1 and resources.gpus_per_worker not in ("auto", 0, 1):
        raise InputError("resources.gpus_per_worker: a fraction needs workers: 1, as NCCL cannot share a GPU")
    if resources.cpus_per_worker > 1 and not resources.cpus_per_worker.is_integer():
        raise InputError("resources.cpus_per_worker: above 1, it must be a whole number")
    if settings.select == EARLY_STOP and settings.early_stopping is None:
        raise InputError("select: early_stop needs an early_stopping section")
    if settings.keep == "stages" and settings.early_stopping is None:
        raise InputError("keep: stages needs an early_stopping section")

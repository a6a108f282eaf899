"""Turning the grid's points into checked cells. This needs neither the data nor Ray."""

from typing import Any

from ncray._errors import InputError
from ncray._options import names_a_model
from ncray.data import DATASETS
from ncray.data.dataset import Dataset
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.store.history import EARLY_STOP, LAST, NEED_CONFLICTING
from ncray.store.locations import Locations
from ncray.store.plan import Cell, percent
from ncray.sweep import axes, keys
from ncray.sweep.grid import Subgrid, subgrids
from ncray.sweep.sweep_file import Sweep
from ncray.training.schedules import SCHEDULES
from ncray.training.settings import Settings


def resolve(sweep: Sweep, locations: Locations) -> tuple[list[Cell], list[str]]:
    """The union of the blocks, and what the user should know about it. Keys are left empty."""
    cells: dict[str, Cell] = {}
    notes: list[str] = []
    unused: dict[str, bool] = {}
    for subgrid in subgrids(sweep):
        for point in axes.expand(subgrid.tree):
            settings = _settings(point)
            dataset = DATASETS.build(settings.dataset, locations)
            _check(settings, dataset)
            settings = _with_usable_selection(settings, dataset, notes)
            _note_achieved_ratio(settings, dataset, notes)
            for name in {"momentum", "betas"} & _stated_train_keys(subgrid):
                unused[name] = unused.get(name, True) and name == settings.train.unused
            cell = _cell(settings, dataset, subgrid)
            if cell.skipped:
                notes.append(f"{cell.method} is skipped on {cell.dataset}: {cell.skipped}.")
            _join(cells.setdefault(keys.digest(cell.identity), cell), cell, notes)
    for name in (name for name, is_unused in unused.items() if is_unused):
        raise InputError(f"train.{name} would be ignored: it belongs to the other train.optimizer")
    return list(cells.values()), list(dict.fromkeys(notes))


def _settings(point: dict[str, Any]) -> Settings:
    settings = Settings.parse(point, "")
    train = settings.train
    parts = {
        "model": MODELS.resolve(train.model),
        "schedule": train.schedule and SCHEDULES.resolve(train.schedule),
    }
    method = METHODS.resolve(settings.method)
    method |= {key: MODELS.resolve(entry) for key, entry in method.items() if names_a_model(key) and entry}
    return settings.model_copy(
        update={
            "dataset": DATASETS.resolve(settings.dataset),
            "method": method,
            "train": train.model_copy(update=parts),
        }
    )


def _stated_train_keys(subgrid: Subgrid) -> set[str]:
    train = subgrid.stated.get("train")
    return set(train) if isinstance(train, dict) else set()


def _check(settings: Settings, dataset: Dataset) -> None:
    """Refuse settings that are each valid, but impossible together."""
    resources, train, stopping = settings.resources, settings.train, settings.early_stopping
    batch_norm = any(
        model.batch_norm for model in keys.models({"method": settings.method, "train": dict(train)})
    )
    least = resources.workers * (2 if batch_norm else 1)
    if train.batch_size < least:
        raise InputError(
            f"train.batch_size is {train.batch_size} over all workers, and {train.model['name']} "
            f"on {resources.workers} needs at least {least}"
        )
    if resources.workers > 1 and resources.gpus_per_worker not in ("auto", 0, 1):
        raise InputError("resources.gpus_per_worker: a fraction needs workers: 1, as NCCL cannot share a GPU")
    if resources.cpus_per_worker > 1 and not resources.cpus_per_worker.is_integer():
        raise InputError("resources.cpus_per_worker: above 1, it must be a whole number")
    if settings.select == EARLY_STOP and stopping is None:
        raise InputError("select: early_stop needs an early_stopping section")
    if stopping and (lack := _lack(stopping.monitor, dataset, settings.bias_ratio)):
        raise InputError(f"early_stopping cannot monitor {stopping.monitor}: {lack}")


def _lack(metric: str, dataset: Dataset, ratio: float) -> str | None:
    """Why validation cannot give this metric."""
    validation = dataset.validation(ratio)
    if validation == "none" and metric.startswith("val/"):
        return f"{dataset.name} has no validation split here"
    if validation == "aligned only" and metric in NEED_CONFLICTING:
        return f"{dataset.name} at {percent(ratio)} has no conflicting validation sample"
    return None


def _with_usable_selection(settings: Settings, dataset: Dataset, notes: list[str]) -> Settings:
    lack = _lack(settings.select, dataset, settings.bias_ratio)
    if lack is None:
        return settings
    notes.append(f"{lack}, so the last epoch is selected.")
    return settings.model_copy(update={"select": LAST})


def _note_achieved_ratio(settings: Settings, dataset: Dataset, notes: list[str]) -> None:
    asked = settings.bias_ratio
    achieved = dataset.achieved_ratio(asked)
    if abs(achieved - asked) > 0.05 * asked:
        notes.append(
            f"{dataset.name} is too small for {percent(asked)}: whole samples make it {achieved:.2%}."
        )


def _cell(settings: Settings, dataset: Dataset, subgrid: Subgrid) -> Cell:
    method = METHODS[settings.method["name"]]
    phases = method.phases(METHODS.options(settings.method), settings.train.epochs)
    identity = keys.identity(settings)
    return Cell(
        settings=settings.model_dump(mode="json"),
        identity=identity,
        trials=dict.fromkeys(subgrid.seeds, ""),
        tables=[subgrid.table],
        epochs=sum(phase.epochs for phase in phases),
        headline=dataset.headline,
        validation=dataset.validation(settings.bias_ratio),
        ratio_means=dataset.ratio_means,
        bias_labels=list(method.bias_labels),
        plugins=keys.plugins(identity),
        skipped=method.obstacle(dataset, settings.bias_ratio),
    )


def _join(first: Cell, again: Cell, notes: list[str]) -> None:
    """One cell may come up more than once. It is trained once, on all the seeds asked for."""
    name = f"{first.method} on {first.dataset} at {percent(first.bias_ratio)}"
    if first.select != again.select:
        raise InputError(
            f"two blocks hold {name}, and select {first.select} and {again.select}. Keep one rule."
        )
    for section in ("resources", "metrics", "keep"):
        if first.settings[section] != again.settings[section]:
            notes.append(f"Trials that differ in {section} alone are one trial, run as first listed.")
    first.trials = first.trials | again.trials
    first.tables = list(dict.fromkeys(first.tables + again.tables))

"""From points to cells: what the data allows, the union of the blocks, and each trial's key."""

from collections.abc import Sequence

from ncray._errors import InputError
from ncray.data.dataset import ALIGNED_ONLY, NO_VALIDATION, UNLABELLED, Facts
from ncray.methods import METHODS
from ncray.store.history import LAST, NEED_BIAS_LABELS, NEED_CONFLICTING, NEED_TIE
from ncray.store.plan import Cell, percent
from ncray.sweep import keys
from ncray.sweep.points import Point
from ncray.sweep.survey import Survey
from ncray.training.settings import Settings


def make_cells(points: Sequence[Point], survey: Survey) -> list[Cell]:
    """Trials whose data is missing get an empty key."""
    cells: dict[str, Cell] = {}
    for point in points:
        cell = _cell(point, survey)
        _join(cells.setdefault(keys.digest(cell.identity), cell), cell, survey.notes)
    every_key = [key for cell in cells.values() for key in cell.trials.values() if key]
    if len(set(every_key)) < len(every_key):
        raise InputError(
            "two entries differ in a path or skip_missing alone, and hold the same data or weights. Keep one."
        )
    return list(cells.values())


def _cell(point: Point, survey: Survey) -> Cell:
    dataset, facts, data = survey.data(point.settings)
    fingerprint = data.fingerprint if data else None
    settings = _with_usable_rules(point, facts, survey.notes)
    method, options = METHODS[settings.method["name"]], METHODS.options(settings.method)
    identity = keys.identity(settings)
    weights = "".join(map(survey.weights, keys.models(identity)))
    seeds = point.subgrid.seeds
    cell = Cell(
        settings=settings.model_dump(mode="json"),
        identity=identity,
        trials=keys.trial_keys(identity, seeds, fingerprint + weights)
        if fingerprint
        else dict.fromkeys(seeds, ""),
        fingerprint=fingerprint,
        tables=[point.subgrid.table],
        epochs=sum(phase.epochs for phase in method.phases(options, settings.train.epochs)),
        headline=dataset.headline,
        validation=facts.validation,
        ratio_means=None if settings.bias_ratio is None else dataset.ratio_means,
        bias_labels=list(method.bias_labels),
        stand_in=bool(method.bias_labels) and facts.bias_labels == "stand-in",
        plugins=keys.plugins(identity),
        skipped=method.obstacle(options, facts),
        class_names=list(data.class_names) if data else [],
        group_names=list(data.group_names) if data else [],
        relabelled_group=dataset.relabelled_group(),
        private=dataset.private,
    )
    usual_model = dataset.recipes["default"]["train"].get("model")
    if (
        isinstance(usual_model, dict)
        and usual_model.get("pretrained")
        and not settings.train.model.get("pretrained")
    ):
        survey.notes.append(
            f"{cell.dataset}'s recipe is for pretrained weights, and this {cell.model} has none."
        )
    if cell.skipped:
        survey.notes.append(f"{cell.method} is skipped on {cell.dataset}: {cell.skipped}.")
    elif cell.stand_in:
        survey.notes.append(f"{cell.method} trains on stand-in bias labels on {cell.dataset}.")
    if data and not cell.skipped:
        where = f"{cell.method} on {cell.dataset} at {percent(cell.bias_ratio)}"
        try:
            if note := method.plan_note(options, data):
                survey.notes.append(f"{where}: {note}.")
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return cell


def _with_usable_rules(point: Point, facts: Facts, notes: list[str]) -> Settings:
    settings, stated = point.settings, point.subgrid.stated
    name, ratio, stopping = settings.dataset["name"], settings.bias_ratio, settings.early_stopping
    where = name if ratio is None or facts.validation == NO_VALIDATION else f"{name} at {percent(ratio)}"
    if stopping and (lack := _lack(stopping.monitor, facts)):
        raise InputError(f"early_stopping cannot monitor {stopping.monitor}: {where} has {lack}")
    lack = _lack(settings.select, facts)
    if not lack and facts.validation == ALIGNED_ONLY and settings.select.startswith("val/"):
        # Any such rule would reward the shortcut, so it holds only where the user asked for it.
        if "select" in stated:
            notes.append(
                f"{where} has no conflicting validation sample, so {settings.select} favours the shortcut."
            )
        else:
            lack = "no conflicting validation sample"
    if not lack:
        return settings
    notes.append(f"{where} has {lack}, so the last epoch is selected.")
    return settings.model_copy(update={"select": LAST})


def _lack(metric: str, facts: Facts) -> str | None:
    """Why validation cannot give this metric."""
    if facts.validation == NO_VALIDATION and metric.startswith("val/"):
        return "no validation split"
    if metric in NEED_BIAS_LABELS and (facts.bias_labels != "true" or facts.validation == UNLABELLED):
        return "no bias labels"
    if metric in NEED_TIE and not facts.tied:
        return "no group tied to a class"
    if metric in NEED_CONFLICTING and facts.validation == ALIGNED_ONLY:
        return "no conflicting validation sample"
    return None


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

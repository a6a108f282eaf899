"""Resolving and checking the settings of each point of the grid. This needs neither the data nor Ray."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ncray.config.ratios import parse_ratio
from ncray.config.search import SearchSettings
from ncray.config.train import OPTIMIZER_SETTINGS
from ncray.config.trial import SHARED_WITH_GUESSER, Metrics, Settings
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig, Registry, model_options
from ncray.core.text import plural
from ncray.data import DATASETS
from ncray.data.datasets import recipes
from ncray.data.datasets.recipes import Recipe
from ncray.data.images.augmentation.transform import TRANSFORMS
from ncray.guessers import guesser_settings
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.optim.schedules import SCHEDULES
from ncray.plugin import AuthorsOptions
from ncray.scoring.names import EARLY_STOP, GUESSED
from ncray.sweep import axes, guessers, keys
from ncray.sweep.grid import OF_THE_INPUT, Subgrid, subgrids
from ncray.sweep.method_defaults import with_method_defaults
from ncray.sweep.search import distributions
from ncray.sweep.search.distributions import shown
from ncray.sweep.sweep_file import Sweep
from ncray.training.plugins.measures import with_measures


class Tuning(NamedTuple):
    """The search of one grid point. Each list has an item per candidate."""

    settings: SearchSettings
    space: dict[str, str]
    drawn: list[dict[str, Any]]
    candidates: list[Settings]
    finals: list[Settings]  # The point gets these settings if that candidate wins.


class Variant(NamedTuple):
    """A grid point with one of its method's options changed, for an ablation."""

    option: str
    value: Any
    finals: list[Settings]  # In a search, there is an item for each candidate that may win.


class GridPoint(NamedTuple):
    """One combination of the grid's values, without a seed."""

    settings: Settings  # In a search, these are the first candidate's.
    subgrid: Subgrid
    tuning: Tuning | None = None
    note: str | None = None  # A note for the plan.
    ablations: Sequence[Variant] = ()


def resolve(sweep: Sweep, locations: Locations) -> list[GridPoint]:
    """Expand the sweep into grid points with complete, checked settings."""
    points = [
        _point(raw, grid, locations)._replace(note=note)
        for grid in subgrids(sweep, locations)
        for entry, note in _variants(grid.tree["dataset"], locations)
        for raw in axes.expand(grid.tree | {"dataset": entry})
    ]
    if any(point.subgrid.search for point in points) and not any(point.tuning for point in points):
        raise InputError("search has nothing to tune. Write a setting as lr: {loguniform: [1e-4, 1e-2]}.")
    for name in sorted(OPTIMIZER_SETTINGS):
        stating = [point for point in points if _states(point.subgrid.stated.get("train"), name)]
        every = [
            each for point in stating for each in (point.tuning.finals if point.tuning else [point.settings])
        ]
        if stating and all(name in settings.train.unused for settings in every):
            raise InputError(f"train.{name} would be ignored: the chosen train.optimizer has no such setting")
    return points


def _variants(entry: ComponentConfig, locations: Locations) -> list[tuple[ComponentConfig, str | None]]:
    located = DATASETS[entry["name"]].located(DATASETS.resolve(entry), locations)
    dataset = DATASETS.build(located, locations)
    note = dataset.axis_note()
    return [(variant, note) for variant in dataset.variants(entry)]


def _point(raw: dict[str, Any], grid: Subgrid, locations: Locations) -> GridPoint:
    """Make a grid point. If `raw` holds distributions, draw its search's distinct candidates too."""
    method = dict(raw["method"])
    ablate = method.pop(axes.ABLATE) if isinstance(method.get(axes.ABLATE), axes.Ablate) else axes.Ablate(())
    raw = raw | {"method": method}
    space, search = distributions.found_in(raw), grid.search
    if not space:
        settings = _checked(_settings(raw, grid, locations), locations)
        for name in (
            guesser_settings(settings).train.unused & settings.guesser.train.keys()
            if settings.guesser
            else ()
        ):
            raise InputError(f"guesser.train.{name} would be ignored: its optimizer has no such setting")
        return GridPoint(settings, grid, ablations=_ablations(ablate, [raw], grid, locations))
    if search is None:
        raise InputError(
            f"{next(iter(space))} is a distribution, which needs a section such as search: {{samples: 16}}. "
            "For a grid of values, write a list."
        )
    raw = raw | {"guesser": guessers.held_fixed(raw)}
    distinct: dict[str, tuple[dict[str, Any], dict[str, Any], Settings]] = {}
    for number in range(search.samples):
        values = {name: each.draw(search.seed, name, number) for name, each in space.items()}
        filled = distributions.filled(raw, values)
        settings = _checked(_settings(filled, grid, locations), locations)
        drawn = {
            name: each if isinstance(each, int | float) else shown(each) for name, each in values.items()
        }
        distinct.setdefault(keys.digest(keys.identity(settings)), (drawn, filled, settings))
    draws, raws, finals = map(list[Any], zip(*distinct.values(), strict=True))
    if finals[0].guesser and len({keys.digest(keys.guesser_identity(each)) for each in finals}) > 1:
        shared = ", ".join(SHARED_WITH_GUESSER)
        raise InputError(f"candidates must share one bias guesser, so a search cannot vary its {shared}")

    candidates = [_checked(_as_candidate(settings, search), locations) for settings in finals]
    in_words = {name: str(each) for name, each in space.items()}
    tuning = Tuning(search, in_words, draws, candidates, finals)
    return GridPoint(finals[0], grid, tuning, ablations=_ablations(ablate, raws, grid, locations))


def _ablations(
    ablate: axes.Ablate, raws: Sequence[dict[str, Any]], grid: Subgrid, locations: Locations
) -> list[Variant]:
    """Resolve each variant as if it were written out, so that it has that entry's keys."""

    def changed(raw: dict[str, Any], option: str, value: Any) -> Settings:
        if option == "settings" and isinstance(METHODS.options(raw["method"]), AuthorsOptions):
            raise InputError("ablate: `settings` changes all of training. List it as an entry of its own.")
        try:
            settings = _settings(raw | {"method": raw["method"] | {option: value}}, grid, locations)
            return _checked(settings, locations)
        except InputError as error:
            raise InputError(f"ablate: {error}") from None

    return [Variant(*change, [changed(raw, *change) for raw in raws]) for change in ablate.changes]


def _as_candidate(settings: Settings, search: SearchSettings) -> Settings:
    """Return a candidate's settings, at the ratio `search.tune_at` if that is given.

    They skip what cannot change the score: saving weights, measuring NC, and epochs after the early stop.
    """
    changes: dict[str, Any] = {"keep": "none", "metrics": Metrics(every=10**9)}
    if settings.early_stopping and settings.select == EARLY_STOP:
        changes["early_stopping"] = settings.early_stopping.model_copy(update={"train_on": False})
    if search.tune_at is not None:
        changes["bias_ratio"] = parse_ratio(search.tune_at, "search.tune_at")
    return settings.model_copy(update=changes)


def _settings(raw: dict[str, Any], grid: Subgrid, locations: Locations) -> Settings:
    """Complete `raw` with the method's defaults, each component's options and paths, and the guesser."""

    def located(registry: Registry[Any], entry: ComponentConfig) -> ComponentConfig:
        return registry[entry["name"]].located(registry.resolve(entry), locations)

    model = Settings.parse(raw, "").train.model
    if grid.input_kind not in (None, raw["train"].get("input_kind", "image")):
        raise InputError(
            f"train.input_kind follows from the data, and {raw['dataset']['name']} has {grid.input_kind}s"
        )
    _check_kind(model, raw["dataset"]["name"], grid.input_kind)
    raw = with_method_defaults(raw, grid.stated.get("train") or {})
    settings = Settings.parse(raw | {"train": _usual_for(model, grid.recipe) | raw["train"]}, "")
    train, method = settings.train, located(METHODS, settings.method)
    method |= {option: located(MODELS, entry) for option, entry in model_options(method).items()}
    for entry in model_options(method).values():
        _check_kind(entry, settings.dataset["name"], grid.input_kind)
    components = {
        "model": located(MODELS, train.model),
        "schedule": train.schedule and SCHEDULES.resolve(train.schedule),
        "transform": train.transform and located(TRANSFORMS, train.transform),
    }
    train = train.model_copy(update=components)
    settings = settings.model_copy(
        update={
            "dataset": located(DATASETS, settings.dataset),
            "method": method,
            "train": train,
            "metrics": with_measures(settings.metrics, locations),
        }
    )
    ranks_by_guess = grid.search is not None and grid.search.metric == GUESSED
    settings = guessers.settled(settings, is_wanted=ranks_by_guess or guessers.is_asked_for(grid.stated))
    return guessers.with_length(settings, grid.recipe.get("guesser_epochs"), grid.stated)


def _check_kind(model: ComponentConfig, dataset: str, kind: str | None) -> None:
    if kind and kind not in (encoder := MODELS[model["name"]]).takes:
        fitting = ", ".join(each.name for each in MODELS if kind in each.takes)
        declare = f' A plug-in says so with `takes = ("{kind}",)`.' * bool(encoder.plugins)
        raise InputError(
            f"{dataset} has {kind}s, which the model {encoder.name} does not take. "
            f"These do: {fitting}.{declare}"
        )


def _usual_for(model: ComponentConfig, recipe: Recipe) -> dict[str, Any]:
    """The settings that go with the model, such as its pretraining's pixel scale, or else the recipe's."""
    encoder, train = MODELS[model["name"]], recipe["train"]
    of_recipe = {name: train[name] for name in OF_THE_INPUT if name in train}
    if recipes.pretrained_model(recipe) == encoder.name:
        return of_recipe
    return (
        of_recipe | encoder.own_input(MODELS.options(model)) | encoder.own_training(MODELS.is_frozen(model))
    )


def _states(section: Any, key: str) -> bool:
    return any(
        isinstance(each, dict) and key in each
        for each in (section if isinstance(section, list) else [section])
    )


def _checked(settings: Settings, locations: Locations) -> Settings:
    """Refuse settings that are each valid, but impossible together."""
    resources, train = settings.resources, settings.train
    DATASETS.build(settings.dataset, locations).check(settings.bias_ratio)
    for model in (
        (train.model, *model_options(settings.method).values()) if train.input_kind == "image" else ()
    ):
        MODELS[model["name"]].check_size(MODELS.options(model), train.image_size)
    if (warmup := (train.schedule or {}).get("warmup", 0)) >= train.epochs:
        raise InputError(
            f"train.schedule: a warmup of {warmup} needs more than {plural(train.epochs, 'epoch')}"
        )
    least = resources.workers * (2 if keys.has_batch_norm(settings) else 1)
    if train.batch_size < least:
        raise InputError(
            f"train.batch_size is {train.batch_size} in all, but {train.model['name']} "
            f"on {plural(resources.workers, 'worker')} needs at least {least}"
        )
    if resources.workers > 1 and resources.gpus_per_worker not in ("auto", 0, 1):
        raise InputError("resources.gpus_per_worker: a fraction needs workers: 1, as NCCL cannot share a GPU")
    if resources.cpus_per_worker > 1 and not resources.cpus_per_worker.is_integer():
        raise InputError("resources.cpus_per_worker must be a whole number, or a fraction below 1")
    if settings.select == EARLY_STOP and settings.early_stopping is None:
        raise InputError("select: early_stop needs an early_stopping section")
    if settings.keep == "stages" and settings.early_stopping is None:
        raise InputError("keep: stages needs an early_stopping section")
    if settings.guesser:
        try:
            _checked(guesser_settings(settings), locations)
        except InputError as error:
            raise InputError(f"guesser: {error}") from None
    return settings

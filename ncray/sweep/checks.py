"""Checking a cell's settings against its data: rules for the epoch, the headline, and notes on surprises."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ncray.analysis import positive_class
from ncray.config.search import SearchSettings
from ncray.config.trial import Settings
from ncray.core.errors import InputError, unknown
from ncray.core.text import percent, some
from ncray.data.dataset import ALIGNED_ONLY, NO_VALIDATION, UNLABELLED, BaseDataset, Facts
from ncray.data.datasets.recipes import Recipe, pretrained_model
from ncray.data.splits import Data
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.scoring import cutoffs
from ncray.scoring.names import LAST, OF_CELLS, Metric, Needs
from ncray.store.plan import Cell, group_keys, keyed
from ncray.sweep.points import GridPoint


def recipe_notes(settings: Settings, recipe: Recipe, dataset: BaseDataset, facts: Facts) -> Iterator[str]:
    """Yield notes on settings that suit the recipe or the data badly, or that may surprise the user."""
    train, model = settings.train, settings.train.model
    if pretrained_model(recipe) and not model.get("pretrained") and not MODELS[model["name"]].plugins:
        yield f"{dataset.name}'s recipe is for pretrained weights, and this {model['name']} has none."
    if settings.metrics.gradients and not facts.tied:
        yield f"{dataset.name} has no group tied to a class, so metrics.gradients adds nothing."
    if acting := [name for name in train.augment.changes if name in dataset.shortcut_changed_by]:
        yield (
            f"on {dataset.name}, train.augment changes the shortcut itself, by {some(acting, 5)}. That "
            "debiases every method, vanilla too, so compare only with results of the same augmentation."
        )
    encoder = MODELS[model["name"]]
    if MODELS.adaptation(model).freeze and not encoder.plugins and not encoder.is_pretrained(model):
        yield f"{model['name']} is frozen without pretrained weights, so its features are random."
    if MODELS.is_frozen(model) and train.input_kind == "text":
        yield "Texts that the cache lacks are embedded before the first epoch, which may take many minutes."
    if MODELS.is_frozen(model) and train.augments:
        yield (
            f"on {dataset.name} the images are augmented, so the frozen {model['name']} runs in every epoch. "
            "With `train: {augment: null, crop: 1}` it runs once for all trials."
        )
    method = METHODS[settings.method["name"]]
    if method.plugins and "train" not in method.bias_labels and "batch.groups" in _source(method):
        yield f'{method.name} mentions batch.groups. If it reads them, declare `bias_labels = ("train",)`.'


def unsuited(settings: Settings) -> str | None:
    """Why the method cannot act on these inputs or on this model, if it cannot."""
    method, train = METHODS[settings.method["name"]], settings.train
    if train.input_kind not in method.takes:
        kinds = " or ".join(f"{kind}s" for kind in method.takes)
        return f"it changes the values of {kinds}, and the data has {train.input_kind}s"
    if method.shapes_features and not MODELS.trains_features(train.model):
        return (
            "it acts on the features, and only the head is trained (the model's option `neck` changes that)"
        )
    return None


def _source(method: Any) -> str:
    """The source code of a method's functions, including inherited ones, except for torch's."""
    texts = []
    for _, function in inspect.getmembers_static(method, inspect.isfunction):
        with suppress(OSError):
            if not function.__module__.startswith("torch."):
                texts.append(inspect.getsource(function))
    return "".join(texts)


def with_usable_rules(point: GridPoint, facts: Facts, notes: list[str]) -> Settings:
    """Return the point's settings, with another rule for the epoch if the data does not suit `select`.

    A fallback is added to `notes`. An early-stopping metric that the data cannot give is refused.
    """
    settings, stated = point.settings, point.subgrid.stated
    name, ratio, stopping = settings.dataset["name"], settings.bias_ratio, settings.early_stopping
    where = name if ratio is None or facts.validation == NO_VALIDATION else f"{name} at {percent(ratio)}"
    if stopping and (lack := lack_of(stopping.monitor, facts)):
        raise InputError(f"early_stopping cannot monitor {stopping.monitor}: {where} has {lack}")
    lack = lack_of(settings.select, facts)
    if not lack and facts.validation == ALIGNED_ONLY and settings.select.startswith("val/"):
        # Any validation rule would reward the shortcut, so the rule is kept only if the user asked for it.
        if "select" in stated:
            notes.append(
                f"{where} has no conflicting validation sample, so {settings.select} favours the shortcut."
            )
        else:
            lack = "no conflicting validation sample"
    if not lack:
        return settings
    fallback = None if "select" in stated else point.subgrid.recipe.get("select_without_groups")
    if fallback and lack == "no bias labels":
        return settings.model_copy(update={"select": fallback})
    notes.append(f"{where} has {lack}, so the last epoch is selected.")
    return settings.model_copy(update={"select": LAST})


def lack_of(metric: str, facts: Facts) -> str | None:
    """What the validation split lacks for this metric, or `None` if the metric can be computed."""
    if facts.validation == NO_VALIDATION and metric.startswith("val/"):
        return "no validation split"
    needs = Metric.parse(metric).facts.needs
    if Needs.BIAS_LABELS in needs and (facts.bias_labels != "true" or facts.validation == UNLABELLED):
        return "no bias labels"
    if Needs.TIE in needs and not facts.tied:
        return "no group tied to a class"
    if Needs.CONFLICTING in needs and facts.validation == ALIGNED_ONLY:
        return "no conflicting validation sample"
    return None


def scoring_fields(block: dict[str, Any]) -> dict[str, Any]:
    """Check `headline` and `operating_point`, which choose what tables show and never change a trial."""
    headline, point = block.get("headline"), block.get("operating_point")
    return {
        "chosen_headline": None if headline is None else str(_headline(headline)),
        "operating_point": None if point is None else cutoffs.checked(point, "operating_point"),
    }


def check_scores(cell: Cell, data: Data, search: SearchSettings | None) -> None:
    """Refuse a score that the sweep asks for, and that this data cannot give."""
    _check_headline(cell, data)
    metrics = {
        "headline": cell.table_metric,
        "select": cell.select,
        "early_stopping.monitor": (cell.settings["early_stopping"] or {}).get("monitor"),
        "search.metric": search.metric if search else None,
    }
    for key, metric in metrics.items():
        positive_class.check_metric(cell, key, metric)
    positive_class.check_operating_point(cell, "operating_point", cell.operating_point)


def _check_headline(cell: Cell, data: Data) -> None:
    """Refuse a headline that this data can never have. A headline on an outside set is not checked yet."""
    metric = Metric.of_predictions(cell.table_metric)
    if cell.chosen_headline is None or metric.split not in data.splits:
        return
    needs, audited = metric.facts.needs, data.audited("test")
    groups = {key: grouping.group_names for key, grouping in keyed(audited).items()}
    factors = keyed(data.factors)
    groups |= {key: factor.group_names for key, factor in factors.items()}
    lack = None
    if metric.attribute and metric.attribute not in groups:
        lack = f"no such audit: {unknown('attribute', metric.attribute, groups)}"
    elif metric.attribute and metric.score in OF_CELLS and metric.attribute not in factors:
        lack = f"{metric.attribute} as an audit, and not among its `attributes`"
    elif Needs.CUTOFF in needs and (data.classes != 2 or cutoff_lack(data)):
        lack = "no operating point, which needs two classes, and both in validation"
    elif (
        metric.attribute in ("", *factors) and (metric.group or metric.is_gap) and not data.is_scored_by_group
    ):
        lack = "no scores by group"
    elif metric.group and metric.group not in (
        keys := group_keys(groups.get(metric.attribute, data.group_names))
    ):
        lack = f"no such group: {unknown('group', metric.group, keys)}"
    elif Needs.BIAS_LABELS in needs and Needs.TIE not in needs and data.bias_labels != "true":
        lack = "no bias labels"
    elif Needs.TIE in needs and data.aligned_group is None:
        lack = "no group tied to a class"
    if lack:
        raise InputError(f"headline cannot be {metric}: {cell.dataset} has {lack}")


def cutoff_lack(data: Data) -> str | None:
    """Why data with two classes gives no cutoff, if it does not."""
    if data.classes != 2:
        return None
    if "val" not in data.splits:
        return "no validation split"
    absent = [name for label, name in enumerate(data.class_names) if label not in data.splits["val"].labels]
    return f"no {absent[0]} in validation" if absent else None


def check_operating_point(cells: Sequence[Cell]) -> None:
    """Refuse an `operating_point` if every cell has more than two classes."""
    if cells[0].operating_point and all(len(cell.class_names) > 2 for cell in cells):
        raise InputError("operating_point would be ignored: it needs two classes, and the data has more")


def _headline(given: Any) -> Metric:
    if not isinstance(given, str):
        raise InputError(f"headline takes one metric, such as auroc, got {given!r}")
    try:
        metric = Metric.of_predictions(given.strip() if "/" in given else given.strip().lower())
    except InputError as error:
        raise InputError(f"headline: {error}") from None
    if metric.split in ("train", "val") or metric.facts.unit == "count":
        raise InputError(f"headline should be a score on test data or an outside set, got {given}")
    return metric

"""`headline` and `operating_point`. They choose what tables show, and never change a trial."""

from collections.abc import Sequence
from typing import Any

from ncray.core.errors import InputError, unknown
from ncray.data.table import Data
from ncray.results import positive_class
from ncray.results.plan import Cell, group_keys
from ncray.scoring import cutoffs
from ncray.scoring.names import Metric, Needs
from ncray.sweep.search_settings import SearchSettings


def stated(block: dict[str, Any]) -> dict[str, Any]:
    """The two fields of a `Cell`."""
    headline, point = block.get("headline"), block.get("operating_point")
    return {
        "chosen_headline": None if headline is None else str(_headline(headline)),
        "operating_point": None if point is None else cutoffs.checked(point, "operating_point"),
    }


def check(cell: Cell, data: Data, search: SearchSettings | None) -> None:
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
    """Refuse a headline that this data can never have. That of an outside set cannot be checked yet."""
    metric = Metric.of_predictions(cell.table_metric)
    if cell.chosen_headline is None or metric.split not in data.splits:
        return
    needs, audited = metric.facts.needs, data.audited("test")
    groups = dict(zip(group_keys(list(audited)), (own.group_names for own in audited.values()), strict=True))
    lack = None
    if metric.attribute and metric.attribute not in groups:
        lack = f"no such audit: {unknown('attribute', metric.attribute, groups)}"
    elif Needs.CUTOFF in needs and (data.classes != 2 or cutoff_lack(data)):
        lack = "no operating point, which needs two classes, and both in validation"
    elif not metric.attribute and (metric.group or metric.is_gap) and not data.is_scored_by_group:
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

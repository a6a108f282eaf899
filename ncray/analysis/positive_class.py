"""Refusing a score of the positive class, where nothing says which class that is."""

from ncray.core.errors import InputError
from ncray.scoring.names import Metric, Needs, direction
from ncray.store.plan import Cell


def depends_on_positive_class(metric: str) -> bool:
    """Whether the metric changes if the two classes change places. `metric` may be any `select` rule."""
    return Needs.POSITIVE_CLASS in Metric.parse(metric).facts.needs


def check_metric(cell: Cell, setting: str, metric: str | None) -> None:
    """Refuse a metric that depends on an unknown positive class.

    A count or a cutoff passes, since nothing is ranked by it.
    """
    if metric and depends_on_positive_class(metric) and direction(metric):
        _require_known(cell, f"{setting}: {metric}")


def check_operating_point(cell: Cell, setting: str, point: object) -> None:
    """Refuse an operating point that depends on an unknown positive class."""
    if point not in (None, "youden"):  # Youden's cutoff treats both classes alike.
        _require_known(cell, setting)


def _require_known(cell: Cell, asked: str) -> None:
    if cell.is_positive_unknown:
        first, second = cell.class_names
        remedy = (
            "Give it `classes`, with that one last" if "dataset" in cell.plugin_kinds else "Set `positive`"
        )
        raise InputError(
            f"{asked} depends on which class of {cell.dataset} is positive, and the names {first} and "
            f"{second} do not tell. {remedy}."
        )

"""Refusing a score of the positive class, where nothing says which class that is."""

from ncray.core.errors import InputError
from ncray.results.plan import Cell
from ncray.scoring import names

# These scores change when two classes change places. AUROC and the accuracies do not.
_SCORES = ("f1", "tpr", "fpr", "auprc", *names.AT_CUTOFF)


def check_metric(cell: Cell, setting: str, metric: str | None) -> None:
    if metric and "/" in metric and metric.split("/")[1].removesuffix("_gap") in _SCORES:
        _require_known(cell, f"{setting}: {metric}")


def check_operating_point(cell: Cell, setting: str, point: object) -> None:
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

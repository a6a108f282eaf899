"""How a metric is read: which way is better, and how its values are written."""

import math
import re
from collections.abc import Collection
from decimal import Context, Decimal
from functools import cache

from ncray.core.errors import InputError, unknown
from ncray.results.names import RAW, Names
from ncray.scoring.names import OF_THE_POSITIVE_CLASS, is_metric

COLLAPSE = {
    "train/nc1": "NC1",
    "train/nc2": "NC2",
    "train/nc2_etf_means": "NC2 (ETF)",
    "train/nc3": "NC3",
    "train/nc4": "NC4",
}
_RATES = "auroc|auprc|f1|f1_tuned|tpr|sensitivity|specificity|ppv|npv"
_HIGHER = re.compile(rf"(?!.*_gap)(acc(_.*)?|{_RATES})")
_LOWER = re.compile(r"nc[1-4](_.*)?|.*_gap|loss|objective|brier|ece|fpr|train_s|eval_s")
_SHARES = re.compile(rf"acc(_.*)?|(?!brier).*_gap|probe_auroc|{_RATES}|fpr|ece")


def _name(metric: str) -> str:
    """The metric's name without its split and group."""
    return metric.split("/")[1]


@cache
def direction(metric: str) -> int:
    """1 if higher is better, −1 if lower is, and 0 for a count or a diagnostic."""
    return 1 if _HIGHER.fullmatch(_name(metric)) else -1 if _LOWER.fullmatch(_name(metric)) else 0


@cache
def scale(metric: str) -> int:
    """100 for a metric that files hold as a fraction and tables show as a percentage, otherwise 1."""
    return 100 if _SHARES.fullmatch(_name(metric)) else 1


def depends_on_positive_class(metric: str) -> bool:
    """`metric` may also be a rule for the epoch."""
    return is_metric(metric) and _name(metric).removesuffix("_gap") in OF_THE_POSITIVE_CLASS


def with_unit(metric: str, names: Names = RAW) -> str:
    return names.metric(metric) + " (%)" * (scale(metric) == 100)


def written(metric: str, value: float, signed: bool = False) -> str:
    """A half goes to the even digit, whatever the last bits that the order of a sum has left in the value."""
    if math.isnan(value):
        return "–"
    sign = "+" * signed
    if scale(metric) == 100:
        return format(Decimal(repr(round(float(100 * value), 9) + 0.0)), f"{sign}.1f")
    exact = Decimal(f"{value:.11g}")
    if 99.95 <= abs(value) < 1e6:
        return format(exact, f"{sign}.0f")
    return format(float(Context(prec=3).plus(exact)), f"{sign}#.3g")


def written_p(p: float) -> str:
    """Write three digits, so that 0.0504 is not shown as 0.05."""
    return "–" if math.isnan(p) else f"{p:.3g}"


def full_name(given: str, recorded: Collection[str]) -> str:
    """Add the split to a metric's name: `test` if it has that metric, otherwise `train`."""
    for name in (given, f"test/{given}", f"train/{given}"):
        if name in recorded:
            return name
    raise InputError(f"--metric: {unknown('metric', given, recorded)}")

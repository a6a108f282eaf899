"""Metrics in a table or a figure: their full names, their units, and how their values are written."""

import math
import re
from collections.abc import Collection
from decimal import Context, Decimal
from functools import cache

from ncray.analysis.display import RAW, DisplayNames
from ncray.core.errors import InputError, unknown
from ncray.scoring.names import Metric

COLLAPSE = {"nc1": "NC1", "nc2": "NC2", "nc2_etf_means": "NC2 (ETF)", "nc3": "NC3", "nc4": "NC4"}
FOUR = ("nc1", "nc2", "nc3", "nc4")
SPLITS = {"train": "the training split", "val": "the validation split", "test": "the test split"}


@cache
def scale(metric: str) -> int:
    """100 for a metric that files hold as a fraction and tables show as a percentage, otherwise 1."""
    return 100 if Metric.parse(metric).facts.unit == "share" else 1


def with_unit(metric: str, names: DisplayNames = RAW) -> str:
    return names.metric(metric) + " (%)" * (scale(metric) == 100)


def written(metric: str, value: float, signed: bool = False) -> str:
    """The value as text: a percentage to one decimal, and most other numbers to three digits.

    A half is rounded to the even digit, whatever last bits the order of a sum has left in the value.
    """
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


def full_name(given: str, recorded: Collection[str], flag: str = "--metric") -> str:
    """Add the split to a metric's name: the first of `test` and `train` that has it, but `train` for NC."""
    splits = ("train", "test") if re.match(r"nc[1-4_]", given) else ("test", "train")
    for name in (given, *(f"{split}/{given}" for split in splits)):
        if name in recorded:
            return name
    raise InputError(f"{flag}: {unknown('metric', given, recorded)}")

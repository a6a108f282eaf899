"""Operating points: the probability from which a sample is called positive."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core.errors import InputError
from ncray.core.options import canonical

OperatingPoint = str | dict[str, float]
USUAL = "youden"
_BEST = {"youden": "the highest Youden's J (sensitivity + specificity − 1)", "f1": "the highest F1"}
_TARGETS = ("sensitivity", "specificity")


def checked(given: Any, where: str) -> OperatingPoint:
    """Parse an operating point as the user gave it. `where` names the setting in the error message."""
    if isinstance(given, str) and canonical(given) in _BEST:
        return canonical(given)
    if isinstance(given, Mapping) and len(given) == 1:
        ((rate, target),) = given.items()
        if canonical(rate) in _TARGETS and type(target) in (int, float) and 0 < target <= 1:
            return {canonical(rate): float(target)}
    raise InputError(
        f"{where} should be youden, f1, {{sensitivity: 0.9}} or {{specificity: 0.9}} with a fraction, "
        f"got {given!r}"
    )


def describe(point: OperatingPoint) -> str:
    if isinstance(point, str):
        return _BEST[point]
    ((rate, target),) = point.items()
    return f"a {rate} of at least {100 * target:.10g}%"


def fit(point: OperatingPoint, p1_n: NDArray[np.float64], labels_n: NDArray[Any]) -> float | None:
    """The cutoff for this operating point, or `None` unless both classes are present.

    The cutoff is one of the probabilities in `p1_n`, and the highest of equally good ones. If none of them is
    specific enough, it lies just above them all.
    """
    cutoffs_c = np.unique(p1_n)[::-1]
    positives, negatives = (np.sort(p1_n[labels_n == label]) for label in (1, 0))
    if not (len(positives) and len(negatives)):
        return None
    hits_c, alarms_c = (len(scores) - scores.searchsorted(cutoffs_c) for scores in (positives, negatives))
    if point == "youden":  # Whole numbers keep ties exact.
        return float(cutoffs_c[np.argmax(hits_c * len(negatives) - alarms_c * len(positives))])
    if isinstance(point, str):
        return float(cutoffs_c[np.argmax(2 * hits_c / (hits_c + alarms_c + len(positives)))])
    if "sensitivity" in point:
        return float(cutoffs_c[np.argmax(hits_c / len(positives) >= point["sensitivity"])])
    allowed_c = (len(negatives) - alarms_c) / len(negatives) >= point["specificity"]
    if not allowed_c.any():
        return float(np.nextafter(cutoffs_c[0], 2))
    return float(cutoffs_c[np.argmax(np.where(allowed_c, hits_c, -1))])

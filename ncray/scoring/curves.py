"""ROC and calibration curves of a two-class model, in a form that can be averaged over seeds."""

import numpy as np

from ncray.scoring.sums import Floats, Integers

FALSE_ALARMS = np.linspace(0, 1, 401)
_MOST_BINS, _LEAST_IN_A_BIN = 10, 20


def roc(scores_n: Floats, labels_n: Integers) -> Floats | None:
    """The sensitivity at each rate in `FALSE_ALARMS`. Ties give a slope. It needs both classes."""
    cutoffs_c = np.append(np.unique(scores_n), np.inf)[::-1]
    positives, negatives = (np.sort(scores_n[labels_n == label]) for label in (1, 0))
    if not (len(positives) and len(negatives)):
        return None
    hits_c, alarms_c = (1 - scores.searchsorted(cutoffs_c) / len(scores) for scores in (positives, negatives))
    return np.interp(FALSE_ALARMS, alarms_c, hits_c)


def calibration(p1_n: Floats, labels_n: Integers) -> Floats:
    """The mean probability and the share of positives, in bins of equal size.

    Bins of equal width would be nearly empty where positives are rare.
    """
    bins = np.array_split(np.argsort(p1_n), np.clip(len(p1_n) // _LEAST_IN_A_BIN, 1, _MOST_BINS))
    return np.array([[values_n[rows].mean() for rows in bins] for values_n in (p1_n, labels_n)])

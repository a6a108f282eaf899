"""Scores that rest on a bias guesser's marks in place of bias labels."""

import numpy as np
from torch import Tensor

from ncray.metrics.host import MetricValues, defined, sums_by, to_host


def guessed_accuracy(right_n: Tensor, labels_n: Tensor, marked_n: Tensor, classes: int) -> MetricValues:
    """Accuracy over the cells of label and mark: the worst cell's for two classes (XRM), otherwise the mean.

    With more classes, a biased split has so few marked samples in a class that the worst cell is mostly 0.
    Without any marked sample the score is undefined, because it would reward the shortcut.
    """
    cells_n = 2 * labels_n + marked_n
    sums = to_host(
        right=sums_by(cells_n, right_n.double(), 2 * classes),
        sizes=sums_by(cells_n, labels_n.new_ones(len(cells_n)), 2 * classes),
    )
    filled = sums["sizes"] > 0
    accuracies = sums["right"][filled] / sums["sizes"][filled]
    score = accuracies.min() if classes == 2 else accuracies.mean()
    return defined(
        {
            "acc_guessed": score if filled[1::2].any() else np.nan,
            "guessed_least_cell": int(sums["sizes"][filled].min()),
        }
    )


@np.errstate(invalid="ignore")
def quality_of_marks(marked_n: Tensor, conflicting_n: Tensor | None) -> MetricValues:
    """The share of samples marked and, if `conflicting_n` is known, the marks' precision and recall."""
    if conflicting_n is None:
        return defined(to_host(guessed_share=marked_n.double().mean()))
    sums = to_host(marked=marked_n.sum(), true=conflicting_n.sum(), both=(marked_n & conflicting_n).sum())
    return defined(
        {
            "guessed_share": sums["marked"] / len(marked_n),
            "guessed_precision": sums["both"] / sums["marked"],
            "guessed_recall": sums["both"] / sums["true"],
        }
    )

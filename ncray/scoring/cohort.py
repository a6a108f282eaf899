"""One model's scores on some samples, in each draw of patients. An undefined value is NaN.

Every score is a function of a few sums over samples. The plain score is the draw that has each patient once.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ncray.scoring.sums import Counts, Floats, Integers, Sums, mean_of_defined, running_totals

_BINS, _HALF = 15, np.float32(0.5)


def probabilities(logits_nk: NDArray[Any]) -> Floats:
    return special.softmax(logits_nk.astype(np.float64), axis=1)


def _plain_auprc(scores_n: Floats, positive_n: NDArray[np.bool_]) -> Floats:
    """Average precision if each sample counts once, for which sorting is quicker than `Sums`."""
    ranked, positives = np.sort(-scores_n), np.sort(-scores_n[positive_n])
    if len(positives) in (0, len(ranked)):
        return np.full(1, np.nan)
    # A level is the positives that tie, and its hits are all the positives down to there.
    sizes_p = np.bincount(positives.searchsorted(positives, "right"))
    (hits_l,) = sizes_p.nonzero()
    # The last level, below every positive, is empty. With it, the sum rounds as that of a draw does.
    new_lb, precisions_lb = np.zeros((2, len(hits_l) + 1, 1))
    new_lb[:-1, 0] = sizes_p[hits_l]
    precisions_lb[:-1, 0] = hits_l / ranked.searchsorted(positives[hits_l - 1], "right")
    return np.einsum("lb,lb->b", new_lb, precisions_lb) / len(positives)


class Confusion(NamedTuple):
    """Counts for each class against the rest."""

    actual_kb: Floats
    predicted_kb: Floats
    right_kb: Floats

    @property
    def size_b(self) -> Floats:
        return self.actual_kb.sum(0)

    @property
    def recall_kb(self) -> Floats:
        return self.right_kb / self.actual_kb

    @property
    def precision_kb(self) -> Floats:
        return self.right_kb / self.predicted_kb

    @property
    def false_alarms_kb(self) -> Floats:
        """Each class's false-positive rate."""
        return (self.predicted_kb - self.right_kb) / (self.size_b - self.actual_kb)

    @property
    def f1_b(self) -> Floats:
        """The positive class's F1 with two classes, and otherwise the mean F1 over classes."""
        f1_kb = 2 * self.right_kb / (self.actual_kb + self.predicted_kb)
        return (
            np.where(self.actual_kb[1] > 0, f1_kb[1], np.nan) if len(f1_kb) == 2 else mean_of_defined(f1_kb)
        )


class Cohort:
    """One model's outputs on some samples. Each score has a value for every draw in `counts_ub`."""

    def __init__(self, logits_nk: Floats, labels_n: Integers, patients_n: Integers) -> None:
        self._logits_nk, self._labels_n, self._patients_n = logits_nk, labels_n, patients_n
        self._classes = logits_nk.shape[1]

    def confusion(self, counts_ub: Counts) -> Confusion:
        """The confusion counts when the largest logit is the prediction."""
        return self._confusion(self._logits_nk.argmax(1), counts_ub)

    def confusion_at(self, cutoff: float, counts_ub: Counts) -> Confusion:
        """The confusion counts when a probability of at least `cutoff` is called positive."""
        return self._confusion(self._probabilities_nk[:, 1] >= cutoff, counts_ub)

    def auroc(self, counts_ub: Counts) -> Floats:
        return mean_of_defined(np.array([self._auroc(*ranking, counts_ub) for ranking in self._rankings]))

    def auprc(self, counts_ub: Counts) -> Floats:
        if counts_ub.shape[1] == 1 and (counts_ub == 1).all():
            return mean_of_defined(np.array([_plain_auprc(*ranking) for ranking in self._rankings]))
        return mean_of_defined(np.array([self._auprc(*ranking, counts_ub) for ranking in self._rankings]))

    def loss(self, counts_ub: Counts) -> Floats:
        """The mean cross-entropy."""
        return self._mean(-special.log_softmax(self._logits_nk, axis=1)[self._truth_nk], counts_ub)

    def brier(self, counts_ub: Counts) -> Floats:
        """The mean squared error of the probabilities: of class 1 alone, or summed over three or more."""
        errors_n = np.square(self._probabilities_nk - self._truth_nk).sum(1)
        return self._mean(errors_n / 2 if self._classes == 2 else errors_n, counts_ub)

    def ece(self, counts_ub: Counts) -> Floats:
        """The expected calibration error, over `_BINS` confidence bins of equal width."""
        confidence_n = self._probabilities_nk.max(1)
        excess_n = confidence_n - (self._logits_nk.argmax(1) == self._labels_n)
        known_n = ~np.isnan(confidence_n)  # A NaN is in no bin.
        bins_n = np.ceil(confidence_n[known_n] * _BINS).astype(int)
        excess = Sums(bins_n, _BINS + 1, self._patients_n[known_n], excess_n[known_n])
        return np.abs(excess(counts_ub)).sum(0) / self._total(1.0, counts_ub)

    @cached_property
    def _probabilities_nk(self) -> Floats:
        return probabilities(self._logits_nk)

    @property
    def _truth_nk(self) -> NDArray[np.bool_]:
        return self._labels_n[:, None] == np.arange(self._classes)

    @property
    def _rankings(self) -> list[tuple[Floats, NDArray[np.bool_]]]:
        """Each class's scores and positives. Two classes rank by logits, which do not round to a tie."""
        if self._classes == 2:
            return [(self._logits_nk[:, 1] - self._logits_nk[:, 0], self._labels_n == 1)]
        return [(self._probabilities_nk[:, k], self._labels_n == k) for k in np.unique(self._labels_n)]

    def _total(self, values_n: Any, counts_ub: Counts) -> Floats:
        return Sums(np.zeros_like(self._labels_n), 1, self._patients_n, values_n)(counts_ub)[0]

    def _mean(self, values_n: Floats, counts_ub: Counts) -> Floats:
        return self._total(values_n, counts_ub) / self._total(1.0, counts_ub)

    def _confusion(self, predictions_n: Integers, counts_ub: Counts) -> Confusion:
        pairs, places_n = np.unique(self._labels_n * self._classes + predictions_n, return_inverse=True)
        sizes_pb = Sums(places_n, len(pairs), self._patients_n)(counts_ub)
        confusion = Confusion(*np.zeros((3, self._classes, counts_ub.shape[1])))
        for label, prediction, size_b in zip(*divmod(pairs, self._classes), sizes_pb, strict=True):
            confusion.actual_kb[label] += size_b
            confusion.predicted_kb[prediction] += size_b
            confusion.right_kb[label] += size_b * (label == prediction)
        return confusion

    def _auroc(self, scores_n: Floats, positive_n: NDArray[np.bool_], counts_ub: Counts) -> Floats:
        """The share of the pairs of a positive and a negative that are in order. A tie counts a half."""
        positives, negatives = scores_n[positive_n], scores_n[~positive_n]
        ordered = np.sort(negatives)
        # Positives that no negative separates share a level, and a negative joins the next level up.
        beaten = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
        _, firsts, levels = np.unique(beaten, return_index=True, return_inverse=True)
        left, right = (positives[firsts].searchsorted(negatives, side) for side in ("left", "right"))
        tied, others = left != right, self._patients_n[~positive_n]
        shares = np.append(1 - _HALF * tied, np.full(tied.sum(), _HALF))
        hits = Sums(levels, len(firsts) + 1, self._patients_n[positive_n])
        alarms = Sums(np.append(left, right[tied]), len(firsts) + 1, np.append(others, others[tied]), shares)

        in_order_b, hits_b = np.zeros((2, counts_ub.shape[1]))
        pieces = zip(hits.in_pieces(counts_ub), running_totals(alarms.in_pieces(counts_ub)), strict=True)
        for hits_lb, (_, beaten_lb) in pieces:
            in_order_b += np.einsum("lb,lb->b", hits_lb, beaten_lb)
            hits_b += hits_lb.sum(0)
        return in_order_b / (hits_b * beaten_lb[-1])

    def _auprc(self, scores_n: Floats, positive_n: NDArray[np.bool_], counts_ub: Counts) -> Floats:
        """Average precision. Like AUROC, it is undefined without negatives, where it would always be 1."""
        cutoffs, levels = np.unique(-scores_n[positive_n], return_inverse=True)
        hits = Sums(levels, len(cutoffs) + 1, self._patients_n[positive_n])
        joined = cutoffs.searchsorted(-scores_n[~positive_n])
        alarms = Sums(joined, len(cutoffs) + 1, self._patients_n[~positive_n])

        precisions_b = np.zeros(counts_ub.shape[1])
        pieces = zip(*(running_totals(each.in_pieces(counts_ub)) for each in (hits, alarms)), strict=True)
        for (new_lb, hits_lb), (_, alarms_lb) in pieces:
            precisions_b += np.einsum("lb,lb->b", new_lb, hits_lb / np.maximum(hits_lb + alarms_lb, 1))
        return np.where(alarms_lb[-1] > 0, precisions_b / hits_lb[-1], np.nan)

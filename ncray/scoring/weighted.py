"""The scores of some samples, when each patient counts a given number of times.

Every score is a function of a few sums over samples. A sparse matrix turns the patients' weights into those
sums, so one product serves many bootstrap draws. The plain score is the draw in which every weight is 1.

In an array's name, `u` stands for patients and `b` for draws. An undefined value is NaN.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

Floats = NDArray[np.float64]
Integers = NDArray[Any]
Weights = NDArray[np.float32]  # Counts are exact in float32 up to 16 million.
_BINS, _ONE = 15, np.float32(1)


def probabilities(logits_nk: NDArray[Any]) -> Floats:
    return special.softmax(logits_nk.astype(np.float64), axis=1)


def mean_of_defined(values: Floats) -> Floats:
    """The mean over the first dimension."""
    return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)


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
        return (self.predicted_kb - self.right_kb) / (self.size_b - self.actual_kb)

    @property
    def f1_b(self) -> Floats:
        f1_kb = 2 * self.right_kb / (self.actual_kb + self.predicted_kb)
        return (
            np.where(self.actual_kb[1] > 0, f1_kb[1], np.nan) if len(f1_kb) == 2 else mean_of_defined(f1_kb)
        )


class Cohort:
    """One model's outputs on some samples. Its methods take the weights of `patients`, in that order."""

    def __init__(
        self, logits_nk: Floats, labels_n: Integers, patients_n: Integers, cutoff: float | None
    ) -> None:
        self._logits_nk, self._labels_n, self._cutoff = logits_nk, labels_n, cutoff
        self._classes = logits_nk.shape[1]
        self.patients, self._places_n = np.unique(patients_n, return_inverse=True)

    def summing(self, bins_n: Integers, bins: int, values_n: Any = _ONE, among: Any = ...) -> Any:
        """The matrix that adds up each bin's values. `among` picks the samples that the other two are of."""
        values_n = np.broadcast_to(values_n, bins_n.shape)
        return sparse.csc_array((values_n, (bins_n, self._places_n[among])), (bins, len(self.patients)))

    def confusion(self, weights_ub: Weights) -> Confusion:
        """The prediction is the largest logit."""
        return self._confusion(self._by_largest_logit, weights_ub)

    def confusion_at_cutoff(self, weights_ub: Weights) -> Confusion:
        if self._cutoff is None:
            return Confusion(*np.full((3, 2, weights_ub.shape[1]), np.nan))
        return self._confusion(self._by_cutoff, weights_ub)

    def auroc(self, weights_ub: Weights) -> Floats:
        areas = []
        for positives, negatives in self._roc_steps:
            positives_lb, negatives_lb = (_sums(each, weights_ub) for each in (positives, negatives))
            beaten_lb = _running_total(negatives_lb)
            pairs_b = positives_lb.sum(0) * beaten_lb[-1]
            areas.append(np.einsum("lb,lb->b", positives_lb, beaten_lb[:-1]) / pairs_b)
        return mean_of_defined(np.array(areas))

    def auprc(self, weights_ub: Weights) -> Floats:
        """Average precision. Like AUROC, it is undefined without negatives, where it would always be 1."""
        areas = []
        for positives, negatives in self._precision_steps:
            positives_lb, negatives_lb = (_sums(each, weights_ub) for each in (positives, negatives))
            hits_lb, alarms_lb = _running_total(positives_lb), _running_total(negatives_lb)
            precision_lb = hits_lb / np.maximum(hits_lb + alarms_lb[:-1], 1)
            area_b = np.einsum("lb,lb->b", positives_lb, precision_lb) / positives_lb.sum(0)
            areas.append(np.where(alarms_lb[-1] > 0, area_b, np.nan))
        return mean_of_defined(np.array(areas))

    def mean_of(self, name: str, weights_ub: Weights) -> Floats:
        """`loss` or `brier`."""
        return self._totals[name] @ weights_ub / (self._totals["size"] @ weights_ub)

    def ece(self, weights_ub: Weights) -> Floats:
        return np.abs(self._excess_confidence @ weights_ub).sum(0) / (self._totals["size"] @ weights_ub)

    @cached_property
    def right_n(self) -> NDArray[np.bool_]:
        return self._logits_nk.argmax(1) == self._labels_n

    @cached_property
    def _probabilities_nk(self) -> Floats:
        return probabilities(self._logits_nk)

    @cached_property
    def _by_largest_logit(self) -> tuple[Any, Integers]:
        return self._pairs(self._logits_nk.argmax(1))

    @cached_property
    def _by_cutoff(self) -> tuple[Any, Integers]:
        assert self._cutoff is not None
        return self._pairs(self._probabilities_nk[:, 1] >= self._cutoff)

    def _pairs(self, predictions_n: Integers) -> tuple[Any, Integers]:
        """The matrix that counts each pair of a label and a prediction that occurs, and those pairs."""
        pairs, places_n = np.unique(self._labels_n * self._classes + predictions_n, return_inverse=True)
        return self.summing(places_n, len(pairs)), pairs

    def _confusion(self, counted: tuple[Any, Integers], weights_ub: Weights) -> Confusion:
        counts_pb, (labels_p, predictions_p) = (
            _sums(counted[0], weights_ub),
            divmod(counted[1], self._classes),
        )
        found = Confusion(*np.zeros((3, self._classes, weights_ub.shape[1])))
        np.add.at(found.actual_kb, labels_p, counts_pb)
        np.add.at(found.predicted_kb, predictions_p, counts_pb)
        found.right_kb[labels_p[labels_p == predictions_p]] = counts_pb[labels_p == predictions_p]
        return found

    @cached_property
    def _rankings(self) -> list[tuple[Floats, NDArray[np.bool_]]]:
        """Each class's scores and positives. Two classes rank by logits, which do not round to a tie."""
        if self._classes == 2:
            return [(self._logits_nk[:, 1] - self._logits_nk[:, 0], self._labels_n == 1)]
        return [(self._probabilities_nk[:, k], self._labels_n == k) for k in np.unique(self._labels_n)]

    @cached_property
    def _roc_steps(self) -> list[tuple[Any, Any]]:
        """Positives that no negative separates share a level, and each negative joins the level above it."""
        steps = []
        for scores_n, positive_n in self._rankings:
            positives, negatives = scores_n[positive_n], scores_n[~positive_n]
            ordered = np.sort(negatives)
            beaten = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
            _, firsts, levels = np.unique(beaten, return_index=True, return_inverse=True)
            # A negative that ties with a level counts a half there, and the other half from the next.
            left, right = (
                self.summing(
                    positives[firsts].searchsorted(negatives, side), len(firsts) + 1, among=~positive_n
                )
                for side in ("left", "right")
            )
            steps.append((self.summing(levels, len(firsts), among=positive_n), (left + right) / 2))
        return steps

    @cached_property
    def _precision_steps(self) -> list[tuple[Any, Any]]:
        """The positives' distinct scores are the levels, from the highest down."""
        steps = []
        for scores_n, positive_n in self._rankings:
            cutoffs, levels = np.unique(-scores_n[positive_n], return_inverse=True)
            joins = cutoffs.searchsorted(-scores_n[~positive_n])
            positives = self.summing(levels, len(cutoffs), among=positive_n)
            steps.append((positives, self.summing(joins, len(cutoffs) + 1, among=~positive_n)))
        return steps

    @cached_property
    def _totals(self) -> dict[str, NDArray[Any]]:
        rows, errors_nk = np.arange(len(self._labels_n)), self._probabilities_nk.copy()
        errors_nk[rows, self._labels_n] -= 1
        terms = {
            "size": np.ones(len(rows)),
            "loss": -special.log_softmax(self._logits_nk, axis=1)[rows, self._labels_n],
            "brier": np.square(errors_nk).sum(1) / (2 if self._classes == 2 else 1),
        }
        return {name: np.bincount(self._places_n, values_n) for name, values_n in terms.items()}

    @cached_property
    def _excess_confidence(self) -> Any:
        confidence_n = self._probabilities_nk.max(1)
        return self.summing(np.ceil(confidence_n * _BINS).astype(int), _BINS + 1, confidence_n - self.right_n)


def _sums(matrix: Any, weights_ub: Weights) -> Floats:
    return (matrix @ weights_ub).astype(np.float64)


def _running_total(values_lb: Floats) -> Floats:
    return values_lb.cumsum(0)

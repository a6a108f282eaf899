"""A trial's epochs, and the rules that choose among them. Nothing but the history decides."""

from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict

HIGHER_IS_BETTER = {
    "val/acc": True,
    "val/acc_balanced": True,
    "val/acc_unbiased": True,
    "val/acc_aligned": True,
    "val/acc_conflicting": True,
    "val/acc_worst_group": True,
    "val/auroc": True,
    "val/f1": True,
    "val/loss": False,
    "train/objective": False,
}
"""The metrics that may stop a trial or select its epoch."""

NEED_CONFLICTING = ("val/acc_unbiased", "val/acc_conflicting", "val/acc_worst_group")
NEED_BIAS_LABELS = (*NEED_CONFLICTING, "val/acc_aligned")
NEED_TIE = ("val/acc_aligned", "val/acc_conflicting")
LAST, EARLY_STOP = "last", "early_stop"


class Epoch(TypedDict):
    epoch: int
    phase: str
    last_phase: bool
    """Only these epochs count towards patience, or can be selected."""
    timestamp: float
    metrics: dict[str, float | None]
    test_right: NotRequired[list[list[int]]]
    """Test samples that it got right, by label and group. `Result.test_sizes` has their numbers."""


def stop_epoch(history: Sequence[Epoch], monitor: str, patience: int) -> int | None:
    """The first epoch that ends `patience` epochs in a row without a better `monitor`."""
    return next((epoch for epoch, best in _best_so_far(history, monitor) if epoch - best >= patience), None)


def selected_epoch(history: Sequence[Epoch], select: str, stopped_at: int | None) -> int | None:
    """The epoch that tables show: the earliest of equal bests. `None` if `select` was never measured."""
    if select == EARLY_STOP and stopped_at is not None:
        return stopped_at
    if select in (LAST, EARLY_STOP):
        return history[-1]["epoch"] if history else None
    candidates = [record["epoch"] for record in history if record["last_phase"]]
    only_one = candidates[0] if len(candidates) == 1 else None
    return max((best for _, best in _best_so_far(history, select)), default=only_one)


def _best_so_far(history: Sequence[Epoch], metric: str) -> Iterator[tuple[int, int]]:
    sign = 1 if HIGHER_IS_BETTER[metric] else -1
    best_epoch, best = 0, float("-inf")
    for record in history:
        value = record["metrics"].get(metric)
        if record["last_phase"] and value is not None:
            if sign * value > best:
                best_epoch, best = record["epoch"], sign * value
            yield record["epoch"], best_epoch

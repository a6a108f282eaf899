"""A trial's per-epoch records, and the rules for early stopping and for selecting an epoch."""

from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict

from ncray.scoring.names import EARLY_STOP, GUESSED, LAST, direction


class Epoch(TypedDict):
    """One epoch's record, which is a line of `history.jsonl`."""

    epoch: int
    phase: str
    last_phase: bool  # Only epochs of a method's last phase count for patience and selection.
    timestamp: float
    metrics: dict[str, float | None]
    logged: NotRequired[list[str]]  # The names of the metrics that the method logged.
    measures: NotRequired[dict[str, list[str]]]  # Those that users' measures gave, by the measure's version.
    # Counts of the correct test samples by label and group. `TrialResult.test_sizes` has the totals.
    test_right: NotRequired[list[list[int]]]


def is_guessed(metric: str) -> bool:
    """Whether the metric depends on a bias guesser."""
    return metric == GUESSED or metric.startswith(("train/guessed_", "val/guessed_"))


def of_measures(record: Epoch) -> list[str]:
    """The names of the epoch's metrics that users' measures gave."""
    return [name for names in record.get("measures", {}).values() for name in names]


def seconds_of(record: Epoch) -> float:
    """The time that an epoch took to train and to evaluate."""
    return (record["metrics"]["time/train_s"] or 0) + (record["metrics"]["time/eval_s"] or 0)


def stop_epoch(history: Sequence[Epoch], monitor: str, patience: int) -> int | None:
    """The first epoch at which `monitor` has not improved for `patience` epochs, or `None`."""
    return next((epoch for epoch, best in _best_so_far(history, monitor) if epoch - best >= patience), None)


def selected_epoch(history: Sequence[Epoch], select: str, stopped_at: int | None) -> int | None:
    """The epoch that tables show. Ties go to the earliest. `None` if `select` was never measured."""
    if select == EARLY_STOP and stopped_at is not None:
        return stopped_at
    nothing_is_marked = select == GUESSED and history and history[-1]["metrics"].get(GUESSED, 0) is None
    if select in (LAST, EARLY_STOP) or nothing_is_marked:
        return history[-1]["epoch"] if history else None
    candidates = [record["epoch"] for record in history if record["last_phase"]]
    only_one = candidates[0] if len(candidates) == 1 else None
    return max((best for _, best in _best_so_far(history, select)), default=only_one)


def _best_so_far(history: Sequence[Epoch], metric: str) -> Iterator[tuple[int, int]]:
    """Yield each epoch of the last phase that has the metric, with the best epoch up to then."""
    sign = direction(metric)
    best_epoch, best = 0, float("-inf")
    for record in history:
        value = record["metrics"].get(metric)
        if record["last_phase"] and value is not None:
            if sign * value > best:
                best_epoch, best = record["epoch"], sign * value
            yield record["epoch"], best_epoch

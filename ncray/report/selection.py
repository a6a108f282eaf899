"""The rules that choose a trial's epoch and its cutoff after the fact, and the words for them."""

import re
from collections.abc import Collection

from ncray.analysis.display import RAW, DisplayNames
from ncray.core.errors import InputError, unknown
from ncray.scoring import cutoffs
from ncray.scoring.cutoffs import OperatingPoint
from ncray.scoring.names import EARLY_STOP, EPOCH_RULES, LAST, Metric, direction, split_of
from ncray.store.plan import Cell, Plan


def checked_rule(given: str, recorded: Collection[str]) -> str:
    """Return the value of `--select`, or raise `InputError` if that rule cannot select an epoch."""
    held_out = [name for name in recorded if split_of(name) in ("val", "test") and direction(name)]
    valid = {LAST, EARLY_STOP, *held_out, *(name for name in EPOCH_RULES if name in recorded)}
    if given not in valid:
        raise InputError(f"--select: {unknown('rule', given, valid)}")
    return given


def checked_operating_point(given: str, plan: Plan) -> OperatingPoint:
    """Parse `--operating-point`. A target is written as in a sweep file, or as `sensitivity=0.9`."""
    target = re.fullmatch(r"\{? *(\w+) *[:=] *([0-9]*\.?[0-9]+) *\}?", given.strip())
    point = cutoffs.checked({target[1]: float(target[2])} if target else given, "--operating-point")
    if all(len(cell.class_names) != 2 for cell in plan.cells):
        raise InputError("--operating-point needs two classes, and the data has more")
    return point


def is_oracle(rule: str) -> bool:
    """Whether the rule chooses the epoch on test data."""
    return split_of(rule) == "test"


def describe(rule: str, cell: Cell, names: DisplayNames = RAW) -> str:
    """The epoch that the rule selects, in words."""
    if rule == LAST:
        return "the last epoch"
    if rule == EARLY_STOP:
        return "the epoch at which early stopping was triggered, or else the last"
    best = f"the epoch with the {'highest' if direction(rule) > 0 else 'lowest'} {names.metric(rule)}"
    if is_oracle(rule):
        return f"{best} (an oracle: chosen on test data, so the scores are optimistic)"
    if split_of(rule) != "val":
        return best
    labels = ", with its bias labels" if Metric.parse(rule).is_by_group else ""
    return f"{best} ({cell.validation} validation data{labels})"

"""The rules that choose a trial's epoch and its cutoff after the fact, and the words for them."""

import re
from collections.abc import Collection

from ncray.core.errors import InputError, unknown
from ncray.report.measures import direction
from ncray.results.history import EARLY_STOP, HIGHER_IS_BETTER, LAST
from ncray.results.knowledge import reads_groups
from ncray.results.names import RAW, Names
from ncray.results.plan import Cell, Plan
from ncray.scoring import cutoffs
from ncray.scoring.cutoffs import OperatingPoint


def checked_rule(given: str, recorded: Collection[str]) -> str:
    held_out = [name for name in recorded if name.startswith(("val/", "test/")) and direction(name)]
    valid = {LAST, EARLY_STOP, *held_out, *(name for name in HIGHER_IS_BETTER if name in recorded)}
    if given not in valid:
        raise InputError(f"--select: {unknown('rule', given, valid)}")
    return given


def checked_operating_point(given: str, plan: Plan) -> OperatingPoint:
    """A target may be written as in a sweep file, or as `sensitivity=0.9`."""
    target = re.fullmatch(r"\{? *(\w+) *[:=] *([0-9]*\.?[0-9]+) *\}?", given.strip())
    point = cutoffs.checked({target[1]: float(target[2])} if target else given, "--operating-point")
    if all(len(cell.class_names) != 2 for cell in plan.cells):
        raise InputError("--operating-point needs two classes, and the data has more")
    return point


def is_oracle(rule: str) -> bool:
    return rule.startswith("test/")


def describe(rule: str, cell: Cell, names: Names = RAW) -> str:
    if rule == LAST:
        return "the last epoch"
    if rule == EARLY_STOP:
        return "the epoch at which early stopping was triggered, or else the last"
    best = f"the epoch with the {'highest' if direction(rule) > 0 else 'lowest'} {names.metric(rule)}"
    if is_oracle(rule):
        return f"{best} (an oracle: chosen on test data, so the scores are optimistic)"
    if not rule.startswith("val/"):
        return best
    return (
        f"{best} ({cell.validation} validation data{', with its bias labels' if reads_groups(rule) else ''})"
    )

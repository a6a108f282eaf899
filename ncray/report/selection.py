"""The rules that choose a trial's epoch after the fact, and the words for them."""

from collections.abc import Collection

from ncray.core.errors import InputError, unknown
from ncray.report.measures import direction
from ncray.results.history import EARLY_STOP, HIGHER_IS_BETTER, LAST, NEED_BIAS_LABELS
from ncray.results.plan import Cell


def checked_rule(given: str, recorded: Collection[str]) -> str:
    held_out = [name for name in recorded if name.startswith(("val/", "test/")) and direction(name)]
    valid = {LAST, EARLY_STOP, *held_out, *(name for name in HIGHER_IS_BETTER if name in recorded)}
    if given not in valid:
        raise InputError(f"--select: {unknown('rule', given, valid)}")
    return given


def is_oracle(rule: str) -> bool:
    return rule.startswith("test/")


def describe(rule: str, cell: Cell) -> str:
    if rule == LAST:
        return "the last epoch"
    if rule == EARLY_STOP:
        return "the epoch at which early stopping was triggered, or else the last"
    best = f"the epoch with the {'highest' if direction(rule) > 0 else 'lowest'} {rule}"
    if is_oracle(rule):
        return f"{best} (an oracle: chosen on test data, so the scores are optimistic)"
    if not rule.startswith("val/"):
        return best
    by_group = rule in NEED_BIAS_LABELS or rule.endswith("_gap") or rule.count("/") > 1
    return f"{best} ({cell.validation} validation data{', with its bias labels' if by_group else ''})"

"""What a cell's numbers knew of the bias labels."""

from ncray.results.history import EARLY_STOP, NEED_BIAS_LABELS
from ncray.results.plan import Cell, Plan

TRAINING, SELECTION, NOWHERE = "in training", "in selection only", "nowhere"


def reads_groups(rule: str) -> bool:
    """Whether a metric such as `val/acc_unbiased` or `val/f1/female` needs its split's bias labels."""
    name = rule.replace("test/", "val/")
    return name in NEED_BIAS_LABELS or name.endswith("_gap") or name.count("/") > 1


def use_of_bias_labels(cell: Cell, select: str, plan: Plan) -> str:
    """`select` is the rule for the epoch shown. Balancing a split takes bias labels too."""
    if cell.bias_labels:
        return TRAINING
    rules, stopping = [select, *_search_metrics(cell, plan)], cell.settings["early_stopping"]
    if stopping and (select == EARLY_STOP or not stopping["train_on"]):
        rules.append(stopping["monitor"])
    is_balanced = {"val": cell.validation == "unbiased", "test": cell.ratio_means is not None}
    knew = any(reads_groups(rule) or is_balanced.get(rule.partition("/")[0]) for rule in rules)
    return SELECTION if knew else NOWHERE


def _search_metrics(cell: Cell, plan: Plan) -> list[str]:
    """`best.yaml` does not say what its search ranked by, so the dataset's usual score is assumed there."""
    if not cell.searched:
        return []
    alike = [
        search.rule.metric
        for search in plan.searches
        if (search.candidates[0].dataset, search.candidates[0].method) == (cell.dataset, cell.method)
    ]
    return alike or [f"val/{cell.headline}"]

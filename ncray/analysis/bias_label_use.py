"""Whether a cell's numbers rest on bias labels: in training, in selection only, or nowhere."""

from ncray.scoring.names import EARLY_STOP, Metric, is_metric
from ncray.store.plan import Cell, Plan

TRAINING, SELECTION, NOWHERE = "in training", "in selection only", "nowhere"


def use_of_bias_labels(cell: Cell, select: str, plan: Plan) -> str:
    """Return TRAINING, SELECTION or NOWHERE. `select` is the rule that chooses the epoch shown."""
    if cell.bias_labels:
        return TRAINING
    searches = [
        (search.candidates[0], search.rule.metric)
        for search in (plan.searches if cell.searched else ())
        if (search.candidates[0].dataset, search.candidates[0].method) == (cell.dataset, cell.method)
    ]
    if cell.searched and not searches:  # `best.yaml` does not say whether its search used bias labels.
        return SELECTION
    by_search = any(_knew(first, first.select, metric) for first, metric in searches)
    return SELECTION if by_search or _knew(cell, select) else NOWHERE


def _knew(cell: Cell, select: str, *more: str) -> bool:
    """Whether these rules, or the early stop, rest on bias labels. Any score on a balanced split does."""
    rules, stopping = [select, *more], cell.settings["early_stopping"]
    if stopping and (select == EARLY_STOP or not stopping["train_on"]):
        rules.append(stopping["monitor"])
    is_balanced = {"val": cell.validation == "unbiased", "test": cell.ratio_means is not None}
    metrics = map(Metric.parse, filter(is_metric, rules))
    return any(metric.is_by_group or is_balanced.get(metric.split) for metric in metrics)

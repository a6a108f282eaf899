"""Which stopping and selection rules a dataset's validation split can serve."""

from ncray.core.errors import InputError
from ncray.core.text import percent
from ncray.data.dataset import ALIGNED_ONLY, NO_VALIDATION, UNLABELLED, Facts
from ncray.results.history import LAST
from ncray.scoring.names import Metric, Needs
from ncray.sweep.points import GridPoint
from ncray.training.settings import Settings


def with_usable_rules(point: GridPoint, facts: Facts, notes: list[str]) -> Settings:
    settings, stated = point.settings, point.subgrid.stated
    name, ratio, stopping = settings.dataset["name"], settings.bias_ratio, settings.early_stopping
    where = name if ratio is None or facts.validation == NO_VALIDATION else f"{name} at {percent(ratio)}"
    if stopping and (lack := lack_of(stopping.monitor, facts)):
        raise InputError(f"early_stopping cannot monitor {stopping.monitor}: {where} has {lack}")
    lack = lack_of(settings.select, facts)
    if not lack and facts.validation == ALIGNED_ONLY and settings.select.startswith("val/"):
        # Any such rule would reward the shortcut, so it is kept only if the user asked for it.
        if "select" in stated:
            notes.append(
                f"{where} has no conflicting validation sample, so {settings.select} favours the shortcut."
            )
        else:
            lack = "no conflicting validation sample"
    if not lack:
        return settings
    notes.append(f"{where} has {lack}, so the last epoch is selected.")
    return settings.model_copy(update={"select": LAST})


def lack_of(metric: str, facts: Facts) -> str | None:
    """What the validation split lacks for this metric, or `None` if the metric can be computed."""
    if facts.validation == NO_VALIDATION and metric.startswith("val/"):
        return "no validation split"
    needs = Metric.parse(metric).facts.needs
    if Needs.BIAS_LABELS in needs and (facts.bias_labels != "true" or facts.validation == UNLABELLED):
        return "no bias labels"
    if Needs.TIE in needs and not facts.tied:
        return "no group tied to a class"
    if Needs.CONFLICTING in needs and facts.validation == ALIGNED_ONLY:
        return "no conflicting validation sample"
    return None

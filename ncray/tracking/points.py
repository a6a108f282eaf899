"""What a trial's MLflow run should hold."""

from typing import NamedTuple

from ncray.store.plan import Trial, percent
from ncray.store.trial_state import TrialState

# Few enough that MLflow's chart page stays readable. The trial folders have the rest.
_CURVES = (
    *("train/nc1", "train/nc2", "train/nc3", "train/nc4"),
    *("train/objective", "train/loss", "val/loss", "test/loss"),
    *("val/acc_unbiased", "test/acc_unbiased", "test/acc_aligned", "test/acc_conflicting"),
)


class Point(NamedTuple):
    value: float
    milliseconds: int


def points(state: TrialState) -> dict[tuple[str, int], Point]:
    """By metric and step. An undefined value is left out."""
    headline = state.trial.cell.headline
    curves = dict.fromkeys((*_CURVES, f"val/{headline}", f"test/{headline}"))
    rows = [(record, {name: record["metrics"].get(name) for name in curves}) for record in state.history]
    if selected := state.selected():
        scores = selected["metrics"] | {"epoch": selected["epoch"]}
        rows.append((selected, {f"selected/{name}": value for name, value in scores.items()}))
    return {
        (name, record["epoch"]): Point(float(value), int(record["timestamp"] * 1000))
        for record, values in rows
        for name, value in values.items()
        if value is not None
    }


def params(trial: Trial) -> dict[str, str]:
    """Only what the key fixes, since MLflow never lets a param change."""
    cell = trial.cell
    named = {
        "dataset": cell.dataset,
        "model": cell.model,
        "bias_ratio": cell.bias_ratio,
        "method": cell.method,
    }
    details = {name: value for name, value in cell.details.items() if name != "select"}
    return {name: str(value) for name, value in (named | {"seed": trial.seed} | details).items()}


def run_name(trial: Trial) -> str:
    cell = trial.cell
    return f"{cell.method} {percent(cell.bias_ratio)} seed {trial.seed} ({cell.dataset}, {cell.model})"

"""The metrics, params and name of an MLflow run, for a trial or for the mean of a cell's seeds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ncray.core.text import percent
from ncray.results.plan import Cell, flatten, group_keys
from ncray.results.trial_state import TrialState

# Only these curves are logged, so that MLflow's chart page stays readable. The trial folders have all.
_CURVES = (
    *("train/nc1", "train/nc2", "train/nc3", "train/nc4"),
    *("train/objective", "train/loss", "val/loss", "test/loss"),
    *("val/acc_unbiased", "test/acc_unbiased", "test/acc_aligned", "test/acc_conflicting"),
)


class Point(NamedTuple):
    value: float
    milliseconds: int


def points(state: TrialState) -> dict[tuple[str, int], Point]:
    """A trial's values by metric and step. Undefined values are left out."""
    cell = state.trial.cell
    groups = group_keys(cell.group_names) if cell.relabelled_group is not None else []
    by_group = (f"{name}/{group}" for name in ("train/nc1", "test/f1") for group in groups)
    curves = dict.fromkeys((*_CURVES, f"val/{cell.headline}", f"test/{cell.headline}", *by_group))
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


def mean_points(seeds: Sequence[TrialState]) -> dict[tuple[str, int], Point]:
    """Average over seeds. A curve has only the epochs that all seeds have, so it ends with the shortest.

    A selected score is the mean of the seeds that have it, as in the tables.
    """
    gathered = defaultdict(list)
    for state in seeds:
        for (name, step), point in points(state).items():
            gathered[name, 0 if name.startswith("selected/") else step].append(point)
    return {
        (name, step): Point(fmean(point.value for point in own), max(point.milliseconds for point in own))
        for (name, step), own in gathered.items()
        if step == 0 or len(own) == len(seeds)
    }


def params(cell: Cell, seed: int | str) -> dict[str, str]:
    """Only settings that are in the key, because MLflow never lets a param change."""
    named = {
        "dataset": cell.dataset,
        "model": cell.model,
        "bias_ratio": cell.bias_ratio,
        "method": cell.method,
    }
    shown = ("dataset", "train.model", "bias_ratio", "method")
    details = {name: value for name, value in flatten(cell.identity).items() if name not in shown}
    # A name may hold the user's own text, such as a column's heading, and MLflow allows few characters.
    every = named | {"seed": seed} | details
    return {re.sub(r"[^\w. -]", "_", name): str(value) for name, value in every.items()}


def run_name(cell: Cell, seed: str, swept: Sequence[str]) -> str:
    """The distinguishing words come first, because MLflow's lists truncate long names."""
    shown = cell.spell(dict.fromkeys([*cell.drawn, *swept]))
    name = " ".join([cell.method, percent(cell.bias_ratio), seed, *shown])
    return f"{name[:180]} ({cell.dataset}, {cell.model})"

"""The metrics and params of an MLflow run, for a trial or for the mean of a cell's seeds."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from ncray.analysis.prediction_scores import Stored
from ncray.scoring.names import Metric
from ncray.store.history import Epoch, of_measures
from ncray.store.plan import Cell, flatten, group_keys
from ncray.store.trial_state import TrialState

SELECTED = "selected/"
_LONGEST_KEY = 240  # MLflow allows 250 characters, and a suffix may follow.
# Only these curves are logged, so that MLflow's chart page stays readable. The trial folders have all.
_CURVES = (
    *("train/nc1", "train/nc2", "train/nc3", "train/nc4"),
    *(f"{split}/nc{number}" for split in ("val", "test") for number in range(1, 5)),
    *(f"train/nc{number}_{kind}" for number in (1, 4) for kind in ("aligned", "conflicting")),
    "test/nc1_bias",
    *("train/objective", "train/loss", "val/loss", "test/loss"),
    *("val/acc_unbiased", "test/acc_unbiased", "test/acc_aligned", "test/acc_conflicting"),
)


class Point(NamedTuple):
    value: float
    milliseconds: int


Points = dict[tuple[str, int], Point]  # By metric name and step.


def points(state: TrialState) -> Points:
    """A trial's values by metric and step. Undefined values are left out."""
    cell = state.trial.cell
    groups = group_keys(cell.group_names) if cell.relabelled_group is not None else []
    by_group = (f"{name}/{group}" for name in ("train/nc1", "test/f1") for group in groups)
    curves = dict.fromkeys(
        (*_CURVES, f"val/{cell.headline}", f"test/{cell.headline}", cell.table_metric, *by_group)
    )
    rows = [
        (
            record,
            {
                name: record["metrics"].get(name)
                for name in (*curves, *record.get("logged", ()), *of_measures(record))
            },
        )
        for record in state.history
    ]
    if selected := state.selected():
        scores = selected["metrics"] | {"epoch": selected["epoch"]}
        rows.append((selected, {SELECTED + name: value for name, value in scores.items()}))
    return _points(rows)


def added_points(state: TrialState, stored: Stored) -> Points:
    """The scores of the trial's stored predictions, at the selected epoch.

    An outside set's overall scores are also given without the prefix `selected/`.
    """
    if (selected := state.selected()) is None:
        return {}
    scores = stored.scores(state.trial).get(selected["epoch"], {})
    overall = (metric for metric in map(Metric.parse, scores) if not (metric.attribute or metric.group))
    bare = [str(metric) for metric in overall if metric.split in stored.outside_names]
    named = {SELECTED + name: value for name, value in scores.items()}
    return _points([(selected, named | {name: scores[name] for name in bare})])


def mean_of_added(seeds: Sequence[TrialState], stored: Stored) -> Points:
    """The mean of `added_points` over seeds, at step 0."""
    gathered = defaultdict(list)
    for state in seeds:
        for (name, _), point in added_points(state, stored).items():
            gathered[name, 0].append(point)
    return {place: _mean(seed_points) for place, seed_points in gathered.items()}


def _mean(seed_points: Sequence[Point]) -> Point:
    return Point(
        fmean(point.value for point in seed_points), max(point.milliseconds for point in seed_points)
    )


def _points(rows: Sequence[tuple[Epoch, dict[str, float | None]]]) -> Points:
    return {
        (name, record["epoch"]): Point(float(value), int(record["timestamp"] * 1000))
        for record, values in rows
        for name, value in values.items()
        if value is not None
    }


def mean_points(seeds: Sequence[TrialState]) -> Points:
    """Average over seeds. A curve has only the epochs that all seeds have, so it ends with the shortest.

    A selected score is the mean of the seeds that have it, as in the tables.
    """
    gathered = defaultdict(list)
    for state in seeds:
        for (name, step), point in points(state).items():
            gathered[name, 0 if name.startswith(SELECTED) else step].append(point)
    return {
        (name, step): _mean(seed_points)
        for (name, step), seed_points in gathered.items()
        if step == 0 or len(seed_points) == len(seeds)
    }


def params(cell: Cell, seed: int | str) -> dict[str, str]:
    """A run's params: only the settings that are in the key, because MLflow never lets a param change."""
    named = {
        "dataset": cell.dataset,
        "model": cell.model,
        "bias_ratio": cell.bias_ratio,
        "method": cell.method,
    }
    shown = ("dataset", "train.model", "bias_ratio", "method")
    details = {name: value for name, value in flatten(cell.identity).items() if name not in shown}
    return _with_valid_keys(named | {"seed": seed} | details)


def _with_valid_keys(settings: Mapping[str, object]) -> dict[str, str]:
    """The settings as text, under distinct keys that MLflow accepts.

    A name may hold the user's text, such as a group's name, and MLflow allows few characters.
    """
    plain = {name: re.sub(r"[^\w. -]", "_", name)[:_LONGEST_KEY] for name in settings}
    uses = Counter(key.casefold() for key in plain.values())  # MySQL ignores case.
    return {
        key if uses[key.casefold()] == 1 else f"{key}-{zlib.crc32(name.encode()):08x}": str(settings[name])
        for name, key in plain.items()
    }

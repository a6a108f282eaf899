"""The frames of `Results.predictions`, `Results.guesses` and `Results.intervals`."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ncray.analysis.intervals import Intervals, Models
from ncray.analysis.layout import baseline_column, check_baseline, layouts
from ncray.analysis.prediction_scores import Stored
from ncray.core.errors import InputError, unknown
from ncray.core.text import plural, some
from ncray.scoring.bootstrap import Interval
from ncray.scoring.cohort import probabilities
from ncray.scoring.names import EARLY_STOP, LAST, Metric
from ncray.store.marks import Marks
from ncray.store.plan import Cell

_FIRST_COLUMNS = ["trial", "id", "patient", "label", "group"]
_OF_GUESSES = ["trial", "split", *Marks._fields]
_SATURATED = "Some values of p1 have rounded to 1. To get the tables' AUROC and AUPRC, rank by p1 / p0."


def shown_epochs(results: pd.DataFrame, select: str | None = None) -> dict[str, int]:
    """Each finished trial's epoch: the selected one, or that of a stage."""
    if select not in (None, LAST, EARLY_STOP):
        raise InputError(unknown("stage", select, (LAST, EARLY_STOP)))
    done = results[results["status"] == "done"].set_index("trial")
    stages = {None: done["epoch"], LAST: done["epochs_run"], EARLY_STOP: done["stop_epoch"]}
    epochs = stages[select].fillna(done["epochs_run"]) if select else stages[select].dropna()
    return {str(key): int(epoch) for key, epoch in epochs.items()}


def lack_note(keys: Iterable[str], split: str) -> str:
    """The message for trials that have no predictions on this split."""
    lacking = list(keys)
    command = "ncray predictions" if split in ("val", "test") else "ncray evaluate"
    return (
        f"{plural(len(lacking), 'finished trial')} had no {split} predictions for the epoch asked for: "
        f"{some(lacking, 10)}. `{command}` computes them, if the weights of that epoch were kept."
    )


def check_split(stored: Stored, split: str) -> None:
    if split not in (splits := ["val", *stored.test_sets]):
        raise InputError(unknown("split", split, splits))


def chosen_trials(stored: Stored, finished: Collection[str], trial: str | None) -> list[str]:
    """The keys of the finished trials, or that of `trial` if it is one of them."""
    if trial is not None and trial not in finished:
        cause = "has not finished" if trial in stored.trials else "is not in the sweep"
        raise InputError(f"the trial {trial!r} {cause}. The keys are in results.csv.")
    return list(finished) if trial is None else [trial]


def guess_frame(by_trial: Mapping[str, Mapping[str, Marks]]) -> pd.DataFrame:
    """The frame of `Results.guesses`, from each trial's marks by split."""
    if lacking := [key for key, marks in by_trial.items() if not marks]:
        whose = f"{plural(len(lacking), 'trial')}: {some(lacking, 10)}"
        warnings.warn(f"This folder has no finished bias guesser for {whose}.", stacklevel=3)
    frames = [
        pd.DataFrame({"trial": key, "split": split} | marks._asdict())
        for key, by_split in by_trial.items()
        for split, marks in by_split.items()
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_OF_GUESSES)


def prediction_frame(
    stored: Stored, epochs: Mapping[str, int], trial: str | None, split: str
) -> pd.DataFrame:
    """The frame of `Results.predictions`, for one trial or for all those in `epochs`."""
    check_split(stored, split)
    frames = {key: _of_trial(stored, key, epochs[key], split) for key in chosen_trials(stored, epochs, trial)}
    if lacking := [key for key, frame in frames.items() if frame is None]:
        if trial is not None:
            raise InputError(lack_note(lacking, split))
        warnings.warn(lack_note(lacking, split), stacklevel=3)
    present = [frame for frame in frames.values() if frame is not None]
    if not present:
        return pd.DataFrame(columns=_FIRST_COLUMNS)
    if any("p2" not in rows and (rows["p1"][rows["label"] == 0] == 1).any() for rows in present):
        warnings.warn(_SATURATED, stacklevel=3)
    frame = pd.concat(present, ignore_index=True)
    return frame[sorted(frame.columns, key=lambda name: name.startswith("audit."))]


def _of_trial(stored: Stored, key: str, epoch: int, split: str) -> pd.DataFrame | None:
    def named(names: Iterable[str], groups_n: Any) -> Any:
        return pd.array(np.array([*names, None], object)[groups_n], "string")  # Group −1 picks the `None`.

    trial = stored.trials[key]
    samples, predicted = stored.samples_of(trial, split), stored.predictions(trial, split).get(split)
    if samples is None or predicted is None or epoch not in predicted.logits:
        return None
    patients = pd.array([patient or None for patient in samples.patients.tolist()], "string")
    who = (key, samples.ids, patients, predicted.labels, named(samples.group_names, predicted.groups))
    return pd.DataFrame(
        dict(zip(_FIRST_COLUMNS, who, strict=True))
        | {f"p{k}": p_n for k, p_n in enumerate(probabilities(predicted.logits[epoch]).T)}
        | {
            f"audit.{name}": named(grouping.group_names.values(), grouping.groups_n)
            for name, grouping in samples.groupings.items()
        }
    )


def interval_rows(
    stored: Stored, epochs: Mapping[str, int], metric: Metric, baseline: str | None
) -> Iterator[dict[str, Any]]:
    """A row for each cell of the plan. Its baseline is the one in its row of the report's tables."""

    def models(cell: Cell) -> Models:
        return {seed: (key, epochs[key]) for seed, key in cell.trials.items() if key in epochs}

    intervals, tables, bases = Intervals(stored), layouts(stored.plan), dict[int, Cell]()
    of_both_classes = metric._replace(score="auroc_gap" if metric.is_gap else "auroc")
    if baseline is not None:
        check_baseline(tables, baseline, "baseline")
    for layout in tables:
        column = baseline_column(layout, baseline)
        for row, numbers in layout.rows.items():
            for number in numbers.values() if column in numbers else ():
                bases.setdefault(number, layout.cells[row][column])
    for number, cell in enumerate(stored.plan.cells):
        cell_models, base, difference = models(cell), bases.get(number), Interval(0)
        if base and base is not cell:
            difference = intervals.of_difference(cell_models, models(base), metric)
        yield {
            "metric": str(metric),
            **intervals.of(cell_models, metric)._asdict(),
            "few_positives": "positives" in intervals.few(cell_models, of_both_classes),
            "baseline": base and base.method,
            "difference": difference.mean,
            "difference_low": difference.low,
            "difference_high": difference.high,
        }

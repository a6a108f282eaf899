"""A sweep's three pandas frames, built from its trial folders alone."""

import gc
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ncray.analysis.prediction_scores import Stored
from ncray.analysis.statistics import over_seeds
from ncray.core.errors import InputError
from ncray.core.own_files import file_stamp
from ncray.scoring.names import is_metric
from ncray.store.history import Epoch, of_measures
from ncray.store.memo import Memo
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial, varying
from ncray.store.trial_state import TrialState


@dataclass(frozen=True, eq=False)
class Frames:
    """A sweep's results as pandas frames."""

    results: pd.DataFrame  # A row per trial, at the trial's selected epoch.
    history: pd.DataFrame  # A row per trial and epoch.
    summary: pd.DataFrame  # A row per cell (the trials that differ only in seed) and metric.
    _source: Stored | None = field(default=None, repr=False)

    @property
    def _stored(self) -> Stored:
        if self._source is None:
            raise InputError("these results belong to no output folder. Get them from ncray.load.")
        return self._source


class Reading(NamedTuple):
    """What the frames need from one trial's folder."""

    outcome: dict[str, Any]  # The trial's columns of results.csv, from `status` to `device`.
    workers: int | None
    selected: dict[str, float | None]  # The metrics of the selected epoch.
    epochs: list[list[Any]]  # Each epoch's number, its phase, and whether that is the last phase.
    metrics: list[str]
    measures: list[str]  # The metrics that users' measures gave.
    values_em: NDArray[np.float64]  # A row for each epoch, and a column for each metric.
    checksum: int  # Covers all of the above.


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would spend a fifth of the time scanning parsed JSON for cycles."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_gc_paused()
def collect(plan: Plan, folder: OutputFolder, saves: bool = True) -> Frames:
    """Build the frames from the plan's trial folders. With `saves`, memos are kept for the next reader."""
    stored = Stored(plan, folder, saves=saves)
    settings_of = _settings_shown(plan)
    trials, descriptions, readings = [], [], []
    for trial in plan.trials():
        readings.append(reading := _read_trial(trial, folder, saves))
        workers, epoch = reading.workers or trial.cell.workers, reading.outcome["epoch"]
        described = {"trial": trial.key} | _names(trial.cell) | {"seed": trial.seed, "workers": workers}
        settings = settings_of(trial.cell)
        scores = stored.scores(trial).get(epoch, {}) | reading.selected if epoch else {}
        trials.append(described | reading.outcome | settings | scores)
        descriptions.append(described | settings)
        stored.checksums[trial.key] = reading.checksum
        stored.measures |= dict.fromkeys(reading.measures)

    results = _frame(trials).astype({"bias_ratio": float, "epoch": "Int64", "stop_epoch": "Int64"})
    history = _history(readings, pd.DataFrame(descriptions))
    workers_of = dict(zip(results["trial"], results["workers"], strict=True))
    cells = pd.DataFrame(
        _names(cell)
        | {"workers": _common({workers_of[key] for key in cell.trials.values()}), "select": cell.select}
        | settings_of(cell)
        | {"seeds": len(cell.trials)}
        for cell in plan.cells
    )
    summary = cells.join(cell_statistics(plan, results).reset_index("metric")).reset_index(drop=True)
    return Frames(results, history, summary, stored)


def _settings_shown(plan: Plan) -> Callable[[Cell], dict[str, Any]]:
    """Return a function that gives a cell's columns for the settings that vary, and for any ablations."""
    differing = [*varying(plan.cells), *(name for cell in plan.cells for name in cell.searched)]
    swept = [name for name in dict.fromkeys(differing) if name not in ("workers", "select")]
    changes = {each.trial: str(each) for cell in plan.cells for each in cell.ablations}

    def of(cell: Cell) -> dict[str, Any]:
        change = next((changes[key] for key in cell.trials.values() if key in changes), None)
        ablation = {"ablation": None if cell.tables else change} if changes else {}
        return {name: cell.details_as_drawn.get(name) for name in swept} | ablation

    return of


def _history(readings: Sequence[Reading], trials: pd.DataFrame) -> pd.DataFrame:
    """Build the history frame. `trials` has one row of descriptive columns for each reading."""
    metrics = sorted({name for reading in readings for name in reading.metrics})
    column = {name: place for place, name in enumerate(metrics)}
    lengths = [len(reading.epochs) for reading in readings]
    values = np.full((sum(lengths), len(metrics)), np.nan, order="F")
    for reading, end in zip(readings, accumulate(lengths), strict=True):
        metric_columns = [column[name] for name in reading.metrics]
        values[end - len(reading.epochs) : end, metric_columns] = reading.values_em
    described = trials.loc[trials.index.repeat(lengths)].reset_index(drop=True)
    epochs = [epoch for reading in readings for epoch in reading.epochs]
    places = pd.DataFrame(epochs, columns=["epoch", "phase", "last_phase"])
    described.insert(1, "epoch", places.pop("epoch"))
    return pd.concat([described, places, pd.DataFrame(values, columns=metrics, copy=False)], axis=1)


def cell_statistics(plan: Plan, results: pd.DataFrame) -> pd.DataFrame:
    """Statistics over seeds, indexed by cell number and metric. A cell with no finished trial has n = 0."""
    metrics = dict.fromkeys([*_metrics(results), *(cell.table_metric for cell in plan.cells)])
    cells = [number for number, cell in enumerate(plan.cells) for _ in cell.trials]
    return over_seeds(results.reindex(columns=list(metrics)), cells)


def _common(values: set[int]) -> int | None:
    return values.pop() if len(values) == 1 else None


def _names(cell: Cell) -> dict[str, Any]:
    return {
        "dataset": cell.dataset,
        "model": cell.model,
        "bias_ratio": cell.bias_ratio,
        "method": cell.method,
    }


def _metrics(frame: pd.DataFrame) -> list[str]:
    return sorted(filter(is_metric, frame.columns))


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Put the metrics last and sort them, so that the columns do not depend on which trial ended first."""
    frame = pd.DataFrame(rows)
    metrics = _metrics(frame)
    return frame.drop(columns=metrics).join(frame[metrics].astype(float))


def _read_trial(trial: Trial, folder: OutputFolder, saves: bool) -> Reading:
    trial_folder, cell = folder.trial(trial.key), trial.cell
    stamps = [
        file_stamp(path)
        for path in (
            trial_folder.history_file,
            trial_folder.result_file,
            trial_folder.names_file,
            trial_folder.measured,
        )
    ]
    rules = [cell.select, cell.epochs, cell.skipped, cell.class_names, cell.group_names, trial.guesser]
    memo = Memo(trial_folder.saved_reading, stamps, rules, cell.measures)
    if (content := memo.read()) is None:
        state = TrialState.read(trial, folder)
        content = _packed(state)
        if saves and state.status == "done":
            memo.write(content)
    return _unpacked(content)


def _packed(state: TrialState) -> bytes:
    """Pack a trial's `Reading` for its memo: a line of JSON, and then the history's values as bytes."""
    metrics, values_em = _values(state.history)
    selected, result = state.selected(), state.result
    outcome = {
        "status": state.status,
        "epoch": selected and selected["epoch"],
        "epochs_run": len(state.history),
        "stop_reason": state.reason or (result and result.stop_reason),
        "stop_epoch": result and result.stop_epoch,
        "select": state.trial.cell.select,
        "caveat": result and result.caveat,
        "device": result and result.device,
    }
    epochs = [[record["epoch"], record["phase"], record["last_phase"]] for record in state.history]
    measures = [*dict.fromkeys(name for record in state.history for name in of_measures(record))]
    about = [
        outcome,
        result and result.workers,
        selected["metrics"] if selected else {},
        epochs,
        metrics,
        measures,
    ]
    return json.dumps(about).encode() + b"\n" + values_em.tobytes()


def _values(history: Sequence[Epoch]) -> tuple[list[str], NDArray[np.float64]]:
    """The history's metrics, sorted, and their values by epoch. One that is null or absent is NaN."""
    # Epochs with the same metrics are converted together, which is much faster.
    rows_by_names = defaultdict(list)
    for row, record in enumerate(history):
        rows_by_names[tuple(record["metrics"])].append(row)
    metrics = sorted(set(chain.from_iterable(rows_by_names)))
    column = {name: place for place, name in enumerate(metrics)}
    values_em = np.full((len(history), len(metrics)), np.nan, "<f8")
    for names, rows in rows_by_names.items():
        values = chain.from_iterable(history[row]["metrics"].values() for row in rows)
        block = np.fromiter(values, float, len(rows) * len(names)).reshape(len(rows), len(names))
        values_em[np.ix_(rows, [column[name] for name in names])] = block
    return metrics, values_em


def _unpacked(content: bytes) -> Reading:
    about, _, values = content.partition(b"\n")
    outcome, workers, selected, epochs, metrics, measures = json.loads(about)
    values_em = np.frombuffer(values, "<f8").reshape(len(epochs), len(metrics))
    return Reading(outcome, workers, selected, epochs, metrics, measures, values_em, zlib.crc32(content))

"""A sweep's three pandas frames, built from its trial folders alone."""

import gc
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ncray.core import files
from ncray.core.errors import InputError, unknown
from ncray.results import queries
from ncray.results.csv_files import write_frame
from ncray.results.flaws import flaw_notes
from ncray.results.history import Epoch
from ncray.results.output_folder import TABLES, OutputFolder
from ncray.results.plan import Cell, Plan, varying
from ncray.results.statistics import over_seeds
from ncray.results.stored import Stored
from ncray.results.trial_state import TrialState
from ncray.scoring.names import Metric


@dataclass(frozen=True, eq=False)
class Results:
    results: pd.DataFrame  # It has a row per trial, at the trial's selected epoch.
    history: pd.DataFrame  # It has a row per trial and epoch.
    summary: pd.DataFrame  # It has a row per cell (the trials that differ only in seed) and metric.
    _source: Stored | None = field(default=None, repr=False)

    def predictions(
        self, trial: str | None = None, split: str = "test", *, select: str | None = None
    ) -> pd.DataFrame:
        """A row for each sample of each finished trial, or of one: `p0`, `p1`, ... are its probabilities.

        `split` is val, test or the name of an outside set. `select` is `last` or `early_stop`, for a stage
        that the trials kept. A warning names the trials that have no such predictions.
        """
        epochs = queries.shown_epochs(self.results, select)
        return queries.prediction_frame(self._stored, epochs, trial, split)

    def intervals(self, metric: str, *, baseline: str | None = None) -> pd.DataFrame:
        """A row for each cell, with the `mean`, `low` and `high` of a 95% interval over patients and seeds.

        `difference`, `difference_low` and `difference_high` are those of the paired difference from the
        baseline, which is vanilla unless another method is named.
        """
        asked, epochs = Metric.parse(metric), queries.shown_epochs(self.results)
        queries.check_split(self._stored, asked.split)
        if lacking := [key for key, epoch in epochs.items() if not self._stored.has(key, epoch, asked.split)]:
            warnings.warn(queries.lack_note(lacking, asked.split), stacklevel=2)
        elif epochs and str(asked) not in self.results:
            raise InputError(unknown("metric", metric, _metrics(self.results)))
        cells = self.summary[self.summary["metric"] == self.summary["metric"][0]].loc[:, :"seeds"]
        rows = queries.interval_rows(self._stored, epochs, asked, baseline)
        found = cells.reset_index(drop=True).join(pd.DataFrame(rows))
        is_recorded = self.results.filter([str(asked)]).notna().any(axis=None)
        if is_recorded and not lacking and not found["n"].any():
            raise InputError(f"{asked} has no interval here, because the data has no true bias labels")
        return found

    @property
    def _stored(self) -> Stored:
        if self._source is None:
            raise InputError("these results belong to no output folder. Get them from ncray.load.")
        return self._source


def load(out: str | os.PathLike[str]) -> Results:
    """Read a sweep's output folder, finished or not. This needs no data and writes nothing."""
    folder = OutputFolder(out)
    loaded = collect(folder.plan(), folder, saves=False)
    for note in flaw_notes(loaded.results.query("status == 'pending'")["stop_reason"].dropna()):
        warnings.warn(note, stacklevel=2)
    return loaded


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
def collect(plan: Plan, folder: OutputFolder, saves: bool = True) -> Results:
    stored = Stored(plan, folder, saves=saves)
    differing = [*varying(plan.cells), *(name for cell in plan.cells for name in cell.searched)]
    swept = [name for name in dict.fromkeys(differing) if name not in ("workers", "select")]
    trials, descriptions, epochs = [], [], _Epochs()
    for trial in plan.trials():
        state = TrialState.read(trial, folder)
        workers = (state.result and state.result.workers) or trial.cell.workers
        described = {"trial": trial.key} | _names(trial.cell) | {"seed": trial.seed, "workers": workers}
        settings = {name: trial.cell.details_as_drawn.get(name) for name in swept}
        selected = state.selected()
        scores = stored.scores(trial).get(selected["epoch"], {}) | selected["metrics"] if selected else {}
        trials.append(described | _outcome(state, selected and selected["epoch"]) | settings | scores)
        descriptions.append(described | settings)
        epochs.add(state.history)

    results = _frame(trials).astype({"bias_ratio": float, "epoch": "Int64", "stop_epoch": "Int64"})
    history = epochs.frame(pd.DataFrame(descriptions))
    workers_of = dict(zip(results["trial"], results["workers"], strict=True))
    cells = pd.DataFrame(
        _names(cell)
        | {"workers": _common({workers_of[key] for key in cell.trials.values()}), "select": cell.select}
        | {name: cell.details_as_drawn.get(name) for name in swept}
        | {"seeds": len(cell.trials)}
        for cell in plan.cells
    )
    summary = cells.join(cell_statistics(plan, results).reset_index("metric")).reset_index(drop=True)
    return Results(results, history, summary, stored)


class _Epochs:
    """Every trial's history as arrays. A large sweep has tens of millions of values, too many for dicts."""

    def __init__(self) -> None:
        self._lengths: list[int] = []
        self._epoch_columns: list[tuple[int, str, bool]] = []
        # A block holds the metric names, first row and values of consecutive epochs with the same metrics.
        self._blocks: list[tuple[tuple[str, ...], int, NDArray[np.float64]]] = []

    def add(self, history: Sequence[Epoch]) -> None:
        start = len(self._epoch_columns)
        self._lengths.append(len(history))
        self._epoch_columns += [
            (record["epoch"], record["phase"], record["last_phase"]) for record in history
        ]
        for names, records in groupby((record["metrics"] for record in history), key=tuple):
            values = np.array([list(metrics.values()) for metrics in records], float)
            self._blocks.append((names, start, values))
            start += len(values)

    def frame(self, trials: pd.DataFrame) -> pd.DataFrame:
        """`trials` has one row of descriptive columns for each history that was added."""
        metrics = sorted({name for names, _, _ in self._blocks for name in names})
        column = {name: place for place, name in enumerate(metrics)}
        values = np.full((len(self._epoch_columns), len(metrics)), np.nan, order="F")
        for names, start, block in self._blocks:
            values[start : start + len(block), [column[name] for name in names]] = block
        described = trials.loc[trials.index.repeat(self._lengths)].reset_index(drop=True)
        places = pd.DataFrame(self._epoch_columns, columns=["epoch", "phase", "last_phase"])
        described.insert(1, "epoch", places.pop("epoch"))
        return pd.concat([described, places, pd.DataFrame(values, columns=metrics, copy=False)], axis=1)


def cell_statistics(plan: Plan, results: pd.DataFrame) -> pd.DataFrame:
    """Statistics over seeds, indexed by cell number and metric. A cell with no finished trial has n = 0."""
    metrics = dict.fromkeys([*_metrics(results), *(cell.table_metric for cell in plan.cells)])
    cells = [number for number, cell in enumerate(plan.cells) for _ in cell.trials]
    return over_seeds(results.reindex(columns=list(metrics)), cells)


def write_tables(results: Results, folder: OutputFolder) -> None:
    for name in TABLES:
        with files.replacing(folder.table(name)) as file:
            write_frame(getattr(results, name), file)


def _common(values: set[int]) -> int | None:
    return values.pop() if len(values) == 1 else None


def _names(cell: Cell) -> dict[str, Any]:
    return {
        "dataset": cell.dataset,
        "model": cell.model,
        "bias_ratio": cell.bias_ratio,
        "method": cell.method,
    }


def _outcome(state: TrialState, epoch: int | None) -> dict[str, Any]:
    return {
        "status": state.status,
        "epoch": epoch,
        "epochs_run": len(state.history),
        "stop_reason": state.reason or (state.result and state.result.stop_reason),
        "stop_epoch": state.result and state.result.stop_epoch,
        "select": state.trial.cell.select,
        "caveat": state.result and state.result.caveat,
        "device": state.result and state.result.device,
    }


def _metrics(frame: pd.DataFrame) -> list[str]:
    return sorted(name for name in frame.columns if "/" in name)


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Put the metrics last and sort them, so that the columns do not depend on which trial ended first."""
    frame = pd.DataFrame(rows)
    metrics = _metrics(frame)
    return frame.drop(columns=metrics).join(frame[metrics].astype(float))

"""A sweep's three frames, built from its trial folders alone."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ncray.report.statistics import over_seeds
from ncray.store import files
from ncray.store.output_folder import TABLES, OutputFolder
from ncray.store.plan import Cell, Plan, varying
from ncray.store.trial_state import TrialState


@dataclass(frozen=True, eq=False)
class Results:
    results: pd.DataFrame
    """A row per trial, at its selected epoch."""
    history: pd.DataFrame
    """A row per trial and epoch."""
    summary: pd.DataFrame
    """A row per cell (everything but the seed) and metric."""


def load(out: str | os.PathLike[str]) -> Results:
    """Read a sweep's output folder, finished or not. Needs no data and writes nothing."""
    folder = OutputFolder(out)
    return collect(folder.plan(), folder)


def collect(plan: Plan, folder: OutputFolder) -> Results:
    swept = [name for name in varying(plan.cells) if name not in ("workers", "select")]
    trials, epochs = [], []
    for trial in plan.trials():
        state = TrialState.read(trial, folder)
        workers = (state.result and state.result.workers) or trial.cell.workers
        described = {"trial": trial.key} | _names(trial.cell) | {"seed": trial.seed, "workers": workers}
        settings = {name: trial.cell.details.get(name) for name in swept}
        selected = state.selected()
        scores = selected["metrics"] if selected else {}
        trials.append(described | _outcome(state, selected and selected["epoch"]) | settings | scores)
        for record in state.history:
            place = {"trial": trial.key, "epoch": record["epoch"]}
            epochs.append(place | described | settings | {"phase": record["phase"]} | record["metrics"])

    results = _frame(trials).astype({"bias_ratio": float, "epoch": "Int64", "stop_epoch": "Int64"})
    history = _frame(epochs) if epochs else pd.DataFrame(columns=["trial", "epoch"])
    workers_of = dict(zip(results["trial"], results["workers"], strict=True))
    cells = pd.DataFrame(
        _names(cell)
        | {"workers": _common({workers_of[key] for key in cell.trials.values()}), "select": cell.select}
        | {name: cell.details.get(name) for name in swept}
        | {"seeds": len(cell.trials)}
        for cell in plan.cells
    )
    summary = cells.join(cell_statistics(plan, results).reset_index("metric")).reset_index(drop=True)
    return Results(results, history, summary)


def cell_statistics(plan: Plan, results: pd.DataFrame) -> pd.DataFrame:
    """By the cell's place in the plan, and metric. A cell with no finished trial shows as n = 0."""
    metrics = dict.fromkeys([*_metrics(results), *(f"test/{cell.headline}" for cell in plan.cells)])
    cells = [number for number, cell in enumerate(plan.cells) for _ in cell.trials]
    return over_seeds(results.reindex(columns=list(metrics)), cells)


def write_tables(results: Results, folder: OutputFolder) -> None:
    for name in TABLES:
        with files.replacing(folder.table(name)) as file:
            getattr(results, name).to_csv(file, index=False)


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
    }


def _metrics(frame: pd.DataFrame) -> list[str]:
    return sorted(name for name in frame.columns if "/" in name)


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Metrics come last, in an order that does not depend on which trial has ended first."""
    frame = pd.DataFrame(rows)
    metrics = _metrics(frame)
    return frame.drop(columns=metrics).join(frame[metrics].astype(float))

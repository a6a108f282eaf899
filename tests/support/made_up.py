"""Output folders whose numbers a test chooses, and reading the report's tables back."""

import pandas as pd

from ncray.results.trial_folder import TrialResult
from tests.support import helpers


def folder(out, sweep, epochs_of, stop_epoch=None, **cell_fields):
    """`epochs_of(trial)` gives each epoch's metrics, or nothing for a trial that has not begun."""
    made = helpers.fill(out, sweep, lambda _: False)
    plan = made.plan()
    plan.cells = [cell.model_copy(update=cell_fields) for cell in plan.cells]
    made.write_plan(plan)
    for trial in plan.trials():
        if epochs := epochs_of(trial):
            own = made.trial(trial.key)
            with own.claim():
                own.write_history([record(number, metrics) for number, metrics in enumerate(epochs, 1)])
            own.finish(TrialResult(status="done", stop_reason="epochs", stop_epoch=stop_epoch))
    return made


def rewrite(trial, history):
    """Give a finished trial another history, which its result then vouches for."""
    trial.write_history(history)
    trial.finish(trial.result())


def record(number, metrics):
    metrics = {"time/train_s": 1.0, "time/eval_s": 1.0} | metrics
    return {"epoch": number, "phase": "main", "last_phase": True, "timestamp": 0.0, "metrics": metrics}


def table(out, name):
    """Its lines, without the notes below them."""
    lines = pd.read_csv(out / "report" / "tables" / f"{name}.csv", dtype=str)
    return lines[lines.iloc[:, 1].notna()].fillna("")

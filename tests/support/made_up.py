"""Output folders whose numbers a test chooses, and reading the report's tables back."""

from itertools import product

import numpy as np
import pandas as pd

from ncray.analysis import display
from ncray.store.result import TrialResult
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


def grid(out, rows, methods, seeds=(0, 1)):
    """A folder that has these (dataset, ratio) rows, with random scores. One seed of one cell is missing."""
    random = np.random.default_rng(0)
    stand_ins = [f"{number}%" for number in range(1, len(rows) + 1)]

    def epochs(trial):
        is_missing = (trial.cell.method, trial.cell.bias_ratio, trial.seed) == (methods[1], 0.02, 1)
        score = 0.3 + 0.02 * methods.index(trial.cell.method) + random.uniform(0, 0.25)
        return [] if is_missing else [{"test/acc_unbiased": score, "train/nc1": score}]

    made = folder(out, helpers.small(methods=methods, bias_ratios=stand_ins, seeds=list(seeds)), epochs)
    plan = made.plan()
    for cell in plan.cells:
        dataset, ratio = rows[round(100 * cell.bias_ratio) - 1]
        cell.settings["dataset"]["name"], cell.settings["bias_ratio"] = dataset, ratio
    made.write_plan(plan)
    return made


def poster(out):
    """The 16 rows and 8 methods of the ETF-Debias paper's table."""
    rows = [*product(("colored_mnist", "corrupted_cifar10", "bffhq"), (0.005, 0.01, 0.02, 0.05))]
    rows += product(("dogs_and_cats", "bar"), (0.01, 0.05))
    return grid(out, rows, ["vanilla", "lff", "lff_be", "end", "sd", "disent", "selecmix", "etf_debias"])


def twenty_methods(out):
    methods = [name for name in display.METHODS if name not in ("dfr", "ula")]
    return grid(out, [*product(("colored_mnist", "corrupted_cifar10"), (0.01, 0.05))], methods)

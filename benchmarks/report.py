"""How the report scales: `python benchmarks/report.py [TRIALS ...]`. Needs 3 GB of disk and 2 GB of memory.

Every trial has the metrics that a real one records, with random values of full length, and its predictions.

With `--released DIR`, where DIR is a checkout of a release, only the first report of tables is timed, with
that checkout and with this one.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import released
import torch

from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.locations import Locations
from ncray.launch.predict import save_samples
from ncray.runner.worker import run_trial
from ncray.store.history import Epoch, selected_epoch
from ncray.store.output_folder import OutputFolder
from ncray.store.predictions import read_predictions, write_predictions
from ncray.store.result import TrialResult
from ncray.sweep import points, sweep_file
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.planning import make_plan
from ncray.training.trainer import Worker

EPOCHS, SEEDS, DISTINCT_HISTORIES = 200, 10, 23
METHODS = ["vanilla", "lff", "etf_debias", "end", "group_dro"]
COMMAND = "from ncray.cli import main; main()"
MAKE_SWEEP = """
import pathlib, runpy, sys
runpy.run_path(sys.argv[1])["make_sweep"](pathlib.Path(sys.argv[2]), int(sys.argv[3]))
"""


def make_sweep(out: Path, trials: int) -> OutputFolder:
    rates = [(1 + number) / 1000 for number in range(trials // (4 * SEEDS * len(METHODS)))]
    grid = {"datasets": "colored_digits", "bias_ratios": ["1%", "2%", "5%", "10%"], "methods": METHODS}
    sweep = sweep_file.read(grid | {"seeds": list(range(SEEDS)), "train": {"epochs": 1, "lr": rates}}, ())
    folder, locations = OutputFolder(out), Locations.choose()
    plan = make_plan(sweep, points.resolve(sweep, locations), folder, InputCache(locations, prepare=True))
    out.mkdir()
    folder.write_plan(plan)

    first, real = next(plan.trials())._replace(key="real"), folder.trial("real")
    run_trial(first, folder, locations, Worker(DistributedContext(torch.device("cpu"))))
    (record,), random = real.history(), np.random.default_rng(0)

    def epoch(number: int) -> Epoch:
        made = record.copy()
        made["epoch"], made["metrics"] = number, {name: random.random() for name in record["metrics"]}
        return made

    histories = []
    for _ in range(DISTINCT_HISTORIES):
        real.write_history([epoch(number) for number in range(1, EPOCHS + 1)])
        histories.append((real.path / "history.jsonl").read_bytes())
    inputs, predictions = InputCache(locations, prepare=True), read_predictions(real.predictions)
    save_samples(plan, folder, lambda cell: inputs.data(Settings(**cell.settings)).data)
    for number, trial in enumerate(plan.trials()):
        own = folder.trial(trial.key)
        own.path.mkdir()
        (own.path / "history.jsonl").write_bytes(histories[number % DISTINCT_HISTORIES])
        epochs = {selected_epoch(own.history(), trial.cell.select, None) or EPOCHS, EPOCHS}
        stored = {
            split: replace(each, logits=dict.fromkeys(epochs, each.logits[1]))
            for split, each in predictions.items()
        }
        write_predictions(own.predictions, stored)
        own.finish(TrialResult(status="done", stop_reason="epochs"))
    print(f"{trials:,} trials of {EPOCHS} epochs, with {len(record['metrics'])} metrics an epoch")
    return folder


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"  {what:34}{time.perf_counter() - began:6.1f} s")


def report(folder: OutputFolder, *flags: str) -> None:
    command = [sys.executable, "-c", COMMAND, "report", str(folder.path), *flags]
    subprocess.run(command, check=True, capture_output=True)


def measure(folder: OutputFolder) -> None:
    """Whole commands, with Python's start. A run's own report at its end is the first."""
    with timed("the first report, tables only"):
        report(folder, "--tables-only")
    with timed("the second, tables only"):
        report(folder, "--tables-only")
    with timed("the first with figures"):
        report(folder)
    with timed("the second with figures"):
        report(folder)


def first_report_seconds(checkout: Path, trials: int) -> float:
    """Time a checkout's first report of tables, on a sweep of its own, since it may not read a newer one."""

    def python(code: str, *arguments: object) -> None:
        # Without -P, the ncray in the working directory would come before the checkout's.
        command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=released.environment(checkout))

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        python(MAKE_SWEEP, checkout / "benchmarks" / "report.py", out, trials)
        began = time.perf_counter()
        python(COMMAND, "report", out, "--tables-only")
        return time.perf_counter() - began


def compare(release: Path, trials: int) -> None:
    before = first_report_seconds(release.resolve(), trials)
    now = first_report_seconds(released.THIS, trials)
    print(
        f"The first report of {trials:,} trials, tables only: "
        f"{now:.1f} s here, {before:.1f} s in the release, a ratio of {now / before:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", type=int, default=[200, 2000])
    released.add_option(parser)
    options = parser.parse_args()
    for count in options.trials:
        if options.released:
            compare(options.released, count)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                measure(make_sweep(Path(scratch) / "out", count))

"""A whole sweep from its start to its table, against the usual way on Ray Tune with Ray's MLflow callback.

python benchmarks/sweep.py [--data-root DIR] [--released DIR] [start] [sweep]

Both train vanilla on Colored MNIST at 4 ratios × 3 seeds for 10 epochs, one core a trial. The usual way
measures NC, validation and test after every epoch, as ncray does with `metrics.every=1`. As shipped, the
sweep measures the training split only at the selected and the last epoch. `start` times ncray from the
command until a trial begins its first epoch.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import released

from ncray.config.inputs import InputSettings
from ncray.core import processes
from ncray.runner.ray.driver import private_environment
from ncray.tracking.database import QUIET

RATIOS, SEEDS, EPOCHS = [0.005, 0.01, 0.02, 0.05], [0, 1, 2], 10


def usual_trial(config: dict[str, Any]) -> None:
    import torch
    from ray import tune
    from usual import UsualTrial

    from ncray.config.train import Train
    from ncray.core.locations import Locations
    from ncray.data import DATASETS

    torch.manual_seed(config["seed"])
    dataset = DATASETS.build({"name": "colored_mnist"}, Locations.choose(None))
    train = Train.model_validate(dataset.recipes["default"]["train"] | {"model": {"name": "mlp"}})
    trial = UsualTrial(
        train,
        dataset.load(config["ratio"], config["seed"], InputSettings(image_size=28)),
        torch.device("cpu"),
    )
    for _ in range(EPOCHS):
        tune.report({"train/objective": trial.train_epoch()} | trial.measure())


def usual_sweep(scratch: Path) -> None:
    processes.die_with_parent()
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    ray.init(address="local", include_dashboard=False, object_store_memory=100 * 2**20)
    logger = MLflowLoggerCallback(f"sqlite:///{scratch}/mlflow.db", experiment_name="usual")
    results = tune.Tuner(
        usual_trial,
        param_space={"ratio": tune.grid_search(RATIOS), "seed": tune.grid_search(SEEDS)},
        run_config=tune.RunConfig(storage_path=str(scratch / "tune"), callbacks=[logger], verbose=0),
    ).fit()
    selected = results.get_dataframe("val/acc_unbiased", "max")
    table = selected.groupby("config/ratio")["test/acc_unbiased"].agg(["count", "mean", "std"])
    (scratch / "table.txt").write_text(table.to_string())
    os._exit(results.num_errors)


def time_usual(scratch: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, __file__, "--usual", str(scratch)]
    with (
        (scratch / "log").open("wb") as log,
        processes.child(command, private_environment(scratch) | QUIET, log) as process,
    ):
        if process.wait():
            sys.exit((scratch / "log").read_text())
    print((scratch / "table.txt").read_text())
    return time.perf_counter() - start


@contextmanager
def ncray_run(checkout: Path, *changes: str) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """Start the sweep with that checkout's code. Yield the command's process and its output folder."""
    changes += ("methods=vanilla", f"train.epochs={EPOCHS}", "resources.gpus_per_worker=0")
    changes += (f"bias_ratios={RATIOS}", f"seeds={SEEDS}")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        command = [*processes.python("ncray", "run", "colored_mnist", "--local", "--out", out)]
        command += [f"--set={change}" for change in changes]
        quiet, environment = subprocess.DEVNULL, released.environment(checkout)
        # Ray's workers would import the ncray of the current folder.
        with subprocess.Popen(command, cwd=scratch, env=environment, stdout=quiet, stderr=quiet) as process:
            yield process, out


def time_ncray(checkout: Path, *changes: str) -> float:
    start = time.perf_counter()
    with ncray_run(checkout, *changes) as (process, _):
        if process.wait():
            sys.exit(f"The sweep has failed with the code of {checkout}.")
        return time.perf_counter() - start


def time_start(checkout: Path) -> float:
    start = time.perf_counter()
    with ncray_run(checkout) as (process, out):
        while not any(out.glob("trials/*/settings.json")):  # A trial writes this just before its first epoch.
            if process.poll() is not None:
                sys.exit(f"No trial has begun with the code of {checkout}.")
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        process.terminate()
    return seconds


def starts(checkouts: dict[str, Path]) -> None:
    rounds = [{name: time_start(checkout) for name, checkout in checkouts.items()} for _ in range(3)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in checkouts}
    for name, each in seconds.items():
        print(f"To the first epoch, {name}: {each:.1f} s")
    if "released" in seconds:
        print(f"ncray / released: {seconds['ncray'] / seconds['released']:.2f}")


def sweeps(checkouts: dict[str, Path]) -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Ray's sockets need a short path
        usual = time_usual(Path(scratch))
    print(f"The usual way: {usual:.0f} s")
    runs = {f"{name} as shipped": partial(time_ncray, checkout) for name, checkout in checkouts.items()}
    runs["ncray with metrics.every=1"] = partial(time_ncray, released.THIS, "metrics.every=1")
    for name, run in runs.items():
        seconds = run()
        print(f"{name}: {seconds:.0f} s, {usual / seconds:.2f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="start, sweep or, by default, both")
    parser.add_argument("--data-root", type=Path)
    released.add_option(parser)
    arguments = parser.parse_args()
    if arguments.data_root:
        os.environ["NCRAY_DATA"] = str(arguments.data_root.resolve())
    checkouts = {"ncray": released.THIS} | ({"released": arguments.released} if arguments.released else {})
    parts = {"start": starts, "sweep": sweeps}
    for name in arguments.parts or parts:
        parts[name](checkouts)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--usual"]:
        usual_sweep(Path(sys.argv[2]))
    else:
        main()

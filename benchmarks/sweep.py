"""A whole sweep from its start to its table, against the usual way on Ray Tune with Ray's MLflow callback.

python benchmarks/sweep.py [DATA_ROOT]

Both train vanilla on Colored MNIST at 4 ratios × 3 seeds for 10 epochs, one core a trial, and measure NC,
validation and test after every epoch.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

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


def time_ncray(scratch: Path) -> float:
    start = time.perf_counter()
    changes = ["methods=vanilla", f"train.epochs={EPOCHS}", "metrics.every=1", "resources.gpus_per_worker=0"]
    changes += [f"bias_ratios={RATIOS}", f"seeds={SEEDS}"]
    command = [
        sys.executable,
        "-m",
        "ncray",
        "run",
        "colored_mnist",
        "--local",
        "--out",
        str(scratch / "out"),
    ]
    subprocess.run([*command, *(f"--set={change}" for change in changes)], check=True)
    return time.perf_counter() - start


def main() -> None:
    if sys.argv[1:]:
        os.environ["NCRAY_DATA"] = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Ray's sockets need a short path
        usual, ours = time_usual(Path(scratch)), time_ncray(Path(scratch))
    print(f"ncray {ours:.0f} s, the usual way {usual:.0f} s: {usual / ours:.2f} times")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--usual"]:
        usual_sweep(Path(sys.argv[2]))
    else:
        main()

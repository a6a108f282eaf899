"""Kill workers and the driver at random moments, and compare the sweep with an unbroken one.

python benchmarks/soak.py [--blows 20] [--seed 0]
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil

import ncray
from ncray.results.output_folder import OutputFolder
from ncray.tracking import database

SWEEP = {
    "datasets": "colored_digits",
    "bias_ratios": "5%",
    "methods": ["etf_debias", "lff"],
    "seeds": [0, 1, 2, 3],
    "train": {"epochs": 60, "batch_size": 8},
    "resources": {"gpus_per_worker": 0, "retries": 20},
}


def start(sweep: Path, out: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "ncray", "run", str(sweep), "--local", "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def workers_of(driver: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Those of its descendants that hold a trial's lock."""
    found = []
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(driver.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if any(
                    "/trials/" in file.path and file.path.endswith(".lock") for file in process.open_files()
                ):
                    found.append(process)
    return found


def soak(sweep: Path, out: Path, blows: int, draw: random.Random) -> Counter[str]:
    dealt, driver = Counter[str](), start(sweep, out)
    while dealt.total() < blows and driver.poll() is None:
        kind = draw.choices(["worker", "driver in training", "driver in start-up"], [6, 3, 1])[0]
        while kind != "driver in start-up" and not workers_of(driver) and driver.poll() is None:
            time.sleep(0.5)
        time.sleep(draw.uniform(0, 9))
        if kind == "worker" and (workers := workers_of(driver)):
            with contextlib.suppress(psutil.NoSuchProcess):
                draw.choice(workers).kill()
                dealt[kind] += 1
        elif kind != "worker" and driver.poll() is None:
            dealt["driver in training" if workers_of(driver) else "driver in start-up"] += 1
            driver.kill()
            driver.wait()
            driver = start(sweep, out)
    if driver.wait() != 0:
        sys.exit(f"the last run ended with status {driver.returncode}")
    return dealt


def numbers(out: Path) -> pd.DataFrame:
    return ncray.load(out).history.drop(columns=["time/train_s", "time/eval_s"])


def check_mlflow(folder: OutputFolder, epochs: int) -> None:
    plan = folder.plan()
    client = database.connect(folder, plan.id)
    found = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    runs = [run for run in found if "ncray.trial" in run.data.tags]
    assert sorted(run.data.tags["ncray.trial"] for run in runs) == sorted(
        trial.key for trial in plan.trials()
    )
    for run in runs:
        steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "train/nc1"))
        assert steps == list(range(1, epochs + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blows", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sweep, unbroken, soaked = (Path(scratch, name) for name in ("soak.yaml", "unbroken", "soaked"))
        sweep.write_text(str(SWEEP))
        dealt = soak(sweep, soaked, arguments.blows, random.Random(arguments.seed))
        print(f"Killed: {dict(dealt)}", flush=True)
        ncray.run(sweep, unbroken)
        pd.testing.assert_frame_equal(numbers(soaked), numbers(unbroken), check_exact=True)
        check_mlflow(OutputFolder(soaked), epochs=60)
        print(f"All {len(numbers(soaked))} epochs equal the unbroken sweep's, and MLflow has each once.")
    if dealt.total() < arguments.blows:
        sys.exit("The sweep ended before every blow was dealt.")


if __name__ == "__main__":
    main()

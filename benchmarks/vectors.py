"""Every method on made-up embeddings, and how time and memory grow with the rows.

`python benchmarks/vectors.py methods` times the whole sweep under Ray, with its report. `scale` runs one
method on 50,000 and on 500,000 rows, each in a new process with an empty cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

import ncray
from ncray.methods import METHODS

ROWS, WIDTH, EPOCHS = 50_000, 512, 10


def write_vectors(path: Path, rows: int) -> None:
    """Two classes that lie a little apart, and a louder attribute that agrees with 95% of the labels."""
    random = np.random.default_rng(0)
    labels_n = random.integers(2, size=rows)
    groups_n = labels_n ^ (random.random(rows) < 0.05)
    inputs_nd = random.standard_normal((rows, WIDTH), np.float32)
    inputs_nd[:, :16] += 0.6 * labels_n[:, None]
    inputs_nd[:, 16:32] += 1.5 * groups_n[:, None]
    np.savez(path, inputs=inputs_nd, labels=labels_n, groups=groups_n)


def run(folder: Path, rows: int, methods: list[str], seeds: int, *flags: str) -> tuple[float, float]:
    """Run a sweep, and return its seconds and the most gigabytes that one of its processes held."""
    write_vectors(folder / "vectors.npz", rows)
    sweep = {
        "datasets": {"name": "arrays", "path": "vectors.npz"},
        "methods": methods,
        "seeds": list(range(seeds)),
        "train": {"epochs": EPOCHS},
    }
    (folder / "vectors.yaml").write_text(yaml.safe_dump(sweep))
    command = [sys.executable, "-m", "ncray", "run", "vectors.yaml", "--local", "--out", "out", *flags]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=os.environ | {"NCRAY_CACHE": str(folder / "cache")})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("the sweep failed")
    return time.perf_counter() - start, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def every_method() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = run(Path(scratch), ROWS, [method.name for method in METHODS], seeds=3)
        results = ncray.load(Path(scratch, "out"))
        spent = results.history.groupby("method")[["time/train_s", "time/eval_s"]].sum()
        print(spent.round().to_string())
        print(f"{results.results['status'].value_counts().to_dict()} in {seconds / 60:.1f} minutes")


def scale() -> None:
    costs = []
    for rows in (ROWS, 10 * ROWS):
        with tempfile.TemporaryDirectory() as scratch:
            costs.append(run(Path(scratch), rows, ["group_balance"], 1, "--in-process"))
    for name, (small, large) in zip(("seconds", "GB"), zip(*costs, strict=True), strict=True):
        print(f"{small:.1f} and {large:.1f} {name}: {large / small:.1f} times")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["methods", "scale"]:
        {"methods": every_method, "scale": scale}[part]()

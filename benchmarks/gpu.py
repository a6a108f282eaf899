"""A GPU's figures, most important first. It needs neither Ray nor MLflow.

python benchmarks/gpu.py [--data-root DIR] [tests] [mlp] [resnet34] [resnet20] [sharing] [tuning]

Without names it runs all of these, which are sized for 8 minutes. `table` runs only when it is named: it
trains the 96 trials of the poster's Colored MNIST table, as many at once as Ray would.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from loop import (
    DEVICE,
    LOADER_PROCESSES,
    MNIST,
    Work,
    bare_training,
    colored_mnist,
    compare,
    measuring,
    medical_recipe,
    noise,
    race,
    training,
    trial,
)
from sharing import poster_table, trials_at_once
from usual import UsualTrial

from ncray.data import DATASETS
from ncray.data.splits import Data
from ncray.runner.placement.devices import check_gpus, free_gpu_memory
from ncray.runner.torch_options import dedicate_to_training
from ncray.training.gpu import determinism
from ncray.training.trainer import Trainer

CIFAR = DATASETS["corrupted_cifar10"].recipes["default"]["train"]
MEDICAL = medical_recipe(224)
BF16 = {"precision": "bf16"}


def tests() -> None:
    processes = min(os.cpu_count() or 1, 12)
    side_by_side = ["--numprocesses", str(processes)] if importlib.util.find_spec("xdist") else []
    path = Path(__file__).parents[1] / "tests" / "training" / "test_gpu.py"
    subprocess.run(
        [sys.executable, "-m", "pytest", "--quiet", "--tb=short", *side_by_side, path], check=False
    )


def usual(loop: Trainer, data: Data) -> Work:
    return UsualTrial(loop.settings.train, data, DEVICE, LOADER_PROCESSES).train_epoch


def mlp(root: Path | None) -> None:
    data = colored_mnist(root)
    vanilla = trial(data, MNIST)
    contestants = {name: training(trial(data, MNIST, name)) for name in ("vanilla", "etf_debias", "disent")}
    contestants |= {
        "plain path": training(trial(data, MNIST, cuda_graphs=False)),
        "bare": bare_training(vanilla),
        "usual": usual(vanilla, data),
        "measuring": measuring(vanilla),
    }
    compare(race(contestants, rounds=5), *((slow, "vanilla") for slow in ("usual", "bare", "plain path")))


def medical_images() -> Data:
    return noise(round(MEDICAL["image_size"] / MEDICAL["crop"]), images=8192)  # HAM10000 trains on 8,012.


def resnet34() -> None:
    data = medical_images()
    loops = {name: trial(data, MEDICAL | {"precision": name}) for name in ("float32", "tf32", "bf16")}
    with mock.patch("ncray.data.batches.fits_on", return_value=False):
        streamed = trial(data, MEDICAL | BF16)
    contestants = {name: training(loop) for name, loop in loops.items()} | {
        "bare float32": bare_training(loops["float32"]),
        "bare bf16": bare_training(loops["bf16"]),
        "bf16 from the host": training(streamed),
        "usual": usual(loops["float32"], data),
        "measuring": measuring(loops["bf16"]),
    }
    seconds = race(contestants, rounds=2)
    compare(seconds, *(("usual", name) for name in loops))
    compare(seconds, ("float32", "bare float32"), ("bf16", "bare bf16"), ("bf16 from the host", "bf16"))


def resnet20() -> None:
    data = noise(32, images=20_480)
    plain = trial(data, CIFAR)
    contestants = {
        "float32": training(plain),
        "bf16": training(trial(data, CIFAR | BF16)),
        "plain path": training(trial(data, CIFAR, cuda_graphs=False)),
        "bare": bare_training(plain),
        "usual": usual(plain, data),
        "measuring": measuring(plain),
    }
    seconds = race(contestants, rounds=2)
    compare(seconds, ("usual", "float32"), ("usual", "bf16"), ("bare", "float32"), ("plain path", "float32"))


def tuning() -> None:
    """What repeatability costs, and whether autotuning and compiling pay for their first epochs."""
    data = medical_images()
    loop = trial(data, MEDICAL | BF16)
    epoch = training(loop)

    def repeatable() -> None:
        with determinism(True):
            epoch()

    seconds = race({"bf16": epoch, "deterministic": repeatable}, rounds=2)
    seconds |= race({"compiled": training(trial(data, MEDICAL | BF16, compile=True))}, rounds=2)
    # torch keeps its choice of kernels for each shape, so autotuning needs a batch size of its own.
    torch.backends.cudnn.benchmark = True
    seconds |= race({"autotuned": training(trial(data, MEDICAL | BF16 | {"batch_size": 248}))}, rounds=2)
    torch.backends.cudnn.benchmark = False
    compare(seconds, ("deterministic", "bf16"), ("bf16", "compiled"), ("bf16", "autotuned"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--data-root", type=Path)
    arguments = parser.parse_args()
    root = arguments.data_root
    parts: dict[str, Callable[[], None]] = {
        "tests": tests,
        "mlp": lambda: mlp(root),
        "resnet34": resnet34,
        "resnet20": resnet20,
        "sharing": lambda: trials_at_once(root),
        "tuning": tuning,
    }
    names = arguments.parts or list(parts)
    parts["table"] = lambda: poster_table(root)

    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    check_gpus()
    dedicate_to_training(threads=1)
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name()}, with {os.cpu_count()} cores")
    for name in names:
        print(f"\n# {name}")
        start = time.perf_counter()
        parts[name]()
        free_gpu_memory()
        print(f"({time.perf_counter() - start:.0f} s)")


if __name__ == "__main__":
    main()

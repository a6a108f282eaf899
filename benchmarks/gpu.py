"""A GPU's figures, most important first. It needs neither Ray nor MLflow.

python benchmarks/gpu.py [--data-root DIR] [tests] [default] [mlp] [resnet34] [resnet20] [sharing] [tuning]

Without names it runs all of these, which are sized for 8 minutes. `table` runs only when it is named: it
trains the 96 trials of the poster's Colored MNIST table, as many at once as Ray would.

With SIMULATED_GPU=1 it runs without a GPU, as `device.py` says.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from device import DEVICE, IS_SIMULATED, LOADER_PROCESSES
from loop import (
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
from ncray.training.whole_epochs import is_measured_whole

TINY = {"batch_size": 4, "image_size": 32} if IS_SIMULATED else {}
CIFAR = DATASETS["corrupted_cifar10"].recipes["default"]["train"] | TINY
MEDICAL = medical_recipe(224) | TINY
BF16 = {"precision": "bf16"}


def tests() -> None:
    processes = min(os.cpu_count() or 1, 12)
    side_by_side = ["--numprocesses", str(processes)] if importlib.util.find_spec("xdist") else []
    path = Path(__file__).parents[1] / "tests" / "training" / "test_gpu.py"
    chosen = ["-m", "not long"] if IS_SIMULATED else ["-k", "not benchmark"]
    command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", *side_by_side, *chosen, str(path)]
    subprocess.run(command, check=False)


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
    images = 16 if IS_SIMULATED else 8192  # HAM10000 trains on 8,012.
    return noise(round(MEDICAL["image_size"] / MEDICAL["crop"]), images)


def default() -> None:
    """An epoch of ResNet-34 with its measuring: ncray as it comes, and a plain script."""
    data = medical_images()
    loop = trial(data, MEDICAL)
    plain = UsualTrial(loop.settings.train, data, DEVICE, LOADER_PROCESSES)
    contestants: dict[str, Work] = {"training": training(loop), "plain training": plain.train_epoch}
    for split in loop.sources:
        contestants[split] = partial(loop.evaluator.measure, split, 1)
    seconds = race(contestants | {"plain measuring": plain.measure}, rounds=2)
    epochs = range(1, loop.settings.train.epochs + 1)
    share = sum(is_measured_whole(epoch, loop.settings, loop.data) for epoch in epochs) / len(epochs)
    seconds["measuring"] = seconds["val"] + seconds["test"] + share * seconds["train"]
    seconds["ncray's default"] = seconds["training"] + seconds["measuring"]
    seconds["a plain script"] = seconds["plain training"] + seconds["plain measuring"]
    compare(seconds, ("a plain script", "ncray's default"), ("plain training", "training"))
    compare(seconds, ("measuring", "ncray's default"))


def channels_first(loop: Trainer) -> Trainer:
    """Give the loop torch's usual memory layout, for its weights and for their inputs."""
    encoder = loop.method.get_submodule("network.encoder")
    encoder.to(memory_format=torch.contiguous_format)
    encoder.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return loop


def resnet34() -> None:
    """Each precision in both memory layouts."""
    data, seconds = medical_images(), dict[str, float]()
    for name in ("auto", "float32", "bf16"):
        recipe = MEDICAL | {"precision": name}
        loop, first = trial(data, recipe), f"{name}, channels first"
        contestants = {name: training(loop), first: training(channels_first(trial(data, recipe)))}
        seconds |= race(contestants | {f"bare {name}": bare_training(loop)}, rounds=2)
        compare(seconds, (first, name), (name, f"bare {name}"))
    with mock.patch("ncray.data.batches.fits_on", return_value=False):
        seconds |= race({"bf16 from the host": training(trial(data, MEDICAL | BF16))}, rounds=2)
    compare(seconds, ("float32", "auto"), ("auto", "bf16"), ("bf16 from the host", "bf16"))


def resnet20() -> None:
    data = noise(32, images=24 if IS_SIMULATED else 20_480)
    plain = trial(data, CIFAR)
    contestants = {
        "auto": training(plain),
        "bf16": training(trial(data, CIFAR | BF16)),
        "plain path": training(trial(data, CIFAR, cuda_graphs=False)),
        "bare": bare_training(plain),
        "usual": usual(plain, data),
        "measuring": measuring(plain),
    }
    seconds = race(contestants, rounds=2)
    compare(seconds, ("usual", "auto"), ("usual", "bf16"), ("bare", "auto"), ("plain path", "auto"))


def tuning() -> None:
    """What repeatability costs, and whether autotuning and compiling pay for their first epochs."""
    data = medical_images()
    loop = trial(data, MEDICAL | BF16)
    epoch = training(loop)

    def repeatable() -> None:
        with determinism(True):
            epoch()

    seconds = race({"bf16": epoch, "deterministic": repeatable}, rounds=2)
    if not IS_SIMULATED:  # The simulated GPU has no compiler.
        seconds |= race({"compiled": training(trial(data, MEDICAL | BF16, compile=True))}, rounds=2)
        compare(seconds, ("bf16", "compiled"))
    # torch keeps its choice of kernels for each shape, so autotuning needs a batch size of its own.
    torch.backends.cudnn.benchmark = True
    smaller = {"batch_size": MEDICAL["batch_size"] * 31 // 32}
    seconds |= race({"autotuned": training(trial(data, MEDICAL | BF16 | smaller))}, rounds=2)
    torch.backends.cudnn.benchmark = False
    compare(seconds, ("deterministic", "bf16"), ("bf16", "autotuned"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--data-root", type=Path)
    arguments = parser.parse_args()
    root = arguments.data_root
    parts: dict[str, Callable[[], None]] = {
        "tests": tests,
        "default": default,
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

"""The training loop against its floors and the usual way, at a CPU's sizes. `gpu.py` has a GPU's.

python benchmarks/loop.py [--data-root DIR] [--released DIR] [mlp] [cnn] [resnet]

Contestants take turns, after one round to warm up, and each time is the median of the rounds.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import released
import torch
from device import DEVICE, GPU, IS_SIMULATED, LOADER_PROCESSES
from torch import Tensor
from torch.nn.functional import cross_entropy, linear
from usual import UsualTrial

from ncray.config.inputs import InputSettings, InputSpec
from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.datasets import recipes
from ncray.data.inputs import Inputs
from ncray.data.splits import GROUP, Attribute, Data, Split
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.runner.torch_options import dedicate_to_training
from ncray.store.trial_folder import TrialFolder
from ncray.training.epoch import train_epoch
from ncray.training.gpu import training_precision
from ncray.training.trainer import Trainer, Worker

MNIST = DATASETS["colored_mnist"].recipes["default"]["train"]
Work = Callable[[], object]


def race(contestants: dict[str, Work], rounds: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(2 if IS_SIMULATED else rounds + 1):
        for name, work in contestants.items():
            start = time.perf_counter()
            work()
            if GPU:
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, (first, *times) in seconds.items():
        print(
            f"  {name:32}{medians[name]:8.3f} s  ({min(times):.3f} to {max(times):.3f}; at first {first:.1f})"
        )
    return medians


def compare(seconds: dict[str, float], *pairs: tuple[str, str]) -> None:
    for slow, fast in pairs:
        print(f"{slow} / {fast}: {seconds[slow] / seconds[fast]:.2f}")


def trial(data: Data, train: dict[str, Any], method: str = "vanilla", **resources: Any) -> Trainer:
    given = {
        "dataset": {"name": "given"},
        "bias_ratio": None,
        "method": METHODS.resolve({"name": method}),
        "train": train | {"model": MODELS.resolve({"name": train["model"]})},
        "resources": resources,
    }
    settings = Settings.model_validate(given)
    data = replace(data, spec=settings.train.image_spec)
    loop = Trainer(
        settings,
        0,
        data,
        TrialFolder(Path("unused")),
        Worker(DistributedContext(DEVICE)),
    )
    loop.method.phase = loop.phases[-1]
    return loop


def training(loop: Trainer) -> Work:
    return lambda: train_epoch(loop.steps, 1)


def measuring(loop: Trainer) -> Work:
    return lambda: [loop.evaluator.measure(split, 1) for split in loop.sources]


def bare_forward(loop: Trainer) -> Work:
    """As many images as all splits hold, from one batch that is ready in the cache."""
    size = loop.settings.train.batch_size
    ready = loop.sources["train"].inputs(slice(0, size))
    sizes = [len(rows) for source in loop.sources.values() for rows in source.labels.split(size)]

    @torch.no_grad()
    def work() -> None:
        loop.method.eval()
        for size in sizes:
            loop.method.features(ready[:size])

    return work


def bare_training(loop: Trainer) -> Work:
    """An epoch's steps on one ready batch: channels-last, with fused Adam, in the loop's precision."""
    train, source = loop.settings.train, loop.sources["train"]
    network = loop.method.setup.network()
    optimiser = torch.optim.Adam(network.parameters(), train.lr, fused=True)
    ready, labels = source.inputs(slice(0, train.batch_size)), source.labels[: train.batch_size]

    def work() -> None:
        with training_precision(loop.method):
            for _ in range(len(source) // train.batch_size):
                with torch.autocast(DEVICE.type, torch.bfloat16, enabled=train.precision == "bf16"):
                    loss = cross_entropy(network.predict(ready), labels)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()

    return work


def floors(loop: Trainer) -> dict[str, Work]:
    """Large square products with the operations of an MLP's epoch, through each BLAS that is installed.

    The gradient of the first layer's input is not counted.
    """
    first, *others = (weight.numel() for weight in loop.method.parameters() if weight.ndim == 2)
    operations = 2 * len(loop.sources["train"]) * (2 * first + 3 * sum(others))
    # At an odd size sgemm can be a quarter slower, which would flatter us.
    square = torch.randn(1024, 1024)
    whole, rest = divmod(round(operations / 2 / square.numel()), len(square))
    print(f"An epoch has {operations / 1e9:.1f} GFLOP.")

    def floor(product: Callable[[Tensor], Any]) -> Work:
        return lambda: [len(product(square[:rows])) for rows in [*[len(square)] * whole, rest]]

    onednn = square.to_mkldnn()
    return {
        "floor of torch's BLAS": floor(lambda rows: rows @ square),
        "floor of NumPy's BLAS": floor(lambda rows: rows.numpy() @ square.numpy()),
        "floor of oneDNN": floor(lambda rows: linear(rows.to_mkldnn(), onednn)),
    }


def released_epoch(checkout: Path, root: Path | None) -> Work:
    """A vanilla epoch in the release's own process, which trains one for each line that it reads."""
    script = f"""
from loop import *
dedicate_to_training(threads=1)
epoch = training(trial(colored_mnist({root and str(root)!r}), MNIST))
for _ in open(0):
    print(epoch(), flush=True)
"""
    command, pipe = [sys.executable, "-P", "-c", script], subprocess.PIPE
    process = subprocess.Popen(
        command, env=released.environment(checkout), stdin=pipe, stdout=pipe, bufsize=0
    )

    def work() -> None:
        assert process.stdin
        assert process.stdout
        process.stdin.write(b"\n")
        if not process.stdout.readline():
            sys.exit("The release's process has ended.")

    return work


def first_layer(loop: Trainer) -> Work:
    """Its two products alone, for an epoch's steps, on one ready batch."""
    source, size = loop.sources["train"], loop.settings.train.batch_size
    inputs_bi: Tensor = source.inputs(slice(0, size)).flatten(1)
    weight_oi = next(loop.method.parameters()).detach()
    return lambda: [len((inputs_bi @ weight_oi.T).T @ inputs_bi) for _ in range(0, len(source), size)]


def colored_mnist(root: Path | None, seed: int = 0) -> Data:
    if IS_SIMULATED:
        return noise(28, images=1600)
    return DATASETS.build({"name": "colored_mnist"}, Locations.choose(root)).load(
        0.01, seed, InputSettings(image_size=28)
    )


def mlp(root: Path | None, release: Path | None) -> None:
    data = colored_mnist(root)
    vanilla = trial(data, MNIST)
    contestants = floors(vanilla) | {"first layer": first_layer(vanilla), "vanilla": training(vanilla)}
    contestants |= {"released": released_epoch(release, root)} if release else {}
    contestants |= {name: training(trial(data, MNIST, name)) for name in ("etf_debias", "lff")}
    contestants |= {"forward": bare_forward(vanilla), "measuring": measuring(vanilla)}
    contestants["usual"] = UsualTrial(vanilla.settings.train, data, DEVICE, LOADER_PROCESSES).train_epoch
    seconds = race(contestants, rounds=9)
    seconds["best floor"] = min(time for name, time in seconds.items() if name.startswith("floor"))
    compare(seconds, *((name, "best floor") for name in ("vanilla", "released") if name in seconds))
    compare(seconds, ("usual", "vanilla"), ("first layer", "vanilla"))
    compare(seconds, ("etf_debias", "vanilla"), ("lff", "vanilla"), ("measuring", "forward"))


def noise(side: int, images: int) -> Data:
    """What the images show does not change the work."""
    random = np.random.default_rng(0)

    def split(rows: int) -> Split:
        held = Inputs.in_memory(random.integers(256, size=(rows, side, side, 3), dtype=np.uint8))
        return Split(random.integers(2, size=rows), {GROUP: random.integers(2, size=rows)}, lambda: held)

    splits = {"train": split(images), "val": split(images // 8), "test": split(images // 8)}
    return Data(splits, ("0", "1"), {GROUP: Attribute(("a", "b"))}, InputSpec("image", side), None)


def cnn() -> None:
    recipe = DATASETS["colored_mnist"].recipes["cnn"]["train"] | {"schedule": {}}
    print("The small CNN, on 6,400 images.")
    own, usual = (trial(noise(28, 6400), recipe) for _ in range(2))
    for parent in usual.method.modules():
        for name, layer in parent.named_children():
            if isinstance(layer, torch.nn.Dropout):
                setattr(parent, name, torch.nn.Dropout())
    seconds = race({"cnn": training(own), "with torch's dropout": training(usual)}, rounds=5)
    compare(seconds, ("with torch's dropout", "cnn"))


def medical_recipe(size: int) -> dict[str, Any]:
    """Its augmentation is the costliest."""
    return recipes.medical([])["train"] | {"model": "resnet34", "image_size": size}


def resnet() -> None:
    recipe = medical_recipe(32)
    print("ResNet-34 at 32 px, on 768 images.")
    plain = trial(noise(round(32 / recipe["crop"]), 768), recipe)
    contestants = {"float32": training(plain), "bare float32": bare_training(plain)}
    contestants |= {"forward": bare_forward(plain), "measuring": measuring(plain)}
    compare(race(contestants, rounds=3), ("bare float32", "float32"), ("measuring", "forward"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="mlp, cnn, resnet or, by default, all")
    parser.add_argument("--data-root", type=Path)
    released.add_option(parser)
    arguments = parser.parse_args()
    dedicate_to_training(threads=1)  # for every contestant alike
    processor = f"one thread of {torch.cpu.get_capabilities().get('cpu_name', 'this processor')}"
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if GPU else processor}")
    runs = {"mlp": lambda: mlp(arguments.data_root, arguments.released), "cnn": cnn, "resnet": resnet}
    for name in arguments.models or runs:
        runs[name]()


if __name__ == "__main__":
    main()

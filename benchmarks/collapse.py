"""What Neural Collapse costs a trial: `python benchmarks/collapse.py [DATA_ROOT]`.

It times an epoch with its measuring: with NC on the training split alone, by default, and by layer too.
"""

import sys
from pathlib import Path
from typing import Any

from loop import MNIST, Work, colored_mnist, compare, measuring, medical_recipe, noise, race, training, trial

from ncray.config.inputs import InputSettings
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.splits import Data
from ncray.runner.torch_options import dedicate_to_training
from ncray.store.history import Epoch
from ncray.training.extras import Extras
from ncray.training.trainer import Trainer


def by_layer(loop: Trainer) -> Work:
    extras = Extras(loop.method, loop.sources, loop.evaluator, layers=True, measures=())
    return lambda: extras.add_to(Epoch(epoch=1, phase="", last_phase=True, timestamp=0, metrics={}))


def costs(title: str, data: Data, recipe: dict[str, Any], rounds: int) -> None:
    print(title)
    loop, least = trial(data, recipe), trial(data, recipe)
    least.evaluator.collapse_on = ["train"]
    least.evaluator._conflicting = dict.fromkeys(least.sources)
    contestants = {"training": training(loop), "measuring, train NC alone": measuring(least)}
    seconds = race(contestants | {"measuring": measuring(loop), "layers": by_layer(loop)}, rounds)
    seconds["train NC alone"] = seconds["training"] + seconds["measuring, train NC alone"]
    seconds["default"] = seconds["training"] + seconds["measuring"]
    seconds["with layers"] = seconds["default"] + seconds["layers"]
    compare(seconds, ("default", "train NC alone"), ("with layers", "default"))


def main() -> None:
    dedicate_to_training(threads=1)
    digits = DATASETS.build({"name": "colored_digits"}, Locations.choose())
    recipe = digits.recipes["default"]["train"]
    costs("colored_digits", digits.load(0.05, 0, InputSettings(image_size=8)), recipe, rounds=101)
    root = Path(sys.argv[1]) if sys.argv[1:] else None
    costs("The MLP on Colored MNIST", colored_mnist(root), MNIST, rounds=9)
    recipe = medical_recipe(32)
    costs("ResNet-34 at 32 px, on 768 images", noise(round(32 / recipe["crop"]), 768), recipe, rounds=3)


if __name__ == "__main__":
    main()

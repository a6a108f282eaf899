"""`settings: authors`: what a method's authors use on each dataset, in place of the recipe's values."""

from typing import Any, NamedTuple

from ncray.core.errors import InputError
from ncray.core.text import percent
from ncray.methods import METHODS
from ncray.plugin import AuthorsOptions


class Choice(NamedTuple):
    method: str
    datasets: tuple[str, ...]
    train: dict[str, Any]
    options: dict[str, Any] | None = None
    ratios: tuple[float, ...] | None = None  # `None` stands for any.


_MNIST = ("colored_mnist", "colored_mnist_lff", "colored_mnist_disent")
_CIFAR = ("corrupted_cifar10", "corrupted_cifar10_lff", "corrupted_cifar10_disent")


def _adam(lr: float, batch_size: int = 256, **more: Any) -> dict[str, Any]:
    return {
        "optimizer": "adam",
        "lr": lr,
        "weight_decay": 0,
        "schedule": None,
        "batch_size": batch_size,
    } | more


def _sgd(weight_decay: float, batch_size: int) -> dict[str, Any]:
    return _adam(1e-5, batch_size) | {"optimizer": "sgd", "weight_decay": weight_decay}


_CHOICES = (
    Choice("lff", (*_MNIST, *_CIFAR), _adam(1e-3)),
    Choice("disent", _MNIST, _adam(1e-2, input_scale=1 / 255)),  # That rate belongs to such faint pixels.
    Choice("disent", _CIFAR, _adam(5e-4), {"lambda_dis": 1}, ratios=(0.005,)),
    Choice("disent", _CIFAR, _adam(1e-3), {"lambda_dis": 5}, ratios=(0.01, 0.02)),
    Choice("disent", _CIFAR, _adam(1e-3), {"lambda_dis": 1}, ratios=(0.05,)),
    Choice("disent", ("bffhq",), _adam(1e-4, 64), {"lambda_dis": 2, "lambda_swap": 0.1, "lr_factor": 0.1}),
    Choice("jtt", ("waterbirds",), _sgd(1.0, 64), {"first_share": 0.2, "copies": 100}),
    Choice("jtt", ("celeba",), _sgd(0.1, 64), {"first_share": 0.02, "copies": 50}),
    Choice("group_dro", ("waterbirds",), _sgd(1.0, 128)),
    Choice("group_dro", ("celeba",), _sgd(0.1, 128)),
)


def with_authors_settings(raw: dict[str, Any], stated: Any) -> dict[str, Any]:
    """`raw` is like `Settings`. `stated` is the sweep's own `train:`, or a list of such, and wins."""
    options = METHODS.options(raw["method"])
    if not (isinstance(options, AuthorsOptions) and options.settings == "authors"):
        return raw
    choice = _choice(raw["method"]["name"], raw["dataset"]["name"], raw["bias_ratio"])
    sections = [each or {} for each in (stated if isinstance(stated, list) else [stated])]
    train = {
        name: value for name, value in choice.train.items() if not all(name in each for each in sections)
    }
    for name in (name for name in train if any(name in each for each in sections)):
        raise InputError(
            f"with `settings: authors`, give {name} in every entry of the list `train`, or in none"
        )
    return raw | {"method": (choice.options or {}) | raw["method"], "train": raw["train"] | train}


def _choice(method: str, dataset: str, ratio: float | None) -> Choice:
    own = [choice for choice in _CHOICES if choice.method == method]
    on_dataset = [choice for choice in own if dataset in choice.datasets]
    for choice in on_dataset:
        if choice.ratios is None or ratio in choice.ratios:
            return choice
    known = [percent(each) for choice in on_dataset for each in choice.ratios or ()]
    known = known or list(dict.fromkeys(name for choice in own for name in choice.datasets))
    where = f"{dataset} at {percent(ratio)}" if on_dataset else dataset
    others = f" They have some for {', '.join(known)}." if known else ""
    raise InputError(f"method {method}: its authors give no settings for {where}.{others}")

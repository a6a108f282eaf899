"""`settings: authors`: the optimiser and options that a method's authors use on each dataset."""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from ncray.plugin import Options


class AuthorsOptions(Options):
    settings: Literal["recipe", "authors"] = Field("recipe", exclude_if=lambda whose: whose == "recipe")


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


CHOICES = (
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

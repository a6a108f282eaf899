"""Optimisers that a plug-in makes with torch itself, and not through `setup`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ncray.plugin.method import Method


def parameters_of(optimizers: Iterable[Optimizer]) -> dict[int, Tensor]:
    """Return the parameters that the optimisers train, by their `id`."""
    return {
        id(parameter): parameter
        for optimizer in optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
    }


@contextmanager
def rates_in_use() -> Iterator[dict[Optimizer, Any]]:
    """Collects the rate of each optimiser's latest step within the block."""
    rates: dict[Optimizer, Any] = {}

    def note(optimizer: Optimizer, *_: Any) -> None:
        rates[optimizer] = optimizer.param_groups[0].get("lr")

    with register_optimizer_step_pre_hook(note):
        yield rates


def main_rate(method: Method, rates: dict[Optimizer, Any]) -> float | None:
    """The rate of the optimiser that trains the head or, failing that, of the first that took a step."""
    head = method.head()[0].untyped_storage().data_ptr()

    def trains_head(optimizer: Optimizer) -> bool:
        return any(each.untyped_storage().data_ptr() == head for each in parameters_of([optimizer]).values())

    rate = rates[max(rates, key=trains_head)] if rates else None
    return None if rate is None else float(rate)


@contextmanager
def gradients_averaged(method: Method, optimizers: Iterable[Optimizer]) -> Iterator[None]:
    """Within the block, a plain `backward()` leaves every worker with the whole batch's gradient."""
    dist = method.setup.dist

    def average(parameter: Tensor) -> None:
        dist.all_reduce_mean([] if parameter.grad is None else [parameter.grad])

    with ExitStack() as hooks:
        for parameter in parameters_of(optimizers).values() if dist.world_size > 1 else ():
            if parameter.requires_grad:
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(average))
        yield

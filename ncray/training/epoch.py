"""Training for one epoch, step by step."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from ncray.core.errors import Diverged, TrialError
from ncray.core.seeds import derive_seed
from ncray.metrics.host import MetricValues
from ncray.optim.schedules import Span
from ncray.plugin.batch_norm import share_statistics
from ncray.plugin.method import Method, Phase
from ncray.training import gpu
from ncray.training.ema import Average
from ncray.training.plugins.extra_state import ExtraState
from ncray.training.plugins.own_optimisers import gradients_averaged, main_rate, parameters_of, rates_in_use


class PlannedEpoch(NamedTuple):
    phase: Phase
    done: int  # The number of earlier epochs in its phase.
    span: Span


def planned_epochs(phases: Sequence[Phase], usual: int) -> Iterator[PlannedEpoch]:
    """Lay out the epochs of all phases, in order. `usual` is `train.epochs`."""
    runs: list[list[Phase]] = []
    for phase in phases:
        if not (phase.continues and runs):
            runs.append([])
        runs[-1].append(phase)
    for run in runs:
        epochs, before = sum(phase.epochs for phase in run), 0
        for phase in run:
            span = Span(epochs, before, usual)
            yield from (PlannedEpoch(phase, done, span) for done in range(phase.epochs))
            before += phase.epochs


class Steps:
    """Takes a method's training steps, and sums their losses.

    The loss sum and the generators last for the whole trial, because a recorded step refers to them.
    """

    is_replayed = False

    def __init__(self, method: Method) -> None:
        self.method = method
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=method.setup.device)
        self.augmentation = method.setup.train.new_generators()
        decay = method.setup.settings.average
        self.average = Average(method, decay) if decay else None
        self._is_first = False
        self._first_was_finite: dict[str, Tensor] = {}

    def begin_phase(self) -> None:
        self._is_first = True

    def first_fault(self) -> str | None:
        """Return "loss" or "gradient" if that was not finite in the phase's first step.

        The learning rate cannot be the cause of a fault so early.
        """
        return next((what for what, is_finite in self._first_was_finite.items() if not is_finite), None)

    def take(self, steps: Sequence[Tensor]) -> None:
        """Train on each step in turn. A step is given as its rows of the training split."""
        setup = self.method.setup
        for rows, upcoming in pairwise([*steps, torch.arange(0)]):
            setup.train.prefetch(upcoming[setup.dist.shard(len(upcoming))])
            self._take_one(rows)
            setup.step += 1

    def _take_one(self, rows: Tensor) -> None:
        setup = self.method.setup
        setup.logged.weight = len(rows)
        loss = self.method.step(setup.train.training_batch(rows, self.augmentation))
        self.loss_sum.add_(loss * len(rows))
        if self._is_first:
            self._note_first(loss)
        setup.logged.weight = 1
        if self.average:
            self.average.add()

    def _note_first(self, loss: Tensor) -> None:
        """Note whether the first step's loss is finite, and whether its gradients are free of NaN.

        The answers stay on the device, and are read only if the epoch diverges.
        """
        gradients = [weight.grad for weight in self.method.parameters() if weight.grad is not None]
        has_no_nan = [~gradient.sum().isnan() for gradient in gradients]
        self._is_first, self._first_was_finite = False, {"loss": torch.as_tensor(loss).isfinite().all()}
        if has_no_nan:
            self._first_was_finite["gradient"] = torch.stack(has_no_nan).all()


def train_epoch(steps: Steps, epoch: int, extra_state: ExtraState | None = None) -> MetricValues:
    """Train one epoch. Its generators are seeded from its number, so no draw depends on an earlier epoch.

    `extra_state` is given for a plug-in, which may have optimisers of its own.
    """
    method, setup = steps.method, steps.method.setup
    setup.random.manual_seed(derive_seed(setup.seed, "method", epoch))
    _seed_augmentation(steps, epoch)
    torch.manual_seed(derive_seed(setup.seed, "global", epoch))
    order = method.order(setup.generator("order", epoch)).to(setup.train.storage_device)
    if len(order) == 0:
        return {}

    method.train()
    steps.loss_sum.zero_()
    cut = _cut(order, setup.settings.batch_size * method.batches_per_step, setup.least_batch(method))
    plugin_optimizers, counted = extra_state.optimizers() if extra_state else [], setup.step
    with (
        gpu.training_precision(method),
        gradients_averaged(method, plugin_optimizers),
        rates_in_use() as rates,
    ):
        steps.take(cut)
    setup.step = counted + len(cut)  # Replayed steps do not count themselves.
    _refuse_untrained_parameters(method, plugin_optimizers, rates)
    share_statistics(method, setup.dist)

    objective = setup.dist.broadcast_object(steps.loss_sum.item() / len(order))
    if not math.isfinite(objective):
        if fault := steps.first_fault():
            raise Diverged(
                f"the {fault} of {method.name} is not finite in its very first step, so the rate is not the "
                "cause. Look in its code for 0/0, or for the log or root of 0."
            )
        raise Diverged(f"the loss turned non-finite in epoch {epoch}. Try a lower train.lr.")
    rate = main_rate(method, rates) if extra_state else setup.optimisers[0].lr
    for optimiser in setup.optimisers:
        optimiser.end_epoch(objective)
    if steps.average:
        _seed_augmentation(steps, epoch)
        rows = _cut(order, setup.settings.batch_size, setup.least_batch(method))
        steps.average.end_epoch(
            len(cut), (setup.train.training_batch(each, steps.augmentation) for each in rows)
        )
    return {"train/objective": objective, "train/lr": rate}


def _seed_augmentation(steps: Steps, epoch: int) -> None:
    for purpose, generator in steps.augmentation.items():
        generator.manual_seed(derive_seed(steps.method.setup.seed, purpose, epoch))


def _cut(order: Tensor, size: int, least: int) -> Sequence[Tensor]:
    """Cut the rows into steps. A last step that is too small for batch norm joins the one before it."""
    steps = list(order.split(size))
    if len(steps[-1]) < least:
        steps[-2:] = [torch.cat(steps[-2:])]
    return steps


def _refuse_untrained_parameters(
    method: Method, plugin_optimizers: list[Optimizer], stepped: Collection[Optimizer]
) -> None:
    """Raise if a layer has a gradient but no optimiser. It would silently keep its initial weights."""
    known = [*plugin_optimizers, *(optimiser.optimizer for optimiser in method.setup.optimisers)]
    if method.setup.dist.world_size > 1 and set(stepped) - set(known):
        raise TrialError(
            f"{method.name} makes an optimiser within an epoch, so the workers cannot share its gradients. "
            "Make it an attribute in __init__."
        )
    trained = parameters_of([*known, *stepped])
    for name, parameter in method.named_parameters():
        if parameter.grad is not None and id(parameter) not in trained:
            raise TrialError(
                f"{method.name}.{name} has a gradient but no optimiser. Pass it to optimiser.include()."
            )

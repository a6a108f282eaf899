"""Making a trial's method, and laying out its epochs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from torch import Tensor
from torch.nn.functional import one_hot

from ncray.core.options import ComponentConfig
from ncray.data.batches import BatchSource
from ncray.data.table import Data
from ncray.methods import METHODS
from ncray.optim.schedules import Span
from ncray.plugin.guess import Guess, guesses_groups, needs_guess
from ncray.plugin.method import Method, Phase
from ncray.plugin.setup import Setup
from ncray.training.settings import Settings


class PlannedEpoch(NamedTuple):
    phase: Phase
    done: int  # This many epochs of its phase come before it.
    span: Span


class Guessed(NamedTuple):
    """What a trial gets from its bias guesser."""

    key: str
    by_split: dict[str, Guess]
    weights: Callable[[], dict[str, Tensor]]

    @classmethod
    def stand_in(cls, train: BatchSource, classes: int) -> Self:
        """For a method that is built only to predict. Guesses matter in training alone."""
        return cls("", {"train": Guess.of(one_hot(train.labels, classes).float(), train.labels)}, dict)


def make_setup(
    settings: Settings,
    seed: int,
    data: Data,
    train: BatchSource,
    val: BatchSource | None,
    guessed: Guessed | None,
) -> Setup:
    """A method gets the guess only if it asks, because the guesser is otherwise not in the trial's key."""
    if guessed is None or not needs_guess(options := METHODS.options(settings.method)):
        return Setup(settings.train, seed, data, train, val)
    guess = guessed.by_split["train"]
    if guesses_groups(options):
        train.guessed_groups = guess.groups
        splits = {"train": replace(data.splits["train"], groups=guess.groups.cpu().numpy())}
        data = replace(
            data, splits=splits, group_names=data.class_names, aligned_group=(*range(data.classes),)
        )
    return Setup(settings.train, seed, data, train, val, guess, guessed.weights)


def build_method(entry: ComponentConfig, setup: Setup) -> Method:
    method = METHODS.build(entry, setup).to(setup.device)
    setup.logged.feature_parts = list(method.feature_parts())
    for part in setup.methods:
        if not hasattr(part, "log"):
            part.log = setup.logged.add
    return method


def planned_epochs(phases: Sequence[Phase], usual: int) -> Iterator[PlannedEpoch]:
    """`usual` is `train.epochs`."""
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

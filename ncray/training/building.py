"""Making a trial's method, and laying out its epochs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ncray.core.options import ComponentConfig
from ncray.methods import METHODS
from ncray.optim.schedules import Span
from ncray.plugin.method import Method, Phase
from ncray.plugin.setup import Setup


class PlannedEpoch(NamedTuple):
    phase: Phase
    done: int  # This many epochs of its phase come before it.
    span: Span


def build_method(entry: ComponentConfig, setup: Setup) -> Method:
    method = METHODS.build(entry, setup).to(setup.device)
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

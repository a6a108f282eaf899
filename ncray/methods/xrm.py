"""XRM: Pezeshki et al., Discovering Environments with XRM, ICML 2024.

Two twins relabel each other's samples (`guessers/twins.py`), and m = 1 marks a sample that either gets wrong.
Group DRO then trains on the original labels, with (y, m) as its cells. As in the authors' code, batches
are shuffled plainly, and not drawn evenly over the cells.

Departures from the authors' code: the twins train once, with `guesser.train`, where the authors try ten
random settings and keep the one that changes most labels; they are whole networks unless `train.model` is
frozen; and `select` decides the epoch.
"""

import torch
from torch import Tensor

from ncray.methods.group_dro import DroOptions, GroupDro
from ncray.plugin import GuessOptions


class Xrm(GroupDro):
    """XRM (Pezeshki et al., ICML 2024): Group DRO on the errors of two twins."""

    name = "xrm"
    revision = 1
    bias_labels = ()

    class Options(GuessOptions, DroOptions):
        guesser = "twins"

    def _cells_of_samples(self) -> tuple[Tensor, int]:
        guess = self.setup.guess
        return 2 * guess.labels + guess.conflicting, 2 * self.setup.classes

    def order(self, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self.setup.train), generator=generator)

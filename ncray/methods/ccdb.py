"""FG-CCDB: Zhao and Zhang, fine-grained class-conditional distribution balancing, ICLR 2026.

A RECONSTRUCTION. We found no code, and have only the abstract of arXiv 2505.06831 and others' notes on it.

With M[s, y] the number of samples with the guessed bias s and the label y, and q_s the share of all samples
with that guess, samples are drawn with replacement and with the weight

    q_s / M[s, y], so that every class has the same distribution of guessed biases

The notes give a further factor of n_y / M[s, y], which overshoots that aim. `weights: noted` applies it.
Departure: the paper selects by the worst class's accuracy, and here `select` decides.
"""

from typing import Literal

import torch
from torch import Tensor

from ncray.plugin import GuessOptions, Vanilla


def cell_weights(counts_sk: Tensor, noted: bool) -> Tensor:
    """One sample's weight in each cell. An empty cell's weight is never read."""
    counts_sk = counts_sk.double()
    weights_sk = counts_sk.sum(dim=1, keepdim=True) / counts_sk.sum() / counts_sk
    return weights_sk * counts_sk.sum(dim=0) / counts_sk if noted else weights_sk


class Ccdb(Vanilla):
    """FG-CCDB (Zhao and Zhang, ICLR 2026), reconstructed: give every class the same guessed biases."""

    name = "ccdb"
    weighs_classes = False

    class Options(GuessOptions):
        guesser = "subset"
        weights: Literal["matching", "noted"] = "matching"

    def order(self, generator: torch.Generator) -> Tensor:
        guess, classes = self.setup.guess, self.setup.classes
        cells_n = (guess.groups * classes + guess.labels).cpu()
        counts_sk = torch.bincount(cells_n, minlength=classes**2).view(classes, classes)
        weights_n = cell_weights(counts_sk, self.options.weights == "noted").flatten()[cells_n]
        return torch.multinomial(weights_n, len(weights_n), replacement=True, generator=generator)

    def caveat(self) -> str:
        return "this is a reconstruction, as we found no code by the authors."

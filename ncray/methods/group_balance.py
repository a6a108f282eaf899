"""Group balancing, the baseline of Sagawa et al. (ICLR 2020): every (label, group) cell counts equally.

Sampling is the default, since the weights of rare cells are so large that weighted steps are noisy.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.plugin import Batch, GroupOptions, Setup, Vanilla


def balancing_weights(cells_n: Tensor) -> Tensor:
    """v = N / (G · n_g) for each sample, where G counts the cells that have samples."""
    sizes = torch.bincount(cells_n).double()
    return len(cells_n) / (sizes.count_nonzero() * sizes[cells_n])


def balanced_order(setup: Setup, generator: torch.Generator) -> Tensor:
    """An epoch's rows, drawn evenly over the training split's (label, group) cells."""
    return drawn_evenly(setup.cells(setup.train), generator)


def drawn_evenly(cells_n: Tensor, generator: torch.Generator) -> Tensor:
    """Draw as many rows as there are samples, with replacement, so that every cell is equally likely."""
    weights_n = balancing_weights(cells_n.cpu())
    return torch.multinomial(weights_n, len(weights_n), replacement=True, generator=generator)


class GroupBalance(Vanilla):
    """Draw, or weigh, every (label, group) cell equally."""

    name = "group_balance"
    bias_labels = ("train",)

    class Options(GroupOptions):
        by: Literal["sampling", "weighting"] = "sampling"

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.weights_n = balancing_weights(setup.cells(setup.train)).to(torch.get_default_dtype())

    def order(self, generator: torch.Generator) -> Tensor:
        if self.options.by == "sampling":
            return balanced_order(self.setup, generator)
        return super().order(generator)

    def loss(self, batch: Batch) -> Tensor:
        losses = cross_entropy(self.network(batch), batch.labels, reduction="none")
        if self.options.by == "sampling":
            return losses.mean()
        return (self.weights_n[batch.index] * losses).mean()

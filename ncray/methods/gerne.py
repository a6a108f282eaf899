"""GERNE: Asaad et al., Gradient Extrapolation for Debiased Representation Learning, ICCV 2025.

A RECONSTRUCTION. We found no code. The loss and the bound on beta are the paper's.

Each step draws two batches, both uniform over classes. With a = P(b | y) in the training split, the biased
one follows a, and the less biased one a + c · (1/B − a), where B counts the groups that the class has samples
in:

    L = (1 + beta) · mean CE(less biased) − beta · mean CE(biased)

With the defaults c · (1 + beta) = 1, so the expected loss is that of group balancing. The paper tunes beta.

Departures: samples are drawn independently, where the paper fills a quota for each group in each batch; both
batches pass through batch norm together; and `groups: guessed` takes the guesser's class as the group, where
the paper splits samples into easy and hard.
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.plugin import Batch, GroupOptions, Setup, TrialError, Vanilla


def group_shares(sizes_kg: Tensor) -> tuple[Tensor, Tensor]:
    """Return a = P(b | y), and the uniform distribution over each class's groups."""
    sizes_kg, filled_kg = sizes_kg.double(), (sizes_kg > 0).double()
    return sizes_kg / sizes_kg.sum(1, keepdim=True).clamp(min=1), filled_kg / filled_kg.sum(
        1, keepdim=True
    ).clamp(min=1)


def largest_beta(sizes_kg: Tensor, c: float) -> float:
    """The bound on beta.

    Beyond it, some group has a negative weight in the expected loss, and training diverges.
    """
    biased_kg, uniform_kg = group_shares(sizes_kg)
    bounds_kg = torch.where(biased_kg > uniform_kg, biased_kg / (c * (biased_kg - uniform_kg)) - 1, math.inf)
    return bounds_kg.min().item()


class Gerne(Vanilla):
    """GERNE (Asaad et al., ICCV 2025), reconstructed: extrapolate from a biased to a less biased batch."""

    name = "gerne"
    bias_labels = ("train",)
    batches_per_step = 2

    class Options(GroupOptions):
        c: float = Field(0.5, gt=0, le=1)
        beta: float = Field(1.0, ge=-1)

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        sizes_kg, cells_n = setup.cell_sizes().cpu(), setup.cells(setup.train).cpu()
        if options.beta > (bound := largest_beta(sizes_kg, options.c)):
            raise TrialError(f"gerne: with c = {options.c:g}, this data allows a beta of at most {bound:.3f}")
        biased_kg, uniform_kg = group_shares(sizes_kg)
        masses_2kg = torch.stack([biased_kg.lerp(uniform_kg, options.c), biased_kg])
        self.weights_2n = (masses_2kg / sizes_kg).flatten(1)[:, cells_n]

    def order(self, generator: torch.Generator) -> Tensor:
        """Alternate rows of the less biased batch with rows of the biased batch."""
        rows_2n = torch.multinomial(
            self.weights_2n, len(self.setup.train), replacement=True, generator=generator
        )
        return rows_2n.T.flatten()

    def loss(self, batch: Batch) -> Tensor:
        losses = cross_entropy(self.network(batch), batch.labels, reduction="none")
        return (1 + self.options.beta) * losses[::2].mean() - self.options.beta * losses[1::2].mean()

    def caveat(self) -> str:
        return "this is a reconstruction, as we found no code by the authors."

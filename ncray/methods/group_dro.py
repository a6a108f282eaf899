"""Group DRO: Sagawa et al., Distributionally Robust Neural Networks for Group Shifts, ICLR 2020.

Batches are drawn evenly over (label, group) cells. With l_g a cell's mean loss in the batch, or 0 if it is
absent:

    q_g ← q_g · exp(eta · (sg(l_g) + adjustment / √n_g)), normalised;    L = Σ sg(q_g) · l_g

Departures from the authors' code: q is kept as its logarithm, and a cell with no training sample has no
weight.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.group_balance import drawn_evenly
from ncray.plugin import AuthorsOptions, Batch, GroupOptions, Setup, Vanilla
from ncray.plugin import Options as BaseOptions


class DroOptions(BaseOptions):
    eta: float = Field(0.01, ge=0)
    adjustment: float = Field(0.0, ge=0)


class GroupDro(Vanilla):
    """Group DRO (Sagawa et al., ICLR 2020): shift weight to the cells with the highest loss."""

    name = "group_dro"
    bias_labels: ClassVar[tuple[str, ...]] = ("train",)

    class Options(AuthorsOptions, GroupOptions, DroOptions):
        pass

    log_q: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.cells_n, count = self._cells_of_samples()
        sizes_g = torch.bincount(self.cells_n, minlength=count)
        self.adjustments_g = options.adjustment / sizes_g.clamp(min=1).sqrt()
        self.register_buffer("log_q", torch.log(sizes_g > 0).log_softmax(dim=0))

    def _cells_of_samples(self) -> tuple[Tensor, int]:
        """Each training sample's cell, and the number of cells."""
        return self.setup.cells(self.setup.train), self.setup.classes * self.setup.groups

    def order(self, generator: torch.Generator) -> Tensor:
        return drawn_evenly(self.cells_n, generator)

    def loss(self, batch: Batch) -> Tensor:
        losses = cross_entropy(self.network(batch), batch.labels, reduction="none")
        return self.robust_loss(losses, self.cells_n[batch.index])

    def robust_loss(self, losses_b: Tensor, cells_b: Tensor) -> Tensor:
        """Update q from this batch's losses, and return the sum of the cells' mean losses weighted by q."""
        members_gb = torch.arange(len(self.log_q), device=cells_b.device)[:, None] == cells_b
        losses_g = (members_gb * losses_b).sum(1) / members_gb.sum(1).clamp(min=1)
        raised_g = self.log_q + self.options.eta * (losses_g.detach() + self.adjustments_g)
        self.log_q.copy_(raised_g.log_softmax(dim=0))  # A CUDA graph needs the update to be in place.
        return self.log_q.exp() @ losses_g

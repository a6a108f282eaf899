"""Generalised cross-entropy and relative difficulty, from LfF. LfF+BE, DisEnt and SelecMix use them too."""

import torch
from pydantic import Field
from torch import Tensor, nn

from ncray.plugin import Batch, Options

_TINY = 1e-8


class DifficultyOptions(Options):
    q: float = Field(0.7, gt=0, le=1)  # A higher q makes the loss favour easy samples more.
    decay: float = Field(0.7, ge=0, lt=1)  # The decay of each sample's moving average of its loss.


def generalised(cross_entropies: Tensor, q: float) -> Tensor:
    """GCE = q · sg(p_y)^q · CE, as the authors' code has it: q times the gradient of (1 − p_y^q)/q."""
    return q * torch.exp(-q * cross_entropies.detach()) * cross_entropies


class RelativeDifficulty(nn.Module):
    """Weighs a sample by how much harder the biased network finds it than the debiased one does."""

    averages_2n: Tensor
    seen_n: Tensor

    def __init__(self, labels_n: Tensor, classes: int, decay: float) -> None:
        super().__init__()
        self.labels_n, self.classes, self.decay = labels_n, classes, decay
        self.register_buffer("averages_2n", torch.zeros(2, len(labels_n)))
        self.register_buffer("seen_n", torch.zeros(len(labels_n), dtype=torch.bool))

    @torch.no_grad()
    def forward(self, batch: Batch, biased_losses: Tensor, debiased_losses: Tensor) -> Tensor:
        """w = t_B / (t_B + t_D), where t is a sample's average loss divided by the highest in its class."""
        losses_2b = torch.stack([biased_losses, debiased_losses])
        moved_2b = self.decay * self.averages_2n[:, batch.index] + (1 - self.decay) * losses_2b
        averages_2b = torch.where(self.seen_n[batch.index], moved_2b, losses_2b)
        self.averages_2n[:, batch.index] = averages_2b
        self.seen_n.index_fill_(0, batch.index, True)

        # The maxima have a floor, because a whole class's losses can reach exactly 0 in float32.
        highest_2k = averages_2b.new_full((2, self.classes), _TINY)
        highest_2k.scatter_reduce_(1, self.labels_n.expand(2, -1), self.averages_2n, "amax")
        biased, debiased = averages_2b / highest_2k[:, batch.labels]
        return biased / (biased + debiased + _TINY)

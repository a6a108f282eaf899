"""Logit adjustment: the bias-balanced loss of Hong and Yang, NeurIPS 2021.

    L = mean CE(f(x) + log P(· | b), y), and f(x) alone predicts

ETF-Debias learns an offset for each bias value, and this is its fixed counterpart. Departure from the
authors' code: the counts behind P(y | b) are smoothed, or an empty cell would get an offset of −20.7.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.plugin import Batch, GroupOptions, Setup, Vanilla


def log_priors(sizes_kg: Tensor, smoothing: float) -> Tensor:
    """log P(y | b), with a row for each bias value."""
    counts_gk = sizes_kg.T + smoothing
    return torch.log(counts_gk / counts_gk.sum(dim=1, keepdim=True).clamp(min=1e-9) + 1e-9)


class LogitAdjust(Vanilla):
    """Logit adjustment (Hong and Yang, NeurIPS 2021): add log P(label | bias) in training."""

    name = "logit_adjust"
    bias_labels = ("train",)

    class Options(GroupOptions):
        smoothing: float = Field(1.0, ge=0)  # Added to every cell's count.

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.offsets_gk = log_priors(setup.cell_sizes(), options.smoothing)
        setup.offsets = lambda: self.offsets_gk[setup.train.groups]

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.network(batch) + self.offsets_gk[batch.groups], batch.labels)

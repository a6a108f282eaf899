"""BiasCon + BiasBal: Hong and Yang, bias-contrastive and bias-balanced learning, NeurIPS 2021.

L_bal is logit adjustment's loss on an ordinary batch. L_con is on a second batch of half the size, drawn with
the weight 1 / P(b | y) and seen in two views. It pulls together features of one class and different bias
labels:

    L = balance · L_bal + L_con

Departures from the authors' code: the views have `train.augment`, with no stronger augmentation of their own;
all images of a step pass through batch norm together; and the counts behind P(y | b) are smoothed.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ncray.methods.logit_adjust import LogitAdjust
from ncray.plugin import Batch, Setup


def bias_contrastive(unit_bd: Tensor, labels_b: Tensor, groups_b: Tensor, temperature: float) -> Tensor:
    """L_con, the contrastive loss. A view without a partner adds 0, and stays in the mean."""
    itself_bb = torch.eye(len(labels_b), dtype=torch.bool, device=labels_b.device)
    # The fill value is finite, so that a batch of one view gives no NaN.
    losses_bb = -(unit_bd @ unit_bd.T / temperature).masked_fill(itself_bb, -1e9).log_softmax(dim=1)
    positives_bb = (labels_b[:, None] == labels_b) & (groups_b[:, None] != groups_b)
    return ((losses_bb * positives_bb).sum(1) / positives_bb.sum(1).clamp(min=1)).mean()


class BiasCon(LogitAdjust):
    """BiasCon + BiasBal (Hong and Yang, NeurIPS 2021): pull a class together across its bias labels."""

    name = "biascon"
    shapes_features = True
    batches_per_step = 2

    class Options(LogitAdjust.Options):
        balance: float = Field(0.01, ge=0)
        # With `false`, `balance` weighs only the encoder's gradient. Under SGD the head would barely learn.
        balance_head: bool = Field(True, exclude_if=lambda weighed: weighed)
        temperature: float = Field(0.07, gt=0)
        cap: float = Field(10.0, ge=1)  # No sample is drawn more than this many times as often as another.

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        sizes_kg = setup.cell_sizes().cpu().double()
        weights_n = (sizes_kg.sum(1, keepdim=True) / sizes_kg).flatten()[setup.cells(setup.train).cpu()]
        self.weights_n = weights_n.clamp(max=options.cap * weights_n.min())

    def order(self, generator: torch.Generator) -> Tensor:
        """Alternate ordinary rows with views. A row that comes twice is augmented afresh each time."""
        ordinary_n = super().order(generator)
        drawn = torch.multinomial(
            self.weights_n, (len(ordinary_n) + 1) // 2, replacement=True, generator=generator
        )
        return torch.stack([ordinary_n, drawn.repeat_interleave(2)[: len(ordinary_n)]], dim=1).flatten()

    def loss(self, batch: Batch) -> Tensor:
        features, labels, groups = batch.encode(self.network.encoder), batch.labels, batch.groups
        ordinary, weight = features[::2], self.options.balance
        if not self.options.balance_head:
            ordinary, weight = torch.lerp(ordinary.detach(), ordinary, weight), 1.0
        logits = self.network.classifier(ordinary) + self.offsets_gk[groups[::2]]
        contrast = bias_contrastive(
            normalize(features[1::2]), labels[1::2], groups[1::2], self.options.temperature
        )
        return weight * cross_entropy(logits, labels[::2]) + contrast

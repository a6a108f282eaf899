"""SelecMix: Hwang et al., Debiased Learning by Contradicting-pair Sampling, NeurIPS 2022.

An auxiliary network learns, by a generalised supervised contrastive loss, an embedding in which samples of
one bias lie close. In a pool of four batches each sample then finds a partner j that contradicts it, and the
main network trains on x' = λ x + (1 − λ) x_j with the partner's label, for λ uniform in [0, 0.5].

Departures from the authors' code: the auxiliary encoder is the recipe's unless `auxiliary_model` names
another, and has the recipe's optimiser. The search for a partner of another class cannot end at the same
class, as it can in their code.
"""

import math
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ncray.methods.difficulty import DifficultyOptions, generalised
from ncray.methods.lff import LfF
from ncray.plugin import Batch, Method, Setup, Vanilla

_MIXED_WEIGHT_ON_LFF = 0.1


def partners(similarities_pp: Tensor, labels_p: Tensor, classes: int, same_class: Tensor) -> Tensor:
    """Each sample's partner: the least similar sample of its class, or the most similar of another class.

    `same_class` chooses between the two. A sample without a candidate is its own partner.
    """
    device = labels_p.device
    # The mask is built per class and then indexed, because p×p boolean masks are slow on a CPU.
    allowed_kp = (torch.arange(classes, device=device)[:, None] == labels_p) == same_class
    merits_pp = torch.where(allowed_kp, 0, -math.inf).index_select(0, labels_p)
    best_p = merits_pp.addcmul_(similarities_pp, torch.where(same_class, -1.0, 1.0)).max(1).indices
    return torch.where(allowed_kp.any(1)[labels_p], best_p, torch.arange(len(labels_p), device=device))


def contrastive_loss(unit_bd: Tensor, labels_b: Tensor, temperature: float, q: float) -> Tensor:
    """GCE of picking each same-class sample from among all the others. A sample without one adds 0."""
    itself_bb = torch.eye(len(labels_b), dtype=torch.bool, device=labels_b.device)
    # The fill value is finite, so that a batch of one sample gives no NaN.
    logits_bb = (unit_bd @ unit_bd.T / temperature).masked_fill(itself_bb, -1e9)
    positives_bb = (labels_b[:, None] == labels_b) & ~itself_bb
    losses_bb = generalised(-logits_bb.log_softmax(dim=1), q) * positives_bb
    return (losses_bb.sum(1) / positives_bb.sum(1).clamp(min=1)).mean()


class SelecMix(Method):
    """SelecMix (Hwang et al., NeurIPS 2022): mix each image with one that contradicts it."""

    name = "selecmix"
    takes = ("image", "vector")
    batches_per_step = 4

    class Options(DifficultyOptions):
        base: Literal["vanilla", "lff"] = "vanilla"
        temperature: float = Field(0.2, gt=0)
        auxiliary_model: dict[str, Any] | None = None
        auxiliary_lr: float | None = Field(None, gt=0)

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.base = (LfF if options.base == "lff" else Vanilla)(options, setup)
        self.auxiliary = setup.encoder("auxiliary", options.auxiliary_model)
        width = self.auxiliary.width
        self.projection = nn.Sequential(
            setup.linear(width, width, "projection 1"), nn.ReLU(), setup.linear(width, 128, "projection 2")
        )
        self.least_batch = setup.least_batch(self)
        rate = options.auxiliary_lr or setup.settings.lr
        self.auxiliary_optimiser = setup.optimiser(
            self.auxiliary, self.projection, lr=rate, weight_decay=1e-4
        )

    @classmethod
    def total_revision(cls) -> int:
        return super().total_revision() + LfF.total_revision()  # SelecMix contains LfF, but is no subclass.

    def step(self, batch: Batch) -> Tensor:
        pool, setup = batch, self.setup
        with torch.no_grad():
            embedded = self._embed(pool)
        draws = torch.rand(len(pool) + 1, generator=setup.random, device=setup.device)
        partner = partners(embedded @ embedded.T, pool.labels, setup.classes, same_class=draws[-1] < 0.5)
        total = torch.zeros((), device=setup.device)
        for rows in self._batches(len(pool)):  # The pool is already in random order.
            total += self._update(pool[rows], pool[partner[rows]], draws[rows] / 2) * (rows.stop - rows.start)
        return total / len(pool)

    def _update(self, batch: Batch, partner: Batch, shares_b: Tensor) -> Tensor:
        """Take one step for the main network on the mixed images, and one for the auxiliary network."""
        network = self.base.network
        shares = shares_b.view(-1, *[1] * (batch.inputs.ndim - 1))
        mixed = torch.lerp(partner.inputs, batch.inputs, shares)
        if self.options.base == "vanilla" and network.encoder.batch_norm:
            with torch.no_grad():  # As in the authors' code, batch norm also sees the clean images.
                batch.encode(network.encoder)
        loss = cross_entropy(network.classifier(batch.encode(network.encoder, mixed)), partner.labels)
        if self.options.base == "lff":
            loss = self.base.loss(batch) + _MIXED_WEIGHT_ON_LFF * loss
        main = self.base.optimiser.minimise(loss)
        contrast = contrastive_loss(
            self._embed(batch), batch.labels, self.options.temperature, self.options.q
        )
        return main + self.auxiliary_optimiser.minimise(contrast)

    def _embed(self, batch: Batch) -> Tensor:
        return normalize(self.projection(batch.encode(self.auxiliary)))

    def _batches(self, pooled: int) -> list[slice]:
        """Split the pool evenly, so that a short last pool leaves no batch too small for batch norm."""
        count = max(1, min(math.ceil(pooled / self.setup.settings.batch_size), pooled // self.least_batch))
        return [slice(pooled * part // count, pooled * (part + 1) // count) for part in range(count)]

    def features(self, images: Tensor) -> Tensor:
        return self.base.features(images)

    def head(self) -> tuple[Tensor, Tensor | None]:
        return self.base.head()

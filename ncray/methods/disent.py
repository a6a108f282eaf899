"""DisEnt: Lee et al., Learning Debiased Representation via Disentangled Feature Augmentation, NeurIPS 2021.

Two encoders give an intrinsic feature z_i and a bias feature z_b, and two heads each read both:

    L_dis  = mean sg(w) · CE(C_i[z_i; sg(z_b)], y) + lambda_dis · mean GCE(C_b[sg(z_i); z_b], y)
    L_swap = the same with z_b, and C_b's target, permuted over the batch
    L      = L_dis, and once the swap has begun L_dis + lambda_swap · L_swap

Departure from the authors' code: its 10,000 steps of 50,000, before the swap and between cuts of the learning
rate, are a share of the run's epochs. The defaults are the authors' for Colored MNIST.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.difficulty import DifficultyOptions, RelativeDifficulty, generalised
from ncray.plugin import AuthorsOptions, Batch, Method, Phase, Setup


class DisEnt(Method):
    """DisEnt (Lee et al., NeurIPS 2021): split off a bias feature, and swap it between samples."""

    name = "disent"
    shapes_features = True
    weighs_classes = True

    class Options(AuthorsOptions, DifficultyOptions):
        lambda_dis: float = Field(10.0, ge=0)
        lambda_swap: float = Field(1.0, ge=0)
        swap_after: float = Field(0.2, ge=0, lt=1)
        lr_factor: float = Field(0.5, gt=0)
        # The share of the epochs between cuts of the rate, counted from the start of the swap.
        lr_every: float = Field(0.2, gt=0)

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.encoder, self.bias_encoder = setup.encoder(), setup.encoder("biased")
        self.classifier = setup.linear(2 * self.encoder.width, setup.classes)
        self.bias_classifier = setup.linear(2 * self.encoder.width, setup.classes, "biased")
        self.difficulty = RelativeDifficulty(setup.train.labels, setup.classes, options.decay)
        self.optimiser = setup.optimiser(self)

    @classmethod
    def phases(cls, options: Options, epochs: int) -> list[Phase]:
        before = min(round(options.swap_after * epochs), epochs - 1)
        return [Phase("disentangle", before), Phase("swap", epochs - before, continues=True)]

    def begin_epoch(self, epochs_done: int) -> None:
        period = max(1, round(self.options.lr_every * self.setup.settings.epochs))
        if self.phase.name == "swap" and epochs_done > 0 and epochs_done % period == 0:
            self.optimiser.lr *= self.options.lr_factor

    def step(self, batch: Batch) -> Tensor:
        labels, z_i, z_b = batch.labels, batch.encode(self.encoder), batch.encode(self.bias_encoder)
        intrinsic, biased = self.cross_entropies(z_i, z_b, labels, labels)
        weights = self.setup.weighted(self.difficulty(batch, biased, intrinsic), labels)
        loss = self._combined(weights * intrinsic, biased)
        if self.phase.name == "swap":
            other = torch.randperm(len(batch), generator=self.setup.random, device=self.setup.device)
            intrinsic, biased = self.cross_entropies(z_i, z_b[other], labels, labels[other])
            loss = loss + self.options.lambda_swap * self._combined(weights * intrinsic, biased)
        return self.optimiser.minimise(loss)

    def cross_entropies(self, z_i: Tensor, z_b: Tensor, y_i: Tensor, y_b: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's loss under C_i and under C_b. Each head's gradient reaches only its encoder."""
        intrinsic = self.classifier(torch.cat([z_i, z_b.detach()], dim=1))
        biased = self.bias_classifier(torch.cat([z_i.detach(), z_b], dim=1))
        return cross_entropy(intrinsic, y_i, reduction="none"), cross_entropy(biased, y_b, reduction="none")

    def _combined(self, weighted: Tensor, biased: Tensor) -> Tensor:
        return weighted.mean() + self.options.lambda_dis * generalised(biased, self.options.q).mean()

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([self.encoder(images), self.bias_encoder(images)], dim=1)

    def head(self) -> tuple[Tensor, Tensor]:
        return self.classifier.weight, self.classifier.bias

    def feature_parts(self) -> dict[str, slice]:
        return {"intrinsic": slice(self.encoder.width)}  # As wide as other methods' features.

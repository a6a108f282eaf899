"""Shortcut Debiasing: Zhang et al., Benign Shortcut for Debiasing, ACM MM 2023 (arXiv 2308.08482).

A RECONSTRUCTION. The authors published no code, and we have not been able to check this against the paper's
body. It is not spectral decoupling, which goes by the same letters.

The head reads the feature z beside a vector s_b for the bias label: F(z, s) = W_z z + W_s s. Each batch takes

    1. L_task = mean CE(F(z, sg(s_b)), y)              for the encoder and the head
    2. L_enh  = mean CE(F(z, s_b) − F(z, a), y)        for the vectors and W_s; a is a fixed anchor

At test time the plain mean of the vectors stands in for s_b.
"""

from typing import Literal, Self

import pydantic
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ncray.plugin import Batch, Method, Setup, TieOptions


class ShortcutDebiasing(Method):
    """Shortcut Debiasing (Zhang et al., ACM MM 2023), reconstructed without the authors' code."""

    name = "sd"
    bias_labels = ("train",)
    weighs_classes = True

    class Options(TieOptions):
        # The target of the second update. `none` skips it, which keeps the vectors fixed.
        enhance: Literal["label", "bias", "none"] = "label"
        # Under SGD, the vectors' squared length multiplies the rate of W_s, and long ones make it unstable.
        unit_length: bool = pydantic.Field(False, exclude_if=lambda wanted: not wanted)

        @property
        def uses_tie(self) -> bool:
            return self.enhance == "bias"

        @pydantic.model_validator(mode="after")
        def _tie_is_used(self) -> Self:
            if self.tie is not None and not self.uses_tie:
                raise ValueError("tie would be ignored, because it applies only with `enhance: bias`")
            return self

    anchor: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.encoder = setup.encoder()
        width = self.encoder.width
        # The halves are separate parameters, so that the second optimiser's weight decay cannot shrink W_z.
        halves = setup.linear(2 * width, setup.classes, bias=False).weight.detach().chunk(2, dim=1)
        self.image_weight, self.shortcut_weight = (nn.Parameter(half.contiguous()) for half in halves)
        drawn = torch.rand(setup.groups + 1, width, generator=setup.generator("shortcuts")).to(setup.device)
        drawn = normalize(drawn) if options.unit_length else drawn
        self.shortcuts = nn.Parameter(drawn[1:].clone())
        self.register_buffer("anchor", drawn[0].clone())
        self.optimiser = setup.optimiser(self.encoder, self.image_weight, self.shortcut_weight)
        setup.offsets = lambda: (
            (self.shortcuts - self.shortcuts.mean(0))[setup.train.groups] @ self.shortcut_weight.T
        )
        if options.uses_tie:
            self.tied_classes = setup.tied_classes(options.tie)
        if options.enhance != "none":
            self.enhancer = setup.optimiser(self.shortcuts, self.shortcut_weight)

    def step(self, batch: Batch) -> Tensor:
        shortcut_logits = self.shortcuts.detach()[batch.groups] @ self.shortcut_weight.T
        logits = batch.encode(self.encoder) @ self.image_weight.T + shortcut_logits
        task = self.optimiser.minimise(self.setup.cross_entropy(logits, batch.labels))
        if self.options.enhance == "none":
            return task
        return task + self.enhancer.minimise(self.enhancement(batch))

    def enhancement(self, batch: Batch) -> Tensor:
        """L_enh, the loss of the second update."""
        # The image's term cancels out of the difference, so the encoder is not needed.
        effect = (self.shortcuts[batch.groups] - self.anchor) @ self.shortcut_weight.T
        targets = batch.labels if self.options.enhance == "label" else self.tied_classes[batch.groups]
        return cross_entropy(effect, targets)

    def features(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def head(self) -> tuple[Tensor, Tensor]:
        return self.image_weight, self.shortcut_weight @ self.shortcuts.mean(dim=0)

    def caveat(self) -> str:
        return "this is a reconstruction, as the authors published no code."

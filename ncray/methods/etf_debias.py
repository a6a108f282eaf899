"""ETF-Debias: Wang et al., Navigate Beyond Shortcuts, CVPR 2024 (arXiv 2405.05587).

The head reads the image's feature z beside a fixed "prime" m_b that stands for the bias label:
F(z, m) = W_z z + W_m m. The primes take over the shortcut in training and are zero at test time.

    L = mean CE(F(z, m_b), y) + alpha · mean CE(F(z, m_b) − F(z, 0), the class tied to b)

Departure from the authors' code: the difference is W_m m_b whatever the image, so the encoder runs
once a step and not twice. This changes only batch norm's running statistics.

The paper's shortcuts are right for nearly all samples. With a weak one, the second term claims more than is
true, the features learn to undo that, and at test time they have the opposite bias. So there `target: label`,
which is ncray's own, makes the second term CE(W_m m_b + c, y). The primes sum to zero and cannot express
that a class is rare, so c, the mean over b of log P(y | b), does that for them. It joins the first term too,
or else the features would learn it, and keep it at test time.
"""

import math
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.logit_adjust import log_priors
from ncray.plugin import Batch, GroupOptions, Method, Setup, TieOptions, TrialError


def simplex_primes(count: int, width: int, generator: torch.Generator) -> Tensor:
    """`count` unit rows, each pair with cosine −1/(count − 1): a simplex equiangular tight frame."""
    if width < count:
        raise TrialError(f"etf_debias needs at least {count} features, and the model has {width}")
    basis_dk, _ = torch.linalg.qr(torch.rand(width, count, generator=generator))
    return math.sqrt(count / (count - 1)) * (torch.eye(count) - 1 / count) @ basis_dk.T


class EtfDebias(Method):
    """ETF-Debias (Wang et al., CVPR 2024): fixed primes absorb the shortcut."""

    name = "etf_debias"
    bias_labels = ("train",)
    weighs_classes = True

    class Options(TieOptions, GroupOptions):
        alpha: float = Field(0.8, ge=0)
        # What the primes must predict. Unless it is stated, the plan chooses `label` for a weak shortcut.
        target: Literal["tie", "label"] | None = Field(None, exclude_if=lambda target: target is None)

        @property
        def uses_tie(self) -> bool:
            return self.target != "label"

        @model_validator(mode="after")
        def _tie_is_used(self) -> Self:
            if self.tie is not None and not self.uses_tie:
                raise ValueError("tie would be ignored, because it applies only with `target: tie`")
            return self

    primes: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.encoder = setup.encoder()
        width = self.encoder.width
        self.classifier = setup.linear(2 * width, setup.classes, bias=False)
        self.register_buffer("primes", simplex_primes(setup.groups, width, setup.generator("primes")))
        self.tied_classes = setup.tied_classes(options.tie)
        self.intercept_k = log_priors(setup.cell_sizes(), smoothing=1).mean(0)
        self.offset_k = torch.zeros_like(self.intercept_k) if options.uses_tie else self._label_offset()
        self.optimiser = setup.optimiser(self.encoder, self.classifier)
        setup.offsets = lambda: self._prime_logits(setup.train.groups) + self.offset_k

    def _label_offset(self) -> Tensor:
        """c, less the share of each class where class weights have evened that out already."""
        if self.setup.settings.class_weights == "none":
            return self.intercept_k
        return self.intercept_k - log_priors(self.setup.cell_sizes().sum(1, keepdim=True), smoothing=1)[0]

    def _prime_logits(self, groups: Tensor) -> Tensor:
        return self.primes[groups] @ self.classifier.weight[:, self.encoder.width :].T

    def step(self, batch: Batch) -> Tensor:
        image_weight = self.classifier.weight[:, : self.encoder.width]
        prime_logits = self._prime_logits(batch.groups)
        logits = batch.encode(self.encoder) @ image_weight.T + prime_logits
        if self.options.uses_tie:
            reinforcement = cross_entropy(prime_logits, self.tied_classes[batch.groups])
        else:
            reinforcement = cross_entropy(prime_logits + self.intercept_k, batch.labels)
            logits = logits + self.offset_k
        loss = self.setup.cross_entropy(logits, batch.labels) + self.options.alpha * reinforcement
        return self.optimiser.minimise(loss)

    def features(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def head(self) -> tuple[Tensor, None]:
        return self.classifier.weight[:, : self.encoder.width], None

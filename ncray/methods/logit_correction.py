"""Logit correction: Liu et al., Avoiding Spurious Correlations via Logit Correction, ICLR 2023.

A second network trains with GCE at a tenth of the rate, and guesses each sample's bias s. The sample is mixed
with a partner of its class whose guess is wrong, and so are their priors P(· | s):

    L = mean CE(f(mixed x) + log(mixed prior), y), and f(x) alone predicts

Departures from the authors' code: the priors come from a moving average of mean(p[s] · [label = y]), as in
XRM's version, where the code averages confidences sample by sample and so holds no counts; and they always
sum to 1.
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.difficulty import generalised
from ncray.methods.ula import priors
from ncray.plugin import Batch, Setup, Vanilla
from ncray.plugin import Options as BaseOptions

_FLOOR = 1e-4
_GUESSER_RATE = 0.1


def mixing_reach(progress: float) -> float:
    """The reach r of mixing at this point of the ramp. A sample's share of its mix is in [1 − 2r, 1 − r]."""
    return 0.5 * math.exp(-5 * (1 - min(progress, 1)) ** 2)


def partners(labels_b: Tensor, guessed_b: Tensor, draws_bb: Tensor) -> Tensor:
    """Each sample's partner: a random sample of its class whose guess is wrong, or else any of its class."""
    return ((1 + draws_bb + (guessed_b != labels_b)) * (labels_b[:, None] == labels_b)).argmax(dim=1)


class LogitCorrection(Vanilla):
    """Logit correction (Liu et al., ICLR 2023): offsets from a guesser that trains alongside, with mixup."""

    name = "logit_correction"
    takes = ("image", "vector")

    class Options(BaseOptions):
        q: float = Field(0.7, gt=0, le=1)
        temperature: float = Field(1.0, gt=0)
        decay: float = Field(0.9, ge=0, lt=1)  # The decay of the priors' moving average over steps.
        # Mixing reaches its full strength after this share of the epochs.
        ramp: float = Field(0.0, ge=0, le=1)
        guesser_weight: float = Field(1.0, gt=0, exclude_if=lambda weight: weight == 1)

    joint_sk: Tensor
    reach: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.biased = setup.network("biased")
        self.biased_optimiser = setup.optimiser(self.biased, lr=_GUESSER_RATE * setup.settings.lr)
        self.register_buffer("joint_sk", torch.zeros(setup.classes, setup.classes))
        self.register_buffer("reach", torch.zeros(()))
        setup.offsets = lambda: (priors(self.joint_sk) + _FLOOR).log()[
            setup.outputs(self.biased.predict).argmax(1)
        ]

    def begin_epoch(self, epochs_done: int) -> None:
        ramp = self.options.ramp * self.phase.epochs
        self.reach.fill_(mixing_reach(epochs_done / ramp if ramp else 1))

    def step(self, batch: Batch) -> Tensor:
        setup, labels_b, biased_bk = self.setup, batch.labels, self.biased(batch)
        losses_b = cross_entropy(biased_bk, labels_b, reduction="none")
        guessing = self.options.guesser_weight * generalised(losses_b, self.options.q).mean()
        biased = self.biased_optimiser.minimise(guessing)

        p_bs = (biased_bk.detach() / self.options.temperature).softmax(dim=1)
        members_bk = labels_b[:, None] == torch.arange(setup.classes, device=setup.device)
        self.joint_sk.lerp_(p_bs.T @ members_bk.to(p_bs.dtype) / len(batch), 1 - self.options.decay)
        guessed_b = p_bs.argmax(dim=1)
        priors_bk = priors(self.joint_sk)[guessed_b]

        draws = torch.rand(len(batch) + 1, len(batch), generator=setup.random, device=setup.device)
        partner_b, kept_share = partners(labels_b, guessed_b, draws[1:]), 1 - self.reach * (1 + draws[0, 0])
        mixed = torch.lerp(batch.inputs[partner_b], batch.inputs, kept_share)
        offsets_bk = (torch.lerp(priors_bk[partner_b], priors_bk, kept_share) + _FLOOR).log()
        logits_bk = self.network.classifier(batch.encode(self.network.encoder, mixed))
        return biased + self.optimiser.minimise(cross_entropy(logits_bk + offsets_bk, labels_b))

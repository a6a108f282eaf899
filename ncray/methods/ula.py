"""uLA: Tsirigotis et al., Group Robust Classification Without Any Group Information, NeurIPS 2023.

A linear head on the frozen, pretrained encoder guesses the bias s. The main network fine-tunes that encoder:

    L = mean CE(f(x) + eta · log P(· | s), y), and f(x) alone predicts

Departures from the authors' code: the encoder is `train.model` as given, where they pretrain it with MoCo;
P(y | s) is computed once from unaugmented images, and not as a moving average; and `select` decides the
epoch.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.plugin import Batch, GuessOptions, Setup, Vanilla

_FLOOR = 1e-6


def priors(joint_sk: Tensor) -> Tensor:
    """P(y | s), with a row for each guessed bias."""
    return joint_sk / joint_sk.sum(dim=1, keepdim=True).clamp(min=torch.finfo(joint_sk.dtype).tiny)


class Ula(Vanilla):
    """uLA (Tsirigotis et al., NeurIPS 2023): adjust the logits by what a linear probe guesses."""

    name = "ula"

    class Options(GuessOptions):
        guesser = "probe"
        eta: float = Field(1.0, ge=0)
        temperature: float = Field(1.0, gt=0)

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        priors_sk = priors(setup.guess.joint(options.temperature)).clamp(min=_FLOOR)
        self.offsets_nk = options.eta * priors_sk.log()[setup.guess.groups]
        setup.offsets = lambda: self.offsets_nk

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.network(batch) + self.offsets_nk[batch.index], batch.labels)

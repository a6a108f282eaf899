"""DPR: Han et al., Mitigating Spurious Correlations via Disagreement Probability, NeurIPS 2024.

A biased network is trained with GCE. The main network starts from its weights, and trains with plain
cross-entropy on samples that are drawn, with replacement, in proportion to

    d = 1 − p[y], where p is the biased network's softmax

Departures from the authors' code: the biased network is the shared guesser, which trains for a few
epochs at a constant rate unless `guesser.train` says otherwise; and it scores unaugmented images.
"""

import torch
from pydantic import Field
from torch import Tensor

from ncray.plugin import Guess, GuessOptions, Vanilla

_FLOOR = 1e-8


def disagreement(guess: Guess, temperature: float) -> Tensor:
    """d = 1 − p[y] for each sample, floored so that every sample can be drawn."""
    return (1 - guess.confidence(temperature).cpu().double()).clamp(min=_FLOOR)


class Dpr(Vanilla):
    """DPR (Han et al., NeurIPS 2024): draw samples by how much a biased network disagrees with them."""

    name = "dpr"
    weighs_classes = False  # The draws already decide how much each class counts.

    class Options(GuessOptions):
        guesser = "gce"
        temperature: float = Field(1.0, gt=0)

    def begin_epoch(self, epochs_done: int) -> None:
        if epochs_done == 0:
            self.network.load_state_dict(self.setup.guesser_weights())

    def order(self, generator: torch.Generator) -> Tensor:
        weights_n = disagreement(self.setup.guess, self.options.temperature)
        return torch.multinomial(weights_n, len(weights_n), replacement=True, generator=generator)

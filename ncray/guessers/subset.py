"""The guesser of FG-CCDB (Zhao and Zhang, ICLR 2026). A RECONSTRUCTION: see `methods/ccdb.py`.

A first network trains on a random tenth of the data. Three times over, a fresh one then trains on the half of
each class whose label the previous network found most probable.
"""

import math

import torch
from torch import Tensor

from ncray.guessers.plain import Guesser
from ncray.plugin import Options, Phase, Setup

_FIRST_SHARE, _KEPT_SHARE, _ROUNDS = 0.1, 0.5, 3


def highest_of_each_class(scores_n: Tensor, labels_n: Tensor, share: float) -> Tensor:
    """A mask of the `share` of each class that has the highest scores."""
    chosen_n = torch.zeros_like(labels_n, dtype=torch.bool)
    for label in labels_n.unique():
        rows = (labels_n == label).nonzero()[:, 0]
        best_first = scores_n[rows].argsort(descending=True, stable=True)
        chosen_n[rows[best_first[: math.ceil(share * len(rows))]]] = True
    return chosen_n


class Subset(Guesser):
    """Rounds of training on the samples that the last round was most sure of."""

    name = "subset"
    chosen_n: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        draws_n = torch.rand(len(setup.train), generator=setup.generator("subset")).to(setup.device)
        self.register_buffer("chosen_n", highest_of_each_class(draws_n, setup.train.labels, _FIRST_SHARE))

    @classmethod
    def phases(cls, options: Options, epochs: int) -> list[Phase]:
        return [Phase(f"round {number}", epochs, has_model=False) for number in range(1 + _ROUNDS)]

    def begin_epoch(self, epochs_done: int) -> None:
        if epochs_done > 0 or self.phase.name == "round 0":
            return
        self.end_training()
        guess = self.guess(self.setup.train)
        # The odds rank samples as the probability does, and still differ where that has rounded to 1.
        of_label_n1 = guess.logits.gather(1, guess.labels[:, None])
        others_nk = guess.logits.scatter(1, guess.labels[:, None], -math.inf)
        log_odds_n = of_label_n1[:, 0] - others_nk.logsumexp(dim=1)
        self.chosen_n.copy_(highest_of_each_class(log_odds_n, guess.labels, _KEPT_SHARE))
        self.network.load_state_dict(self.setup.network(self.phase.name).state_dict())
        self.optimiser.restart()

    def order(self, generator: torch.Generator) -> Tensor:
        rows = self.chosen_n.cpu().nonzero()[:, 0]
        return rows[torch.randperm(len(rows), generator=generator)]

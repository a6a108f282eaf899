"""LfF: Nam et al., Learning from Failure, NeurIPS 2020.

A second network f_B is pushed towards the shortcut, and the one that predicts, f_D, attends to where it
fails:

    L = mean GCE(f_B(x), y) + mean sg(w) · CE(f_D(x), y)

The weights w follow the authors' code, with moving averages and per-class maxima. Departure: those maxima are
floored, where the code can divide 0 by 0.
"""

from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.difficulty import DifficultyOptions, RelativeDifficulty, generalised
from ncray.plugin import AuthorsOptions, Batch, Setup, Vanilla


class LfF(Vanilla):
    """Learning from Failure (Nam et al., NeurIPS 2020): weigh up what a biased network gets wrong."""

    name = "lff"
    weighs_classes = True

    class Options(AuthorsOptions, DifficultyOptions):
        pass

    def __init__(self, options: DifficultyOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.biased = setup.network("biased")
        self.optimiser.include(self.biased)
        self.difficulty = RelativeDifficulty(setup.train.labels, setup.classes, options.decay)

    def loss(self, batch: Batch) -> Tensor:
        biased = cross_entropy(self.biased(batch), batch.labels, reduction="none")
        debiased = cross_entropy(self.network(batch), batch.labels, reduction="none")
        weighted = self.setup.weighted(self.difficulty(batch, biased, debiased) * debiased, batch.labels)
        return self.biased_loss(batch, biased) + weighted.mean()

    def biased_loss(self, batch: Batch, cross_entropies: Tensor) -> Tensor:
        """The loss of f_B, given its cross-entropy on each sample."""
        return generalised(cross_entropies, self.options.q).mean()

"""MAT: Bayat et al., The Pitfalls of Memorization: When Memorization Hurts Generalization (arXiv 2412.07684).

With p the softmax, at a low temperature, of the XRM twin that held a sample out:

    L = mean CE(f(x) + log Σ_s p[s] · P(· | s), y), and f(x) alone predicts

Departure from the authors' code: P(y | s) comes from the whole training split, and not from each batch, which
may lack a class.
"""

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.methods.ula import priors
from ncray.plugin import Batch, Guess, GuessOptions, Setup, Vanilla

_FLOOR = 1e-6


def offsets_of(guess: Guess, temperature: float) -> Tensor:
    """log Σ_s p[s] · P(· | s), which training adds to each sample's logits."""
    return (guess.probabilities(temperature) @ priors(guess.joint(temperature)) + _FLOOR).log()


class Mat(Vanilla):
    """Memorization-aware training (Bayat et al., 2024): adjust the logits by held-out predictions."""

    name = "mat"

    class Options(GuessOptions):
        guesser = "twins"
        temperature: float = Field(0.1, gt=0)

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.offsets_nk = offsets_of(setup.guess, options.temperature)
        setup.offsets = lambda: self.offsets_nk

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.network(batch) + self.offsets_nk[batch.index], batch.labels)

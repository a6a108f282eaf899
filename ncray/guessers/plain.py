"""The base class of guessers, and the guessers that are one network, trained once on all the data."""

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.core.options import Options as BaseOptions
from ncray.data.batches import Batch, BatchSource
from ncray.methods.difficulty import generalised
from ncray.plugin import Guess, Phase, Vanilla
from ncray.plugin.setup import Network


class Guesser(Vanilla):
    """The base of bias guessers. It trains as vanilla does, and its network's logits are the guess."""

    batch_norm_revision = 1
    freezes_encoder = False
    least_epochs = 1

    @classmethod
    def phases(cls, options: BaseOptions, epochs: int) -> list[Phase]:
        return [Phase("guess", epochs, has_model=False)]

    def end_training(self) -> None:
        """Make the networks ready to guess."""
        for network in self.children():
            if isinstance(network, Network):
                self.setup.refresh_statistics(network)

    def guess(self, split: BatchSource) -> Guess:
        return Guess.of(self.setup.outputs(self.network.predict, split), split.labels)


class Early(Guesser):
    """Plain cross-entropy, as in JTT. Only its short training keeps it biased."""

    name = "early"


class Probe(Guesser):
    """A linear head on the frozen encoder, as in uLA."""

    name = "probe"
    freezes_encoder = True


class Gce(Guesser):
    """Generalised cross-entropy, as in DPR. It gives up on the samples that it finds hard."""

    name = "gce"

    class Options(BaseOptions):
        q: float = Field(0.7, gt=0, le=1)

    def loss(self, batch: Batch) -> Tensor:
        losses = cross_entropy(self.network(batch), batch.labels, reduction="none")
        return self.setup.weighted(generalised(losses, self.options.q), batch.labels).mean()

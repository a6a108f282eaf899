"""Empirical risk minimisation: L = mean CE(W z + c, y)."""

from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from ncray.data.batches import Batch
from ncray.methods.method import Method
from ncray.methods.setup import Setup


class Vanilla(Method):
    """Plain cross-entropy training."""

    name = "vanilla"

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__(options, setup)
        self.encoder = setup.encoder()
        self.classifier = setup.head(self.encoder.width)
        self.optimiser = setup.optimiser(self.encoder, self.classifier)

    def step(self, batch: Batch) -> Tensor:
        logits = self.classifier(batch.encode(self.encoder))
        return self.optimiser.minimise(cross_entropy(logits, batch.labels))

    def features(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def head(self) -> tuple[Tensor, Tensor | None]:
        return self.classifier.weight, self.classifier.bias

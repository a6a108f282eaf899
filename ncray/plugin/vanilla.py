"""Empirical risk minimisation: L = mean CE(W z + c, y)."""

from typing import Any

from torch import Tensor

from ncray.data.batches import Batch
from ncray.plugin.method import Method
from ncray.plugin.setup import Setup


class Vanilla(Method):
    """Plain cross-entropy training.

    Also the base of every method in which one ordinary network predicts.
    """

    name = "vanilla"
    weighs_classes = True

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__(options, setup)
        self.network = setup.network()
        self.optimiser = setup.optimiser(self.network)

    def loss(self, batch: Batch) -> Tensor:
        return self.setup.cross_entropy(self.network(batch), batch.labels)

    def step(self, batch: Batch) -> Tensor:
        return self.optimiser.minimise(self.loss(batch))

    def features(self, images: Tensor) -> Tensor:
        return self.network.encoder(images)

    def head(self) -> tuple[Tensor, Tensor | None]:
        return self.network.classifier.weight, self.network.classifier.bias

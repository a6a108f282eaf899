"""The twins of XRM (Pezeshki et al., ICML 2024).

A coin gives each training sample to one twin for good, and the other holds it out. The loss is the sum over
classes of the owning twin's mean cross-entropy. After each step, the held-out twin's class replaces a
sample's working label with probability (h − 1/K) · K / (K − 1), where h is that twin's confidence.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ncray.data.batches import Batch, BatchSource
from ncray.guessers.plain import Guesser
from ncray.plugin import Guess, Options, Setup


def change_probability(confidence: Tensor, classes: int) -> Tensor:
    """The probability that the held-out twin's class replaces a sample's working label."""
    return (confidence - 1 / classes) * classes / (classes - 1)


class Twins(Guesser):
    """Two networks that relabel each other's samples. A sample conflicts if either misses its label."""

    name = "twins"
    least_epochs = 2  # A changed label is first trained on in the next epoch.
    is_first_n: Tensor
    working_labels_n: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.twin = setup.network("twin")
        for parameter in (*self.network.classifier.parameters(), *self.twin.classifier.parameters()):
            nn.init.zeros_(parameter)
        self.optimiser.include(self.twin)
        self.register_buffer(
            "is_first_n", torch.rand(len(setup.train), generator=setup.generator("coin")) < 0.5
        )
        self.register_buffer("working_labels_n", setup.train.labels.clone())

    def loss(self, batch: Batch) -> Tensor:
        setup, labels_b = self.setup, self.working_labels_n[batch.index]
        first_bk, second_bk, is_first_b1 = (
            self.network(batch),
            self.twin(batch),
            self.is_first_n[batch.index, None],
        )
        losses_b = cross_entropy(torch.where(is_first_b1, first_bk, second_bk), labels_b, reduction="none")
        members_kb = torch.arange(setup.classes, device=setup.device)[:, None] == labels_b

        confidence_b, predicted_b = torch.where(is_first_b1, second_bk, first_bk).detach().softmax(1).max(1)
        draws_b = torch.rand(len(batch), generator=setup.random, device=setup.device)
        changes_b = draws_b < change_probability(confidence_b, setup.classes)
        self.working_labels_n[batch.index] = torch.where(changes_b, predicted_b, labels_b)
        return ((members_kb * losses_b).sum(1) / members_kb.sum(1).clamp(min=1)).sum()

    def guess(self, split: BatchSource) -> Guess:
        """Guess with the held-out twin's logits. Both hold out a validation sample, so it gets their mean."""
        first_nk, second_nk = (self.setup.outputs(twin.predict, split) for twin in (self.network, self.twin))
        conflicting_n = (first_nk.argmax(1) != split.labels) | (second_nk.argmax(1) != split.labels)
        if split is self.setup.train:
            return Guess(
                torch.where(self.is_first_n[:, None], second_nk, first_nk), split.labels, conflicting_n
            )
        return Guess((first_nk + second_nk) / 2, split.labels, conflicting_n)

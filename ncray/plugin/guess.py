"""What a bias guesser has found."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot


@dataclass(frozen=True)
class Guess:
    """A guesser's output for one split, from unaugmented images. It is fixed while a method trains."""

    logits: Tensor  # n × K
    labels: Tensor
    conflicting: Tensor  # True where the guesser misses the label.

    @classmethod
    def of(cls, logits_nk: Tensor, labels_n: Tensor) -> Self:
        """Make a guess from logits, and mark the samples that they get wrong as conflicting."""
        return cls(logits_nk, labels_n, logits_nk.argmax(dim=1) != labels_n)

    @property
    def groups(self) -> Tensor:
        """Each sample's guessed bias, which is the class that the guesser predicts."""
        return self.logits.argmax(dim=1)

    def probabilities(self, temperature: float = 1.0) -> Tensor:
        return (self.logits / temperature).softmax(dim=1)

    def confidence(self, temperature: float = 1.0) -> Tensor:
        """The probability that the guesser gives to each sample's label."""
        return self.probabilities(temperature).gather(1, self.labels[:, None])[:, 0]

    def joint(self, temperature: float = 1.0) -> Tensor:
        """J[s, y] = mean of p[s] · [label = y], which estimates P(guessed bias, label)."""
        p_nk = self.probabilities(temperature)
        return p_nk.T @ one_hot(self.labels, p_nk.shape[1]).to(p_nk.dtype) / len(p_nk)

    def subset(self, rows: Tensor) -> "Guess":
        return Guess(self.logits[rows], self.labels[rows], self.conflicting[rows])

    def to(self, device: torch.device) -> "Guess":
        return Guess(self.logits.to(device), self.labels.to(device), self.conflicting.to(device))

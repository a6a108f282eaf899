"""What a bias guesser has found, and the options with which a method asks for it."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import pydantic
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ncray.core.options import Options, canonical, optional


@dataclass(frozen=True)
class Guess:
    """A guesser's output for one split, from unaugmented images. It is fixed while a method trains."""

    logits: Tensor  # These are n × K.
    labels: Tensor
    conflicting: Tensor  # True where the guesser misses the label.

    @classmethod
    def of(cls, logits_nk: Tensor, labels_n: Tensor) -> Self:
        return cls(logits_nk, labels_n, logits_nk.argmax(dim=1) != labels_n)

    @property
    def groups(self) -> Tensor:
        """The guessed bias is the class that the guesser predicts."""
        return self.logits.argmax(dim=1)

    def probabilities(self, temperature: float = 1.0) -> Tensor:
        return (self.logits / temperature).softmax(dim=1)

    def confidence(self, temperature: float = 1.0) -> Tensor:
        """The probability of each sample's own label."""
        return self.probabilities(temperature).gather(1, self.labels[:, None])[:, 0]

    def joint(self, temperature: float = 1.0) -> Tensor:
        """J[s, y] = mean of p[s] · [label = y], which estimates P(guessed bias, label)."""
        p_nk = self.probabilities(temperature)
        return p_nk.T @ one_hot(self.labels, p_nk.shape[1]).to(p_nk.dtype) / len(p_nk)

    def subset(self, rows: Tensor) -> "Guess":
        return Guess(self.logits[rows], self.labels[rows], self.conflicting[rows])

    def to(self, device: torch.device) -> "Guess":
        return Guess(self.logits.to(device), self.labels.to(device), self.conflicting.to(device))


class GuessOptions(Options):
    """A method with these options gets `setup.guess`."""

    guesser: ClassVar[str | None] = None  # This kind of guesser replaces the one that the sweep names.


class GroupOptions(Options):
    """With `groups: guessed`, a method's groups are the guesser's, and it never sees a bias label."""

    groups: Literal["given", "guessed"] = optional("given")

    @pydantic.field_validator("groups", mode="before")
    @classmethod
    def _true_is_given(cls, given: Any) -> Any:
        return "given" if canonical(given) == "true" else given

    @pydantic.model_validator(mode="after")
    def _has_no_tie(self) -> Self:
        if self.groups == "guessed" and getattr(self, "tie", None) is not None:
            raise ValueError("tie would be ignored, because a guessed group is itself a class")
        return self


def guesses_groups(options: Options) -> bool:
    return isinstance(options, GroupOptions) and options.groups == "guessed"


def needs_guess(options: Options) -> bool:
    return isinstance(options, GuessOptions) or guesses_groups(options)


def bias_labels_of(method: Any, options: Options) -> tuple[str, ...]:
    """The splits whose bias labels a method trains on under these options."""
    return tuple(split for split in method.bias_labels if split != "train" or not guesses_groups(options))

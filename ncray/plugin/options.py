"""Bases for a method's `Options`, and what they imply about its use of bias labels and of the guesser."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import pydantic

from ncray.core.options import Options, canonical, optional


class AuthorsOptions(Options):
    """With `settings: authors`, a method trains with its authors' values in place of the recipe's."""

    settings: Literal["recipe", "authors"] = optional("recipe")


class TieOptions(Options):
    """Adds `tie`, the class that each group stands for, to a method that treats a bias label as a class."""

    # Class names by group name. It enters a trial's key only when it is given.
    tie: dict[str, str] | None = optional()

    @pydantic.field_validator("tie", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {canonical(group): canonical(label) for group, label in given.items()}

    @property
    def uses_tie(self) -> bool:
        """Whether the method uses the tie under these options."""
        return True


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

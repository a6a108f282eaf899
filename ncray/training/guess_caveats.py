"""Telling when a bias guesser has failed, so that a method which rests on it has not taken effect."""

from collections.abc import Iterator, Mapping

from ncray.core.text import plural
from ncray.plugin.guess import Guess

# Marks are too few below either of these. The lowest usual bias ratio is ten times this share.
_FEWEST_MARKS, _LEAST_SHARE = 5, 0.0005


def guess_caveats(guesser: str, guesses: Mapping[str, Guess]) -> Iterator[str]:
    """Yield a caveat for the report if the guesses show that the guesser has failed."""
    train = guesses["train"]
    marks, samples = int(train.conflicting.sum()), len(train.labels)
    if marks < max(_FEWEST_MARKS, _LEAST_SHARE * samples):
        yield (
            f"its bias guesser marks {marks} of {plural(samples, 'training sample')}, so the method has not "
            "taken effect. Try fewer guesser.train.epochs."
        )
    elif len(train.groups.unique()) == 1:
        yield (
            "its bias guesser gives every sample one class, so it has found no bias. Try more "
            "guesser.train.epochs, or guesser.train.class_weights."
        )
    elif guesser == "twins" and any(map(_has_an_empty_cell, guesses.values())):
        yield (
            "its twins leave a (label, error) cell empty in training or validation, and XRM's authors "
            "discard such twins. Try other guesser.train settings."
        )


def _has_an_empty_cell(guess: Guess) -> bool:
    return len((2 * guess.labels + guess.conflicting).unique()) < 2 * len(guess.labels.unique())

"""Whether an outside set suits a trial: it must have the same classes, and other images and patients."""

from collections.abc import Callable, Mapping

import numpy as np

from ncray.core.errors import InputError, unknown
from ncray.core.text import plural, some
from ncray.data import leaks
from ncray.data.sources.cells import meaning, plain
from ncray.data.table import Data, Integers
from ncray.results.plan import Cell


class UnsuitableSet(InputError):
    """The outside set does not suit the data that a trial was trained on."""


def matched_labels(name: str, outside: Data, cell: Cell, say: Callable[[str], None]) -> Integers:
    """The outside labels, as numbers of the cell's classes."""
    known, theirs = (list(map(plain, each.class_names)) for each in (cell, outside))
    labels = outside.splits["test"].labels
    # The rest beside a `positive` is named after what it holds, which may differ from site to site.
    has_a_rest = any(names[0].startswith(("not ", "neither ")) for names in (known, theirs))
    if has_a_rest and len(known) == 2 and known[1:] == theirs[1:]:
        return labels
    numbers, meanings = np.zeros(outside.classes, np.int64), list(map(meaning, known))
    for label in np.unique(labels):
        own = theirs[label]
        if meaning(own) not in meanings:
            raise UnsuitableSet(
                f"{name} has an {unknown('class', own, known[:100])} "
                "Classes are matched by name, and `labels` renames and merges them."
            )
        numbers[label] = known.index(own) if own in known else meanings.index(meaning(own))
    if absent := [own for label, own in enumerate(known) if label not in numbers[labels]]:
        say(f"Note: {name} has no image of {some(absent)}, which the models can still predict.")
    return numbers[labels]


def check_scale(name: str, outside: Data, trained_on: Data, entry: Mapping[str, object]) -> None:
    """Equal values must give equal pixels in both sets, unless the outside set's entry says otherwise."""
    for option, own in outside.scale.items():
        if (trained := trained_on.scale.get(option, own)) != own and entry.get(option) is None:
            raise UnsuitableSet(
                f"their images were read with `{option}: {trained}`, and those of {name} would be with "
                f"`{option}: {own}`, so equal values would give different pixels. Add --set "
                f"'{option}={trained}', or the other value if that is right for {name}."
            )


def check_unseen(name: str, outside: Data, trained_on: Data, different_patients: bool) -> None:
    """Validation counts too, because it chose the epoch and the cutoff. The test split chose nothing."""
    who = outside.splits["test"].who()
    seen = (samples.who() for split, samples in trained_on.splits.items() if split != "test")
    found = [leak for each in seen for leak in leaks.between({"outside": who, "seen": each})]
    if copies := sorted({row for leak in found for row, _ in leak.copies}):
        raise UnsuitableSet(
            f"{name} has {plural(len(copies), 'image')} that they saw in training or validation: "
            f"{some(who.ids[copies], 3)}. Leave those out, as `where` can."
        )
    people = who.people()
    shared = sorted({people[row] or "" for leak in found for row, _ in leak.patients})
    if shared and not different_patients:
        raise UnsuitableSet(
            f"{name} has {plural(len(shared), 'patient ID')} that they saw in training or validation: "
            f"{some(shared, 3)}. Leave those out, as `where` can, or add --different-patients if the same "
            "IDs stand for other people there."
        )

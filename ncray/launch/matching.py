"""Whether an outside set suits a trial: it must have the same classes, and none of the same images."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core.errors import InputError, unknown
from ncray.core.text import plural, some
from ncray.data.sources.cells import meaning, plain
from ncray.data.table import Data, Integers
from ncray.results.plan import Cell


class Refused(InputError):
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
            raise Refused(
                f"{name} has an {unknown('class', own, known[:100])} "
                "Classes are matched by name, and `labels` renames and merges them."
            )
        numbers[label] = known.index(own) if own in known else meanings.index(meaning(own))
    if absent := [own for label, own in enumerate(known) if label not in numbers[labels]]:
        say(f"Note: {name} has no image of {some(absent)}, which the models can still predict.")
    return numbers[labels]


def check_unseen(name: str, outside: Data, trained_on: Data, say: Callable[[str], None]) -> None:
    """Validation images count too, because they chose the epoch and the cutoff."""
    who = outside.splits["test"].who()
    seen = [samples.who() for split, samples in trained_on.splits.items() if split != "test"]
    digests = {digest for each in seen for digest in _listed(each.digests)}
    images = zip(who.ids, _listed(who.digests), strict=True)
    if copies := [image for image, digest in images if digest in digests]:
        raise Refused(
            f"{name} has {plural(len(copies), 'image')} that they saw in training or validation: "
            f"{some(copies, 3)}. Leave those out, as `where` can."
        )
    patients = {plain(patient) for each in seen for patient in _listed(each.patients)} - {""}
    if shared := patients & set(map(plain, _listed(who.patients))):
        say(
            f"Note: {name} and training share {plural(len(shared), 'patient ID')}. If those are the same "
            "people, the scores are optimistic."
        )


def _listed(values: NDArray[Any] | None) -> list[str]:
    return [] if values is None else values.tolist()

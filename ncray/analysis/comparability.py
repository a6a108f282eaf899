"""Whether two scores of one name are taken over the same images and groups. Paths play no part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncray.scoring.scored import Grouping
from ncray.store.predictions import Samples

# No attribute is spelt like these, because its spelling in metrics has no space.
IMAGES, CLASSES, GROUPS, PATIENTS = "other images", "other classes", "other groups", "other patients"
OBSTACLES = (IMAGES, CLASSES, GROUPS)  # Scores that differ in one of these are not compared.


def differences(one: Samples | None, other: Samples | None, is_outside: bool) -> set[str]:
    """What two sets of samples differ in: IMAGES, or else PATIENTS and attributes with other groups."""
    if one is other or one is None or other is None:
        return set()
    is_same_data = one.fingerprint == other.fingerprint and len(one.ids) == len(other.ids)
    # A fingerprint covers the training split too, in which methods may differ on one test split.
    if not (is_same_data or (not is_outside and np.array_equal(one.ids, other.ids))):
        return {IMAGES}
    shared = one.groupings.keys() & other.groupings.keys()
    unequal = {key for key in shared if not _is_same(one.groupings[key], other.groupings[key])}
    return unequal if np.array_equal(one.patient_numbers, other.patient_numbers) else unequal | {PATIENTS}


def joined(alike: Sequence[Samples]) -> Samples:
    """The first of these equal sets of samples, with the audited attributes of them all."""
    first = alike[0]
    audited = {name: groups for each in alike for name, groups in each.audited.items()}
    return first if audited.keys() == first.audited.keys() else replace(first, audited=audited)


def _is_same(one: Grouping, other: Grouping) -> bool:
    return [*one.group_names] == [*other.group_names] and np.array_equal(one.groups_n, other.groups_n)

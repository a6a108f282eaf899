"""Stratified splits that keep each patient in one split, and depend on neither the seed nor the row order."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence


def split_units(
    units: Sequence[str], strata: Sequence[Hashable], shares: Mapping[str, float]
) -> dict[str, str]:
    """The split of each unit, such as a patient. `units` and `strata` have an entry for each sample.

    `shares` are those of the held-out splits, and the rest is for training. A unit with several strata
    counts under its rarest, which is the one at risk of missing a split.
    """
    sizes = Counter(strata)
    own: dict[str, set[Hashable]] = defaultdict(set)
    for unit, stratum in zip(units, strata, strict=True):
        own[unit].add(stratum)
    members = defaultdict(list)
    for unit, its_strata in own.items():
        members[min(its_strata, key=lambda stratum: (sizes[stratum], repr(stratum)))].append(unit)

    split_of = dict.fromkeys(own, "train")
    seen, given = 0, Counter[str]()
    for stratum in sorted(members, key=repr):
        waiting = sorted(members[stratum], key=lambda unit: hashlib.sha256(unit.encode()).digest())
        seen += len(waiting)
        # Rounding errors carry over, so tiny strata still fill every split. Each keeps a unit for training.
        while len(waiting) > 1 and (
            short := [name for name in shares if given[name] < round(shares[name] * seen)]
        ):
            name = min(short, key=lambda name: given[name] / shares[name])
            split_of[waiting.pop()] = name
            given[name] += 1
    return split_of

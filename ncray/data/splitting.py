"""Stratified splits that keep each patient in one split, and depend on neither the seed nor the row order."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


def split_units(
    units: Sequence[str], strata: Sequence[Hashable], shares: Mapping[str, float]
) -> dict[str, str]:
    """The split of each unit, such as a patient. `units` and `strata` have an entry for each sample.

    `shares` are those of the held-out splits, and the rest is for training. A unit with several strata
    counts under its rarest, which is the one at risk of missing a split.
    """
    sizes = Counter(strata)
    strata_of: dict[str, set[Hashable]] = defaultdict(set)
    for unit, stratum in zip(units, strata, strict=True):
        strata_of[unit].add(stratum)
    members = defaultdict(list)
    for unit, unit_strata in strata_of.items():
        members[min(unit_strata, key=lambda stratum: (sizes[stratum], repr(stratum)))].append(unit)

    split_of = dict.fromkeys(strata_of, "train")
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


def joined(*keys: Sequence[str | None]) -> Rows:
    """For each sample, the first row that a chain of equal keys links it to. `None` links nothing."""
    leader = list(range(len(keys[0])))

    def first(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for column in keys:
        seen: dict[str, int] = {}
        for row, key in enumerate(column):
            if key and (earlier := seen.setdefault(key, row)) != row:
                low, high = sorted((first(earlier), first(row)))
                leader[high] = low
    return np.array(list(map(first, range(len(leader)))), np.int64)


def halved(cells: Sequence[Rows], units: Rows) -> tuple[list[Rows], list[Rows]]:
    """Divide each cell's rows in two, as evenly as keeping each unit in one half allows."""
    if len(np.unique(units)) == len(units):
        return [cell[::2] for cell in cells], [cell[1::2] for cell in cells]
    sizes: dict[int, Counter[int]] = defaultdict(Counter)  # How many samples each unit has in each cell.
    for place, cell in enumerate(cells):
        for unit in units[cell].tolist():
            sizes[unit][place] += 1
    leads, lead, in_first = [0] * len(cells), 0, []  # The first half leads by this many samples.
    # The largest units go first, so that the small ones can even the halves out. A small cell weighs most.
    for unit in sorted(sizes, key=lambda unit: -sizes[unit].total()):
        pull = sum(size * leads[place] / len(cells[place]) ** 2 for place, size in sizes[unit].items())
        side = 1 if (pull or lead) <= 0 else -1
        for place, size in sizes[unit].items():
            leads[place] += side * size
        lead += side * sizes[unit].total()
        if side == 1:
            in_first.append(unit)
    is_first = np.isin(units, in_first)
    return [cell[is_first[cell]] for cell in cells], [cell[~is_first[cell]] for cell in cells]

"""Finding slices on one half of the validation samples, and scoring them on the other."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit

from ncray.analysis.slices.conditions import Mask, Trait, traits_of
from ncray.analysis.slices.evidence import LEVEL, interval_of, p_of_excess
from ncray.analysis.slices.proposing import LEAST_SIZE, Numbers, Proposals, Seen
from ncray.analysis.statistics import holm
from ncray.core.errors import InputError
from ncray.core.text import plural


class Slice(NamedTuple):
    members_n: Mask  # Of both halves.
    scored: int  # The members in the half that has not helped to find it. The next three are over those.
    accuracy: float
    low: float
    high: float
    traits: list[Trait]
    places: list[tuple[int, int]]  # Its region, with each of its clusters there.


@dataclass(frozen=True)
class Slicing:
    """The slices that have passed their test, the one with the lowest upper end of its interval first."""

    slices: list[Slice]
    is_scored_n: Mask
    _proposals: Proposals

    @property
    def numbers_n(self) -> Numbers:
        """Each validation sample's slice, counted from 1, or 0 for none."""
        numbers_n = np.zeros(len(self.is_scored_n), np.int64)
        for number, each in enumerate(self.slices, 1):
            numbers_n[each.members_n] = number
        return numbers_n

    def numbers_of(self, seen: Seen) -> Numbers:
        """Like `numbers_n`, for other samples."""
        numbers = {place: number for number, each in enumerate(self.slices, 1) for place in each.places}
        return np.array([numbers.get(tuple(place), 0) for place in self._proposals.places(seen).tolist()])


def find_slices(seen: Seen, wrong_n: Mask, units_n: Numbers, known: pd.DataFrame) -> Slicing:
    """Find the slices of a model's errors. No unit, such as a patient, is in both halves.

    The columns of `known`, such as bias labels, may describe a slice, and never help to find one.
    """
    if (units := len(np.unique(units_n))) < 4 * LEAST_SIZE:
        raise InputError(
            f"validation has {plural(units, 'independent sample')}, and slices need {4 * LEAST_SIZE}"
        )
    finding, scoring = next(
        GroupShuffleSplit(1, test_size=0.5, random_state=0).split(wrong_n, groups=units_n)
    )
    proposals = Proposals(seen.subset(finding), wrong_n[finding], units_n[finding])
    places_n2, is_scored_n = np.empty((len(wrong_n), 2), np.int64), np.isin(np.arange(len(wrong_n)), scoring)
    places_n2[finding], places_n2[scoring] = proposals.fitted_n2, proposals.places(seen.subset(scoring))
    described = seen.table.reset_index(drop=True).join(
        known.drop(columns=seen.table.columns, errors="ignore")
    )

    def scored(region: int, clusters: list[int]) -> Slice:
        members_n = (places_n2[:, 0] == region) & np.isin(places_n2[:, 1], clusters)
        right, units = ~wrong_n[members_n & is_scored_n], units_n[members_n & is_scored_n]
        traits, places = traits_of(members_n, described, units_n), [(region, each) for each in clusters]
        return Slice(members_n, len(right), right.mean(), *interval_of(right, units), traits, places)

    passed = _passed(proposals.fitted_n2, places_n2[scoring], wrong_n[scoring], units_n[scoring])
    return Slicing(sorted(starmap(scored, passed), key=lambda each: each.high), is_scored_n, proposals)


def _passed(
    proposed: Numbers, places_n2: Numbers, wrong_n: Mask, units_n: Numbers
) -> Iterator[tuple[int, list[int]]]:
    """Test the proposals on other samples, and yield each slice as its region and its clusters there.

    The regions' test keeps noise out. Within a region that has passed, a cluster that fails by itself is a
    slice. The other clusters make one slice, if they fail together.
    """
    regions_n, clusters_n = places_n2.T
    regions = np.unique(proposed[proposed[:, 0] >= 0, 0]).tolist()
    p_values = holm([p_of_excess(wrong_n, regions_n == region, units_n) for region in regions])

    def fails(region: int, clusters: list[int]) -> bool:
        members_n = (regions_n == region) & np.isin(clusters_n, clusters)
        compared = members_n | (regions_n != region)
        return p_of_excess(wrong_n[compared], members_n[compared], units_n[compared]) <= LEVEL

    for region in (region for region, p in zip(regions, p_values, strict=True) if p <= LEVEL):
        clusters = np.unique(proposed[proposed[:, 0] == region, 1]).tolist()
        alone = [[cluster] for cluster in clusters if fails(region, [cluster])]
        others = [cluster for cluster in clusters if [cluster] not in alone]
        yield from ((region, each) for each in [*alone, *([others] if fails(region, others) else [])])

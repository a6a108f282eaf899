"""Ranges in place of numbers, such as the ages `10-19` and `80+`."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

_NUMBER, _UNIT = r"[0-9]+(?:\.[0-9]+)?", r" ?(?P<unit>[^\W\d]+(?: old)?|%|)"
_LOW, _HIGH = f"(?P<low>{_NUMBER})", f"(?P<high>{_NUMBER})"
_OR = " (?:and|or|&) "
# A form that has the group `open_low` or `open_high` leaves out the number at that end.
_FORMS = [
    re.compile(form)
    for form in (
        rf"{_LOW} ?(?:[-–—−~_]|to) ?{_HIGH}{_UNIT}",
        rf"(?:\[|(?P<open_low>\()) ?(?P<low>-?{_NUMBER}|-inf) ?[-–,;] ?(?P<high>-?{_NUMBER}|inf) ?"
        rf"(?:\]|(?P<open_high>\))){_UNIT}",
        rf"{_LOW} ?(?:\+|plus){_UNIT}",
        rf"{_LOW}{_UNIT}(?: ?\+|{_OR}(?:over|older|above|more|up))",
        rf"{_HIGH}{_UNIT}{_OR}(?:under|younger|below|less)",
        rf"(?:>=|≥|at least|(?P<open_low>>|over|above|(?:more|older|greater) than)) ?{_LOW}{_UNIT}",
        rf"(?:<=|≤|up to|at most|(?P<open_high><|under|below|(?:less|younger) than)) ?{_HIGH}{_UNIT}",
    )
]


class Bracket(NamedTuple):
    """A range of numbers. `has_low` and `has_high` say whether each end belongs to the range."""

    text: str
    low: Decimal
    high: Decimal
    has_low: bool = True
    has_high: bool = True

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, parts: int) -> "Bracket":
        return self._replace(low=self.low / parts, high=self.high / parts)

    def is_above(self, cut: float, upper_ends: Collection[float]) -> bool | None:
        """Whether the range lies above the cut, or `None` if the cut lies inside.

        `upper_ends` has the upper ends of the column's brackets. Where two brackets share an end, as `30-40`
        and `40-50` do, a cut there divides them.
        """
        low, high = float(self.low), float(self.high)
        # `<40` ends with 39.
        last = high - 1 if not self.has_high and high.is_integer() and low <= high - 1 else high
        if last <= cut:
            return False
        if low == cut and (cut in upper_ends or not self.has_low):
            return True
        return True if low > cut else None


def bracket_and_unit(value: str) -> tuple[Bracket, str] | None:
    """Parse a `plain` value as a range and its unit, or return `None`. The unit of bare numbers is empty."""
    for match in filter(None, (form.fullmatch(value) for form in _FORMS)):
        fields = match.groupdict()
        low, high = Decimal(fields.get("low", "-inf")), Decimal(fields.get("high", "inf"))
        if low <= high:
            has_ends = (not fields.get("open_low"), not fields.get("open_high"))
            return Bracket(value, low, high, *has_ends), fields["unit"]
    return None

"""Bias ratios as a sweep file writes them."""

import re
from decimal import Decimal

from ncray.core.errors import InputError
from ncray.core.options import canonical

_RATIO = re.compile(r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?)\s*(%?)\s*")


def parse_ratio(given: object, where: str = "bias_ratios") -> float | None:
    """Read a percentage with its sign, or a fraction below 0.5. Both give exactly the same float."""
    if canonical(given) == "none":  # No bias is added to the data.
        return None
    match = _RATIO.fullmatch(str(given))
    if match is None:
        raise InputError(f"{where}: {given!r} is not a ratio. Write 0.5% or 0.005, or a list in [ ].")
    number = Decimal(match[1])
    if number > 100:
        raise InputError(f"{where}: {given} is more than 100%")
    if match[2]:
        return float(number / 100)
    if number >= Decimal("0.5"):
        half = f", or {float(number * 100):g}% if you mean the fraction" if number <= 1 else ""
        raise InputError(
            f"{where}: a bare {given} is ambiguous, since papers write percentages that way. "
            f"Write {given}%{half}."
        )
    return float(number)

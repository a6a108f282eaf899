"""Reading a whole column as names or as numbers. Each guess is added to `notes`."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal

from ncray.core.errors import InputError
from ncray.core.text import some
from ncray.data.tables.brackets import Bracket, bracket_and_unit
from ncray.data.tables.reader import Record
from ncray.data.tables.values import NO_VALUE, meaning, number_and_unit

# An age is counted in these parts of a year. DICOM writes ages as 058Y, 018M, 002W and 003D.
_IN_A_YEAR = {
    re.compile(r"y|yrs?|years?( old)?|y[./]?o"): 1,
    re.compile(r"m|mos?|months?( old)?"): 12,
    re.compile(r"w|wks?|weeks?( old)?"): 52,
    re.compile(r"d|days?( old)?"): 365,
}
AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}(?![0-9])")
_FEW = 10
Amount = Decimal | Bracket


def names(records: Sequence[Record], column: str, notes: list[str]) -> list[str | None]:
    """Each row's value. Spellings of one whole number, such as `01`, `1` and `true`, become that number."""
    values = [record.value(column) for record in records]
    spellings = defaultdict(list)
    for value in sorted(set(filter(None, values)), key=lambda value: (len(value), value)):
        spellings[meaning(value)].append(value)
    mixed = {number: same for number, same in spellings.items() if len(same) > 1}
    merged = {number: same for number, same in mixed.items() if Decimal(number) == int(number)}
    if apart := [" and ".join(same) for number, same in mixed.items() if number not in merged]:
        notes.append(
            f"in {column}, these stay apart, as codes would: {some(apart)}. If they are one, respell them"
        )
    if not merged:
        return values
    joined = some(" and ".join(same) for same in merged.values())
    notes.append(f"in {column}, these are read as one value: {joined}. If they differ, rename them")
    # Every whole number is respelt, so that `false` beside `true` and `1` still comes first.
    numbered = {
        value: str(int(number))
        for number, same in spellings.items()
        if isinstance(number, Decimal) and number == int(number)
        for value in same
    }
    return [value and numbered.get(value, value) for value in values]


def numbers(records: Sequence[Record], column: str, notes: list[str]) -> list[Amount | None]:
    """Each row's number or bracket. All must have one unit, though months or days among years convert."""
    amounts = [_number(record, column) for record in records]
    units = {pair[1] for pair in amounts if pair}
    parts = {
        unit: next((n for word, n in _IN_A_YEAR.items() if word.fullmatch(unit)), None) for unit in units
    }
    is_in_years = 1 in parts.values() and all(parts[unit] for unit in units if unit)
    if len(units) > 1 and not is_in_years and (None in parts.values() or len(set(parts.values())) > 1):
        listed = some(repr(unit) if unit else "none" for unit in sorted(units))
        raise InputError(f"{records[0].path}: {column} mixes units ({listed}). Give all its values in one.")
    if is_in_years and (shorter := sorted(unit for unit in units if unit and parts[unit] != 1)):
        notes.append(f"in {column}, the values with the unit {' or '.join(shorter)} are converted to years")
    elif not is_in_years and any(units):
        notes.append(f"{column} is read in its own unit, {max(units)}, and so is `threshold`")
    return [pair and pair[0] / ((is_in_years and parts[pair[1]]) or 1) for pair in amounts]


def _number(record: Record, column: str) -> tuple[Amount, str] | None:
    """The row's number or bracket and its unit, or `None` if the cell has no value."""
    value = record.value(column)
    if value is None or value in NO_VALUE:
        return None
    if bracket := bracket_and_unit(value):
        return bracket
    if AMBIGUOUS_COMMA.match(value):
        raise record.fault(
            f"{column} is {value}, whose comma may mark decimals or thousands. Use a point, or neither."
        )
    if found := number_and_unit(value):
        return None if record.absent.is_declared(column, str(found[0]).lower()) else found
    raise record.fault(
        f"{column} is {record.text(column)!r}, which is not a number or a range such as 10-19. If it "
        "means no value, list it under `na_values`. To merge grades in the attribute of csv, use `groups`."
    )


def bands(values: Sequence[Amount | None], cuts: Sequence[float], column: str) -> list[int | None]:
    """How many cuts lie below each value. A value that equals a cut is in the band below it."""
    ends = sorted({float(value.high) for value in values if isinstance(value, Bracket)} - {math.inf})

    def is_above(value: Amount, cut: float) -> bool:
        lies_above = value.is_above(cut, ends) if isinstance(value, Bracket) else float(value) > cut
        if lies_above is None:
            nearest = sorted(sorted(ends, key=lambda end: abs(end - cut))[:2])
            advice = f", such as {' or '.join(f'{end:g}' for end in nearest)}" if len(ends) > 1 else ""
            raise InputError(
                f"{column} has the range {value}, and {cut:g} lies inside it. Cut between two{advice}, "
                "or merge them with `groups`."
            )
        return lies_above

    band_of = {
        amount: sum(is_above(amount, cut) for cut in cuts)
        for amount in dict.fromkeys(values)
        if amount is not None
    }
    return [None if value is None else band_of[value] for value in values]


def above(values: Sequence[Amount | None], threshold: float, column: str) -> list[int | None]:
    """Each row's group: 1 above the threshold, and otherwise 0."""
    groups = bands(values, [threshold], column)
    if len(set(groups) - {None}) == 1:
        known = (value for value in values if value is not None)
        ends = [
            float(end)
            for amount in known
            for end in ((amount.low, amount.high) if isinstance(amount, Bracket) else [amount])
        ]
        raise InputError(
            f"`threshold` is {threshold:g}, which leaves one group: {column} runs from {min(ends):g} "
            f"to {max(ends):g}"
        )
    return groups


def is_a_measurement(names: Collection[str], most_numbered: float) -> bool:
    """Whether these look like amounts, such as ages, and not like things that were numbered one by one."""
    amounts = {pair[0] for name in names if (pair := number_and_unit(name))}
    if len(amounts) <= len(names) / 2:
        return False
    if any(number != int(number) for number in amounts):
        return len(amounts) > _FEW / 2
    # Numbering starts at 0, at 1 or beyond any age, and has few gaps.
    is_numbering = not 1 < min(amounts) < 100 and max(amounts) - min(amounts) < 1.25 * len(amounts)
    return len(amounts) > (most_numbered if is_numbering else _FEW)

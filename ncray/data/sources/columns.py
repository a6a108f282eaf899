"""Reading a whole column as names or as numbers. Each guess that this takes is added to `notes`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.sources.cells import NO_VALUE, meaning, number_and_unit, plain
from ncray.data.sources.table_reader import Record

_LIKE_NO_VALUE = re.compile(
    r"none|nil|unk|missing|undefined|unspecified|declined|refused|n\.a|n\.d|[-–—?]+|-?inf"
    r"|(not|no)[ _](available|applicable|known|recorded|reported|specified|stated|data|value)"
)
_CODE = re.compile(r"9|9+[6-9](\.9+)?|88+|77+|255|32767|65535")
_USUAL_AGES = {Decimal(9), Decimal(77), Decimal(88)}
# An age is counted in these parts of a year. DICOM writes ages as 058Y, 018M, 002W and 003D.
_IN_A_YEAR = {
    re.compile(r"y|yrs?|years?( old)?|y[./]?o"): 1,
    re.compile(r"m|mos?|months?( old)?"): 12,
    re.compile(r"w|wks?|weeks?( old)?"): 52,
    re.compile(r"d|days?( old)?"): 365,
}
_FEW = 10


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


def numbers(records: Sequence[Record], column: str, notes: list[str]) -> list[Decimal | None]:
    """Each row's number. All must have one unit, except that ages in months or days become years."""
    found = [_number(record, column) for record in records]
    units = {each[1] for each in found if each}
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
    return [each and each[0] / ((is_in_years and parts[each[1]]) or 1) for each in found]


def _number(record: Record, column: str) -> tuple[Decimal, str] | None:
    value = record.value(column)
    if value is None or value in NO_VALUE:
        return None
    if re.match(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}(?![0-9])", value):
        raise record.fault(
            f"{column} is {value}, whose comma may mark decimals or thousands. Use a point, or neither."
        )
    if found := number_and_unit(value):
        return None if record.absent.is_declared(column, str(found[0]).lower()) else found
    raise record.fault(
        f"{column} is {record.text(column)!r}, which is not a number. "
        "If it means no value, list it under `na_values`."
    )


def above(values: Sequence[Decimal | None], threshold: float, column: str) -> list[int | None]:
    """Each row's group: 1 above the threshold, and otherwise 0."""
    known = [float(value) for value in values if value is not None]
    if known and not min(known) <= threshold < max(known):
        raise InputError(
            f"`threshold` is {threshold:g}, which leaves one group: {column} runs from {min(known):g} "
            f"to {max(known):g}"
        )
    return [None if value is None else int(float(value) > threshold) for value in values]


def doubts(
    records: Sequence[Record],
    column: str,
    values: Iterable[str | Decimal | None],
    meant: Collection[str] = (),
) -> list[str]:
    """A note on the values that are kept, although they look like no value. `meant` are known to be real."""
    declared = records[0].absent.declared_for(column) if records else None
    if declared is not None and not declared:
        return []
    counts = Counter(str(value).lower() for value in values if value is not None)
    doubtful = [value for value in counts if value in NO_VALUE or _LIKE_NO_VALUE.fullmatch(value)]
    doubtful = sorted({*doubtful, *_codes(counts)} - set(meant))
    if not doubtful:
        return []
    found = some(f"{value} in {plural(counts[value], 'row')}" for value in doubtful)
    # The user's list takes the place of the usual words, so it must repeat those that occur.
    absent = {plain(record.text(column)) for record in records if record.value(column) is None} - {""}
    return [
        f"{column} has {found}, which may stand for no value but is read as a real one. To leave such rows "
        f"out, set {_option(column, absent.union(doubtful))}. "
        f"If every value is real, set {_option(column, [])}"
    ]


def _option(column: str, values: Iterable[str]) -> str:
    setting = {column: sorted(values)}
    return f"`na_values: {setting}`"


def _codes(counts: Counter[str]) -> list[str]:
    """Numbers such as -1 and 999 that lie apart from all the others. A column of -1 and 1 has none."""
    number_of = {value: found[0] for value in counts if (found := number_and_unit(value))}
    every = set(number_of.values())
    codes = {number for number in every if _CODE.fullmatch(f"{abs(number).normalize():f}")}
    if len(counts) - len(number_of) >= max(len(number_of), 2):  # Among words, any such number stands out.
        return [value for value, number in number_of.items() if number < 0 or number in codes]
    apart = _few_negatives(every, codes)
    rest = every - codes - apart
    if len(rest) > 1:
        gap = Decimal(1)  # After a few numbered values, any gap counts.
        if not (min(rest) in (0, 1) and max(rest) - min(rest) == len(rest) - 1 < _FEW):
            rest |= every & _USUAL_AGES
            gap = max(rest) - min(rest)
        apart |= {code for code in codes if not min(rest) - gap <= code <= max(rest) + gap}
    ends = _far_ends(sorted(rest))
    # A real extreme is seldom met twice.
    return [value for value, n in number_of.items() if n in apart or (n in ends and counts[value] > 1)]


def _far_ends(ordered: list[Decimal]) -> set[Decimal]:
    """The least and the greatest of many numbers, if they lie further from the rest than the rest is wide."""
    if len(ordered) <= _FEW:
        return set()
    least, low, *_, high, greatest = ordered
    return {end for end, gap in ((least, low - least), (greatest, greatest - high)) if gap > high - low}


def _few_negatives(every: set[Decimal], codes: set[Decimal]) -> set[Decimal]:
    """A few whole negative numbers below other values, unless they make a scale such as -2 to 2."""
    negative = {number for number in every if number < 0}
    is_a_scale = len(negative - codes) > 1 and {-number for number in negative} <= every
    are_few = len(negative) <= 3 and all(number == int(number) for number in negative)
    return negative if are_few and not is_a_scale and len(every - negative) > 1 else set()


def is_a_measurement(names: Collection[str], most_numbered: float) -> bool:
    """Whether these look like amounts, such as ages, and not like things that were numbered one by one."""
    found = {each[0] for name in names if (each := number_and_unit(name))}
    if len(found) <= len(names) / 2:
        return False
    if any(number != int(number) for number in found):
        return len(found) > _FEW / 2
    # Numbering starts at 0, at 1 or beyond any age, and has few gaps.
    is_numbering = not 1 < min(found) < 100 and max(found) - min(found) < 1.25 * len(found)
    return len(found) > (most_numbered if is_numbering else _FEW)


def taken_for_no_value(records: Sequence[Record], columns: Iterable[str]) -> str:
    """Quotes the words that were taken for no value unasked, since any of them may be a real name."""
    words = Counter(
        (record.text(column), column)
        for column in dict.fromkeys(columns)
        for record in records
        if record.value(column) is None and record.text(column) and record.absent.declared_for(column) is None
    )
    if not words:
        return ""
    found = some(f"{word!r} in {column} ({plural(count, 'row')})" for (word, column), count in words.items())
    return f"Taken for no value: {found}. If that is a real value, set {_option(next(iter(words))[1], [])}."

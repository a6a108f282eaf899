"""Values that may stand for no value, such as an age of 999."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from ncray.core.errors import InputError
from ncray.core.text import plural, some
from ncray.data.tables.reader import Record
from ncray.data.tables.values import NO_VALUE, number_and_unit, plain

_LIKE_NO_VALUE = re.compile(
    r"none|nil|unk|missing|undefined|unspecified|declined|refused|n\.a|n\.d|[-–—?]+|-?inf"
    r"|(not|no)[ _](available|applicable|known|recorded|reported|specified|stated|data|value)"
)
_CODE = re.compile(r"9|9+[6-9](\.9+)?|88+|77+|255|32767|65535")
_USUAL_AGES = {Decimal(9), Decimal(77), Decimal(88)}
_USUAL_ANSWERS = {"none", "nil"}
_FEW = 10


def doubts(
    records: Sequence[Record],
    column: str,
    values: Iterable[object],
    meant: Collection[str] = (),
    is_harmless: bool = False,
) -> list[str]:
    """Refuse the values that may stand for no value, or return a note on them. `meant` are known to be real.

    They get only a note if reading them as real `is_harmless`, if they are a usual answer such as `none`, or
    if the dataset does not refuse doubts.
    """
    if not records or ((declared := records[0].absent.declared_for(column)) is not None and not declared):
        return []
    absent, counts = records[0].absent, Counter(str(value).lower() for value in values if value is not None)
    words = [value for value in counts if value in NO_VALUE or _LIKE_NO_VALUE.fullmatch(value)]
    doubtful = sorted(
        value for value in {*words, *_codes(counts)} - set(meant) if not absent.is_real(column, value)
    )
    if not doubtful:
        return []
    listed = some(f"{value} in {plural(counts[value], 'row')}" for value in doubtful)
    # The user's list takes the place of the usual words, so it must repeat the words that occur.
    lacking = {plain(record.text(column)) for record in records if record.value(column) is None} - {""}
    advice = (
        f"To leave such rows out, set {_option(column, lacking.union(doubtful, declared or ()))}. "
        f"To keep real values, set {_option(column, doubtful, 'real_values')}"
    )
    if absent.refuses_doubts and not (is_harmless or _USUAL_ANSWERS.issuperset(doubtful)):
        raise InputError(f"{records[0].path}: {column} has {listed}, which may stand for no value. {advice}.")
    return [f"{column} has {listed}, which may stand for no value but is read as a real one. {advice}"]


def _option(column: str, values: Iterable[str], name: str = "na_values") -> str:
    setting = {column: sorted(values)}
    return f"`{name}: {setting}`"


def _codes(counts: Counter[str]) -> list[str]:
    """Numbers such as -1 and 999 that lie apart from all the others. A column of -1 and 1 has none."""
    number_of = {value: found[0] for value in counts if (found := number_and_unit(value))}
    every = set(number_of.values())
    codes = {number for number in every if _CODE.fullmatch(f"{abs(number).normalize():f}")}
    if len(counts) - len(number_of) >= max(
        len(number_of), 2
    ):  # Among words, any code or negative stands out.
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


def taken_for_no_value(records: Sequence[Record], columns: Iterable[str]) -> str:
    """A note that quotes the words taken for no value unasked, since any of them may be a real name."""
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

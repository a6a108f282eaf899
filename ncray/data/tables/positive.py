"""Which of two classes is the positive one, where their names tell."""

import re
from collections.abc import Sequence
from decimal import Decimal

from ncray.data.tables.values import meaning, plain

_NEGATIVE = re.compile(
    r"healthy|normals?|benign|controls?|ctrl|negatives?|neg|absent|none|false|unaffected|uninfected"
)
_POSITIVE = re.compile(r"unhealthy|abnormals?|malignant|diseased|positives?|pos|present|yes|true")
_NEGATIONS = ("no", "non", "not", "without")
_LETTERS = {("n", "y"), ("f", "t")}  # A letter says nothing alone: `f` beside `m` is a sex.


def negative_of(names: Sequence[str]) -> str | None:
    """The name of the negative class, if there are two and their names settle it."""
    if len(names) != 2:
        return None
    for name, other in (names, names[::-1]):
        if _is_negative_beside(plain(name), plain(other)):
            return name
    return None


def negative_first(names: Sequence[str]) -> list[str]:
    negative = negative_of(names)
    return sorted(names, key=lambda name: name != negative)


def _is_negative_beside(name: str, other: str) -> bool:
    """Whether `name` is the negative class when the other class is called `other`."""
    low, high = meaning(name), meaning(other)
    if isinstance(low, Decimal) and isinstance(high, Decimal):
        return low <= 0 < high  # Of 1 and 2, either may stand for yes.
    if name == f"no{other}":
        name = f"no {other}"
    return (name, other) in _LETTERS or _sign(name) < _sign(other)


def _sign(name: str) -> int:
    """-1 for a name such as `healthy` or `no finding`, 1 for `abnormal` or `not healthy`, and otherwise 0."""
    if name.endswith(("-", "+")):
        return 1 if name.endswith("+") else -1
    words = re.findall(r"none\b|non|[^\W\d_]+|\d+", name.lstrip("0123456789"))  # as in `0_no_finding`
    signs = [bool(_POSITIVE.fullmatch(word)) - bool(_NEGATIVE.fullmatch(word)) for word in words]
    # Within a name, as in `carcinoma of no special type`, a negation does not negate the whole name.
    if words and words[0] in _NEGATIONS:
        return 1 if signs[1:2] == [-1] else -1
    if words[1:] and words[-1] in ("no", "free"):
        return 1 if signs[-2] == -1 else -1
    if words[1:] and words[-1] in ("yes", "true", "false") and signs[-2] == -1:
        return -signs[-1]
    return (1 in signs) - (-1 in signs)

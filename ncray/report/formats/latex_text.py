"""Plain text in LaTeX: escaping it, and estimating how wide it will be."""

import re
import textwrap
import unicodedata
from functools import cache

_GREEK = {
    letter: rf"$\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {letter: _GREEK[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_GREEK["\N{MICRO SIGN}"] = _GREEK["μ"]
_COMMANDS = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # After a line break or a rule, LaTeX would read [ and * as options.
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
    "—": "---",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "−": "$-$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    **_GREEK,
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøœùúûüýÿßčšžłńśřğş"
# Widths in points, in Computer Modern at 8 pt, rounded up. Other letters take `_USUAL`, or `_CAPITAL`.
_WIDTHS = {" fijlrst.,:;'!|()[]-": 3.0, "0123456789aceoz/*": 4.25, "mw%&+=<>±−×#@": 6.9, "MW—": 8.7}
_USUAL, _CAPITAL = 4.7, 6.4


@cache
def escape(text: str) -> str:
    plain = "".join(map(_printable, unicodedata.normalize("NFC", " ".join(text.split()))))
    # Two hyphens would become a dash.
    return "".join(_COMMANDS.get(letter, letter) for letter in re.sub("-(?=-)", "-\0", plain)).replace(
        "\0", "{}"
    )


@cache
def width(text: str) -> float:
    """The text's width in points, at the size of footnotes in a 10 pt document."""
    return sum(map(_letter_width, "".join(map(_printable, text))))


@cache
def wrapped(text: str, points: float) -> list[str]:
    """Wrap the text into lines about `points` wide at most. A word is broken only if it is far longer."""
    letters = max(1, int(len(text) * points / max(width(text), 1)))
    words = (part for word in text.split() for part in textwrap.wrap(word, max(2 * letters, 4)))
    return textwrap.wrap(" ".join(words), letters, break_long_words=False, break_on_hyphens=False) or [""]


def _printable(letter: str) -> str:
    known = " " <= letter <= "~" or letter in _COMMANDS or letter in _ACCENTED + _ACCENTED.upper()
    return letter if known else f"[U+{ord(letter):04X}]"  # pdflatex would stop at it.


@cache
def _letter_width(letter: str) -> float:
    usual = _CAPITAL if letter.isupper() else _USUAL
    return next((points for letters, points in _WIDTHS.items() if letter in letters), usual)

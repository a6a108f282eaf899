"""Tables as LaTeX, with booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from ncray.report.document import Section, Table, TableEntry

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
    "−": "$-$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøœùúûüýÿßčšžłńśřğş"
_CHARACTERS_ACROSS, _LINES_DOWN = 145, 36
# Inside a document \@nodocument is \relax, so the file both compiles alone and can be \input.
_OPENING = r"""\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\ncrayend{}
\else
  \documentclass{article}
  \usepackage[margin=18mm]{geometry}
  \usepackage{booktabs,graphicx}
  \setlength{\parindent}{0pt}
  \csname @fptop\endcsname=0pt
  \def\ncrayend{\end{document}}
  \begin{document}
\fi
"""


def document(sections: Iterable[Section]) -> str:
    parts = [_OPENING]
    for section in sections:
        if section.text or section.tables:
            parts += [rf"\subsection*{{{escape(section.title)}}}", *map(escape, section.text)]
            # Page breaks keep tables under their heading, and below LaTeX's limit on pending floats.
            floats = [each for table in section.tables for each in _floats(table)]
            for start in range(0, len(floats), 12):
                parts += [*floats[start : start + 12], r"\clearpage"]
    return "\n\n".join([*parts, "\\ncrayend\n"])


def fragment(table: Table) -> str:
    return "\n".join(_floats(table))


def escape(text: str) -> str:
    return "".join(map(_letter, unicodedata.normalize("NFC", " ".join(text.split()))))


def _letter(letter: str) -> str:
    if letter in _COMMANDS:
        return _COMMANDS[letter]
    printable = " " <= letter <= "~" or letter in _ACCENTED + _ACCENTED.upper()
    return letter if printable else f"{{[}}U+{ord(letter):04X}]"  # pdflatex would stop at it.


def _entry(entry: TableEntry) -> str:
    value = escape(re.sub(r"-(?=\d)", "−", entry.value))
    if entry.bold:
        value = rf"\textbf{{{value}}}"
    return rf"{value} {{\scriptsize ({escape(entry.remark)})}}" if entry.remark else value


def _width(entry: TableEntry) -> int:
    return len(entry.value) + 3 * len(entry.remark) // 4


def _floats(table: Table) -> Iterator[str]:
    """One LaTeX float or, for a table that does not fit on a page, several that each repeat the notes."""
    # The margin lets this act before LaTeX has to shrink the table.
    table = table.fitted(_CHARACTERS_ACROSS - 20, _width)
    panels = table.panels(_CHARACTERS_ACROSS, _width)
    parts = [(columns, start) for columns in panels for start in range(0, len(table.lines), _LINES_DOWN)]
    for number, (columns, start) in enumerate(parts, 1):
        title = f"{table.title} (part {number} of {len(parts)})" if len(parts) > 1 else table.title
        rows = list(table.rows(columns, slice(start, start + _LINES_DOWN)))
        grouped = not all(names[0] for names, _ in rows)
        body = [
            ("\\addlinespace " if grouped and place > 0 and names[0] else "")
            + " & ".join([*map(escape, names), *map(_entry, entries)])
            + r" \\"
            for place, (names, entries) in enumerate(rows)
        ]
        yield "\n".join(
            [
                r"\begin{table}[!htbp]",
                r"\centering\small",
                rf"\caption{{{escape(title)}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{'l' * len(table.headings)}{'r' * len(columns)}}}",
                r"\toprule",
                " & ".join(map(escape, table.headings + columns)) + r" \\",
                r"\midrule",
                *body,
                r"\bottomrule",
                r"\end{tabular}}",
                rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escape(' '.join(table.notes))}}}",
                "\\end{table}\n",
            ]
        )

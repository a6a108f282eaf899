"""Tables as LaTeX, with booktabs. None is ever scaled: a wide one is turned, or divided into several floats.

Lengths are points in a 10 pt `article`. Larger type gets more room from its class.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby

from ncray.report.document import Section, Table
from ncray.report.formats import paper
from ncray.report.formats.latex_text import escape, width, wrapped
from ncray.report.formats.paper import Grid, Number, PaperTable

_PAGE, _COLUMN, _HEIGHT = 325, 195, 540  # The widths of a table* and of a table, and a page's height.
_SMALL, _BOLD, _GAP = 0.95, 1.15, 4  # The relative widths of small and bold type, and the column gap.
_NAME, _HEADING, _WORDS = 110, 46, 58  # Names, headings and entries of words are wrapped at these widths.
_LINE = 9.5
# Inside a document \@nodocument is \relax, so the file both compiles alone and can be \input.
_OPENING = r"""\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\ncrayend{}
\else
  \documentclass{article}
  \usepackage[margin=18mm]{geometry}
  \usepackage{booktabs}
  \setlength{\parindent}{0pt}
  \csname @fptop\endcsname=0pt
  \def\ncrayend{\end{document}}
  \begin{document}
\fi
"""
_FITTING = r"""% If it is too wide, its columns move closer, and then each deviation goes below its mean.
\sbox0{\body}\ifdim\wd0>\linewidth \setlength{\tabcolsep}{2pt}\fi
\sbox0{\body}\ifdim\wd0>\linewidth
  \def\sd#1#2{\begin{tabular}[t]{@{}c@{}}#1\\[-1.5pt]\scriptsize#2\\[1pt]\end{tabular}}
  \setlength{\tabcolsep}{4pt}\sbox0{\body}\ifdim\wd0>\linewidth \setlength{\tabcolsep}{2pt}\fi
\fi
\body"""


def documents(sweep: str, sections: Iterable[Section]) -> dict[str, str]:
    """The text of each table's file and of table.tex, which has all tables, by file name."""
    files, parts = {}, [_OPENING]
    for section in sections:
        if section.text or section.tables:
            parts += [rf"\subsection*{{{escape(section.title)}}}"]
            parts += [rf"{{\sloppy {escape(text)}\par}}" for text in section.text]
            floats = []
            for table in section.tables:
                floats += (table_floats := list(_floats(sweep, table)))
                files[f"tables/{table.name}.tex"] = "\n".join(table_floats)
            # Page breaks keep tables under their heading, and below LaTeX's limit on pending floats.
            for start in range(0, len(floats), 12):
                parts += [*floats[start : start + 12], r"\clearpage"]
    return files | {"table.tex": "\n\n".join([*parts, "\\ncrayend\n"])}


def _floats(sweep: str, table: Table) -> Iterator[str]:
    """One float or, for a table that does not fit on a page, several that each repeat the notes."""
    if not table.lines:
        return
    arranged = paper.arranged(table)
    parts = min((_parts(grid, arranged) for grid in (arranged.grid, arranged.grid.turned())), key=len)
    label = "tab:" + re.sub(r"[^a-z0-9]+", "-", f"{sweep} {table.name}".lower()).strip("-")
    label += "-again" * ("--" in table.name)
    for number, grid in enumerate(parts, 1):
        title = f"{arranged.title} (part {number} of {len(parts)})" if len(parts) > 1 else arranged.title
        used = {letter for row in grid.numbers for each in row for letter in each.mark.split(",")}
        marks = [f"$^{{{mark}}}${escape(text)}." for mark, text in arranged.marks.items() if mark in used]
        kind = "table" if _is_narrow(grid, arranged) else "table*"
        may_stack = kind == "table" or _width(grid, stacked=False) > _PAGE
        yield "\n".join(
            [
                rf"\begin{{{kind}}}[!htbp]",
                r"\centering\emergencystretch=6em",
                rf"\caption{{{escape(' '.join([title + '.', *arranged.caption]))}}}",
                rf"\label{{{label}{f'-part-{number}' * (number > 1)}}}",
                r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
                r"\def\sd#1#2{#1\,{\scriptsize#2}}",
                rf"\def\body{{{_tabular(grid, may_stack)}}}",
                _FITTING,
                r"\par\smallskip\parbox{\linewidth}{\raggedright",
                " ".join([*marks, *map(escape, arranged.notes)]) + "}",
                f"\\end{{{kind}}}\n",
            ]
        )


def _tabular(grid: Grid, may_stack: bool) -> str:
    lines = [rf"\begin{{tabular}}{{@{{}}l{'c' * len(grid.columns)}@{{}}}}", r"\toprule"]
    if any(label.group for label in grid.columns):
        spans, rules, start = [], [], 2
        for group, size, room in _spans(grid, may_stack):
            spans.append(rf"\multicolumn{{{size}}}{{c}}{{{_stack(wrapped(group, room), 'b', 'c')}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + size - 1}}}")
            start += size
        lines += [" & ".join(["", *spans]) + r" \\", "".join(rules)]
    headings = [_stack(wrapped(label.name, _HEADING), "b", "c") for label in grid.columns]
    lines += [" & ".join([escape(grid.corner), *headings]) + r" \\", r"\midrule"]
    above = ""
    for place, ((group, name), numbers) in enumerate(zip(grid.rows, grid.numbers, strict=True)):
        if group != above:
            heading = _stack(wrapped(group, _COLUMN - 20), "t", "l")
            space = r"\addlinespace " * (place > 0)
            lines.append(rf"{space}\multicolumn{{{len(numbers) + 1}}}{{@{{}}l}}{{\itshape {heading}}} \\")
        above = group
        lines.append(" & ".join([_stack(wrapped(name, _NAME), "t", "l"), *map(_number, numbers)]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _stack(lines: Sequence[str], anchor: str, side: str) -> str:
    """The lines one above the other, as one entry of a tabular."""
    if len(lines) == 1:
        return escape(lines[0])
    body = r"\\".join(map(escape, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"


def _number(number: Number) -> str:
    main = _stack(wrapped(number.main, _WORDS), "t", "c")
    if number.bold or number.underlined:
        main = rf"\{'textbf' if number.bold else 'underline'}{{{main}}}"
    main += f"$^{{{number.mark}}}$" * bool(number.mark)
    return rf"\sd{{{main}}}{{{_stack(wrapped(number.small, _WORDS), 't', 'c')}}}" if number.small else main


@cache
def _widest(text: str, room: float) -> float:
    return max(map(width, wrapped(text, room)))


def _column_widths(grid: Grid, stacked: bool) -> list[float]:
    def of(number: Number) -> float:
        main = _widest(number.main, _WORDS) * (_BOLD if number.bold else 1) + width(number.mark)
        small = _SMALL * _widest(number.small, _WORDS)
        return max(main, small) if stacked else main + small

    return [
        _GAP + max(_widest(label.name, _HEADING), *(of(row[place]) for row in grid.numbers))
        for place, label in enumerate(grid.columns)
    ]


def _spans(grid: Grid, stacked: bool) -> Iterator[tuple[str, int, float]]:
    """Each group of columns, with their number and their width."""
    pairs = zip(grid.columns, _column_widths(grid, stacked), strict=True)
    for group, members in groupby(pairs, key=lambda pair: pair[0].group):
        widths = [points for _, points in members]
        yield group, len(widths), sum(widths)


def _width(grid: Grid, stacked: bool = True) -> float:
    stub = max(width(grid.corner), *(_widest(label.name, _NAME) for label in grid.rows))
    return stub + sum(max(room, _GAP + _widest(group, room)) for group, _, room in _spans(grid, stacked))


def _heights(grid: Grid) -> list[float]:
    """Each row's height, with its group's heading. Deviations count as stacked if the grid is too wide."""
    stacked, heights, above = _width(grid, stacked=False) > _PAGE, [], ""
    for (group, name), numbers in zip(grid.rows, grid.numbers, strict=True):
        lines = [len(wrapped(name, _NAME))]
        for number in numbers:
            main, small = (len(wrapped(text, _WORDS)) for text in (number.main, number.small))
            lines.append(main + small if stacked and number.small else max(main, small))
        heading = 0.5 + len(wrapped(group, _COLUMN - 20)) if group != above else 0
        heights.append(_LINE * (max(lines) + heading))
        above = group
    return heights


def _room_down(arranged: PaperTable, across: float) -> float:
    """The height that is left for rows, beside the caption, the headings and the notes."""
    caption = 1.2 * width(" ".join([arranged.title, *arranged.caption])) / across
    notes = width(" ".join([*arranged.marks.values(), *arranged.notes])) / across
    return _HEIGHT - 55 - 12 * math.ceil(caption) - _LINE * math.ceil(notes)


def _is_narrow(grid: Grid, arranged: PaperTable) -> bool:
    """Whether the grid fits into one column of a two-column page."""
    fits_across = _width(grid) <= _COLUMN and _width(grid, stacked=False) <= 1.15 * _COLUMN
    return fits_across and sum(_heights(grid)) <= _room_down(arranged, _COLUMN)


def _parts(grid: Grid, arranged: PaperTable) -> list[Grid]:
    """Divide the grid, by columns and then by rows, into parts that each fit on a page."""
    panels, start = [], 0
    for end in range(1, len(grid.columns) + 1):
        if end == len(grid.columns) or _width(grid.part(columns=slice(start, end + 1))) > _PAGE:
            panels.append(grid.part(columns=slice(start, end)))
            start = end
    room = max(_room_down(arranged, _PAGE), 150)
    return [panel.part(rows) for panel in panels for rows in _pages(panel, room)]


def _pages(grid: Grid, room: float) -> Iterator[slice]:
    """The rows of each page. A group of rows is divided only if it is longer than a page."""
    heights, start, last_group = _heights(grid), 0, 0
    for place, label in enumerate(grid.rows):
        if place and label.group != grid.rows[place - 1].group:
            last_group = place
        if place > start and sum(heights[start : place + 1]) > room:
            end = last_group if last_group > start else place
            yield slice(start, end)
            start = end
    yield slice(start, None)

"""The caveats of an entry's data and method, as letters and notes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ncray.analysis.display import DisplayNames
from ncray.core.text import plural
from ncray.report.document import Footnote, Line, Table, TableEntry, letters
from ncray.store.plan import Cell

# Advice is for whoever runs the sweep, and not for a table's reader.
_ADVICE = re.compile(r"(Try|Raise|Lower|Declare|Name|Set|Use|Give) ")


def footnotes_of(cell: Cell, caveats: Sequence[str], finished: int) -> Iterator[Footnote]:
    """A cell's footnotes: the caveats of its data, and then the `caveats` of its trials.

    `finished` is the number of the cell's trials that have finished.
    """

    def is_news(sentence: str) -> bool:
        is_in_the_notes = cell.is_reconstruction and sentence.startswith("this is a reconstruction")
        return not (is_in_the_notes or _ADVICE.match(sentence))

    yield from map(Footnote, cell.caveats)
    texts = (" ".join(filter(is_news, re.split(r"(?<=\.) ", caveat))).rstrip(".") for caveat in caveats)
    for text, trials in Counter(filter(None, texts)).items():
        where = "" if trials == finished else f"in {trials} of {plural(finished, 'seed')}, "
        yield Footnote(where + text, cell.method)


def lettered(table: Table, names: DisplayNames) -> Table:
    """Give each footnote a letter or, if every score of the table has it, a place among the notes."""

    def text(footnote: Footnote) -> str:
        subject = f"{names.of(footnote.method)}: " if footnote.method else ""
        return subject + footnote.text

    entries = (entry for line in table.lines for entry in line.entries.values())
    scored = [entry for entry in entries if entry.footnotes is not None]
    uses = Counter(footnote for entry in scored for footnote in entry.footnotes or ())
    marks = dict(zip((each for each in uses if uses[each] < len(scored)), letters(), strict=False))
    of_all = [
        f"{text(each)}." if each.method else f"Data: {each.text}." for each in uses if each not in marks
    ]

    def marked(entry: TableEntry) -> TableEntry:
        entry_letters = sorted(marks[each] for each in entry.footnotes or () if each in marks)
        return replace(entry, letters=tuple(entry_letters)) if entry_letters else entry

    return replace(
        table,
        lines=[
            Line(row, {name: marked(each) for name, each in by_column.items()})
            for row, by_column in table.lines
        ],
        notes=[*of_all, *table.notes],
        footnotes={letter: text(footnote) for footnote, letter in marks.items()},
    )

"""Sections as Markdown."""

import re
from collections.abc import Iterable, Iterator

from ncray.report.document import Section, Table, TableEntry

# An underscore inside a word is not markup, so it is left as it is and names stay easy to search for.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def document(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        if section.text or section.tables:
            blocks += [f"## {_escape(section.title)}", *map(_escape, section.text)]
            blocks += [block for table in section.tables for block in _table(table)]
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _entry(entry: TableEntry) -> str:
    value = f"**{_escape(entry.value)}**" if entry.bold else _escape(entry.value)
    return f"{value} {_escape(entry.after_value)}".rstrip()


def _table(table: Table) -> Iterator[str]:
    rows = [
        [*map(_escape, table.headings + table.columns)],
        ["---"] * len(table.headings) + ["---:"] * len(table.columns),
        *([*map(_escape, names), *map(_entry, entries)] for names, entries in table.rows()),
    ]
    yield f"### {_escape(table.title)}"
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    yield _escape(" ".join(table.all_notes))

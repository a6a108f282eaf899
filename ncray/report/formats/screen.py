"""Sections in the terminal."""

from collections.abc import Iterable

from rich.text import Text

from ncray.core import terminal
from ncray.report.document import Section, TableEntry


def _width(entry: TableEntry) -> int:
    return len(str(entry))


def print_sections(sections: Iterable[Section]) -> None:
    screen = terminal.console()
    for section in sections:
        if section.text:
            screen.print(f"\n{section.title}", style="bold")
            screen.print("\n".join(section.text), soft_wrap=True)
        for table in (each.fitted(screen.width, _width) for each in section.tables):
            screen.print(f"\n{table.title}", style="bold", soft_wrap=True)
            for columns in table.panels(screen.width, _width):
                panel = terminal.table(table.headings, columns)
                for names, entries in table.rows(columns):
                    panel.add_row(*names, *(Text(str(each), "bold" if each.bold else "") for each in entries))
                screen.print()
                screen.print(panel)
            if table.all_notes:
                screen.print("\n" + "\n".join(table.all_notes), style="dim", soft_wrap=True)

"""Tables as CSV."""

import math
from collections.abc import Mapping
from typing import Any

from ncray.analysis.csv_files import csv_text
from ncray.report.document import Table, TableEntry


def laid_out(table: Table) -> str:
    """The table as it is printed, with its title and notes below it."""
    header = table.headings + table.columns
    lines = [
        [*names, *(str(entries.get(name, "")) for name in table.columns)] for names, entries in table.lines
    ]
    notes = [[note] + [""] * (len(header) - 1) for note in ("", table.title, *table.all_notes)]
    return csv_text([header, *lines, *notes])


def entry_by_entry(tables: Mapping[str, Table]) -> str:
    """One row for each entry of every table, with unrounded numbers, for programs to read."""

    def numbers(entry: TableEntry) -> list[Any]:
        values = (*(entry.estimate or [math.nan] * 4), entry.p)
        return ["" if math.isnan(value) else value for value in values]

    header = ["table", "title", "row", "column", "text", "bold", "n", "mean", "std", "ci95", "p"]
    rows = [
        [name, table.title, " | ".join(names), column, str(entry), entry.bold, *numbers(entry)]
        for name, table in tables.items()
        for names, entries in table.lines
        for column, entry in entries.items()
    ]
    return csv_text([header, *rows])

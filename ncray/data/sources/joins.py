"""Adding the columns of a second table to the rows of a first."""

from collections.abc import Sequence
from pathlib import Path

from ncray.core.errors import InputError
from ncray.data.sources.cells import heading
from ncray.data.sources.table_reader import Header, Record, TableReader, Unique


def read_joined(
    reader: TableReader, paths: tuple[Path, Path], on: str, columns: Sequence[str]
) -> list[Record]:
    """The first table's rows. One that the second table lacks has no value in that table's columns."""
    first, second = (_read(reader, path, on, columns, has_more=path != paths[1]) for path in paths)
    by_key, once = {}, Unique(on)
    for record in second:
        if key := _key(record, on):
            by_key[once.add(record, key)] = record
    partners = [by_key.get(_key(record, on)) for record in first]
    if not any(partners):
        raise InputError(f"join: no {on} of {paths[0]} is in {paths[1]}. Do they spell it alike?")
    if alone := partners.count(None):
        reader.notes.append(f"the joined table has no row for {alone:,} of the {len(first):,} rows")
    added = ["" if heading(name) == heading(on) else name for name in second[0].header.names]
    header = Header(f"{paths[0]}, joined with {paths[1]},", first[0].header.names + added)
    header.require(*columns)
    return [record.beside(partner, header) for record, partner in zip(first, partners, strict=True)]


def _read(reader: TableReader, path: Path, on: str, columns: Sequence[str], has_more: bool) -> list[Record]:
    """The second reading checks that no row is too short for the columns that turn out to be here."""
    records = reader.read(path, [on], has_more)
    own = [column for column in columns if records and column in records[0]]
    return reader.read(path, [on, *own], has_more)


def _key(record: Record, column: str) -> str:
    """Spreadsheets drop the leading zeros of numbers."""
    value = record.value(column) or ""
    return (value.lstrip("0") or "0") if value.isdigit() else value

"""Adding the columns of a second table to the rows of a first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from ncray.core.errors import InputError
from ncray.data.tables.reader import Header, Record, TableReader, column_in_dispute
from ncray.data.tables.values import heading


def read_part(
    reader: TableReader,
    path: Path,
    on: str,
    columns: Sequence[str],
    has_more: bool,
    names: Sequence[str] | None,
) -> list[Record]:
    """Read one of the tables. The second reading checks that no row is too short for the columns in it."""
    records = reader.read(path, [on], has_more, names)
    present = [column for column in columns if records and column in records[0]]
    return reader.read(path, [on, *present], has_more, names)


def joined(
    first: Sequence[Record],
    second: Sequence[Record],
    on: str,
    fixed: Collection[str],
    choosing: Collection[str],
    notes: list[str],
) -> list[Record]:
    """The first table's rows, each followed by the cells of the second table's row with the same `on`.

    A row that the second table lacks has no value in that table's columns. Rows of the second that share a
    key must agree in the `fixed` columns. If they differ in the columns for `choosing` rows and classes, as
    several readers' rows do, each gives a row.
    """
    keys, by_key = [_key(record, on) for record in first], defaultdict(list)
    for record in second:
        by_key[_key(record, on)].append(record)
    sizes, partners = Counter(filter(None, keys)), dict[str, Sequence[Record | None]]()
    if by_key.keys().isdisjoint(sizes):
        raise InputError(f"join: no {on} of {first[0].path} is in {second[0].path}. Do they spell it alike?")
    used, varying = ([name for name in columns if name in second[0]] for columns in (fixed, choosing))
    for key in (key for key in sizes if key in by_key):
        rows = by_key[key]
        if column := column_in_dispute(rows, used + (varying if sizes[key] > 1 else [])):
            raise rows[-1].fault(
                f"the {on} {key} is repeated from line {rows[0].line}, and its rows differ in {column}. "
                "Keep one."
            )
        partners[key] = rows if column_in_dispute(rows, varying) else rows[:1]
    if alone := sum(key not in partners for key in keys):
        notes.append(f"the joined table has no row for {alone:,} of the {len(first):,} rows")
    added = ["" if heading(name) == heading(on) else name for name in second[0].header.names]
    header = Header(f"{first[0].path}, joined with {second[0].path},", first[0].header.names + added)
    return [
        record.beside(partner, header)
        for record, key in zip(first, keys, strict=True)
        for partner in partners.get(key) or [None]
    ]


def _key(record: Record, column: str) -> str:
    """The row's key for the join. A number loses its leading zeros, because spreadsheets drop them."""
    value = record.value(column) or ""
    return (value.lstrip("0") or "0") if value.isdigit() else value

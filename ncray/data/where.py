"""`where`, which keeps a table's rows by the values in some columns."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ncray.core.errors import InputError, unknown
from ncray.core.text import plural
from ncray.data.sources.cells import cell_values, heading, meaning, plain
from ncray.data.sources.table_reader import Record

# A column's values are those to keep or, under the key `not`, those to leave out.
Where = dict[str, tuple[str, ...] | dict[str, tuple[str, ...]]]
_NOT = "not"


def parse_where(given: Any) -> Where | None:
    def values(own: Any) -> tuple[str, ...]:
        if not (found := cell_values(own)):
            raise ValueError("a column needs at least one value")
        return found

    if given is None or given == {}:
        return None
    if not isinstance(given, Mapping) or any(
        isinstance(own, Mapping) and list(own) != [_NOT] for own in given.values()
    ):
        raise ValueError(f"should be like {{site: [a, b]}} or {{site: {{not: c}}}}, got {given!r}")
    return {
        str(column): {_NOT: values(own[_NOT])} if isinstance(own, Mapping) else values(own)
        for column, own in given.items()
    }


def exclusions(records: Sequence[Record], where: Where | None) -> list[str | None]:
    """Why each row is left out, or `None` if it is kept. A misspelt value would keep the wrong rows."""
    found: list[str | None] = [None] * len(records)
    for column, own in (where or {}).items() if records else ():
        records[0].header.require(column)
        cells = [plain(record.text(column)) for record in records]
        present, listed = set(cells), set[str]()
        for value in own[_NOT] if isinstance(own, dict) else own:
            if not (spellings := _spellings(value, present)):
                raise InputError(f"{records[0].path}: where: {unknown(column, value, sorted(present)[:100])}")
            listed |= spellings
        for row, cell in enumerate(cells):
            if (cell in listed) == isinstance(own, dict):
                found[row] = found[row] or f"by `where` on {column}"
    return found


def _spellings(value: str, present: Collection[str]) -> set[str]:
    """`1`, `01` and `true` are one value, while codes such as `1.1` and `1.10` stay apart."""
    meant = meaning(value)
    if value in present and not (isinstance(meant, Decimal) and meant == int(meant)):
        return {value}
    return {cell for cell in present if meaning(cell) == meant}


def without_ids(where: Mapping[str, Any], id_columns: Iterable[str]) -> dict[str, Any]:
    """Values that name patients or images become a hash, because the report and MLflow show settings."""

    def hidden(own: Any) -> Any:
        if isinstance(own, Mapping):
            return {_NOT: hidden(own[_NOT])}
        return f"{plural(len(own), 'id')} ({hashlib.sha256(repr(list(own)).encode()).hexdigest()[:8]})"

    private = set(map(heading, id_columns))
    return {column: hidden(own) if heading(column) in private else own for column, own in where.items()}

"""`where`, which keeps a table's rows by the values in some columns."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ncray.core.errors import InputError, unknown
from ncray.core.text import plural, some
from ncray.data.tables.reader import Record
from ncray.data.tables.several import Separators, parts_in
from ncray.data.tables.values import cell_values, holds_ids, meaning, plain

# A column's values are those to keep or, under the key `not`, those to leave out.
Where = dict[str, tuple[str, ...] | dict[str, tuple[str, ...]]]
_NOT, _NO_VALUE = "not", "null"


def parse_where(given: Any) -> Where | None:
    """Parse the option `where`, and spell its values as a table's cells are once they are read."""

    def values(written: Any) -> tuple[str, ...]:
        if not (cells := cell_values(written)):
            raise ValueError("a column needs at least one value")
        return cells

    if given is None or given == {}:
        return None
    if not isinstance(given, Mapping) or any(
        isinstance(condition, Mapping) and list(condition) != [_NOT] for condition in given.values()
    ):
        raise ValueError(f"should be like {{site: [a, b]}} or {{site: {{not: c}}}}, got {given!r}")
    return {
        str(column): {_NOT: values(condition[_NOT])} if isinstance(condition, Mapping) else values(condition)
        for column, condition in given.items()
    }


def exclusions(
    records: Sequence[Record], where: Where | None, separators: Separators, notes: list[str]
) -> list[str | None]:
    """Why each row is left out, or `None` if it is kept."""
    reasons: list[str | None] = [None] * len(records)
    for column, condition in (where or {}).items() if records else ():
        records[0].header.require(column)
        is_negated = isinstance(condition, dict)
        listed = _matches(
            records, column, condition[_NOT] if isinstance(condition, dict) else condition, separators, notes
        )
        for row, is_listed in enumerate(listed):
            if is_listed == is_negated:
                reasons[row] = reasons[row] or f"by `where` on {column}"
    for column, condition in (where or {}).items():
        kept = (record for record, reason in zip(records, reasons, strict=True) if not reason)
        if isinstance(condition, dict) and (unsure := sum(record.value(column) is None for record in kept)):
            notes.append(
                f"`where` keeps {plural(unsure, 'row')} with no {column}. Listing null leaves them out"
            )
    return reasons


def _matches(
    records: Sequence[Record], column: str, values: Sequence[str], separators: Separators, notes: list[str]
) -> list[bool]:
    """Whether each row has one of `values`. Each must occur, since a typo would keep the wrong rows."""
    cells = [plain(record.text(column)) for record in records]
    parts = parts_in(records, column, set(values) - {_NO_VALUE}, separators, notes)
    present, listed = set(cells).union(*parts), set[str]()
    for value in sorted(set(values) - {_NO_VALUE}):
        meant = meaning(value)
        spellings = {cell for cell in present if meaning(cell) == meant}
        if not spellings:
            hint = " It takes values, and not ranges." if value.startswith(("<", ">")) else ""
            known = sorted(filter(None, present))[:100]
            raise InputError(f"{records[0].path}: where: {unknown(column, value, known)}{hint}")
        # `1`, `01` and `true` are one value, while codes such as `1.1` and `1.10` stay apart.
        if len(spellings) > 1 and value in present and isinstance(meant, Decimal) and meant != int(meant):
            others = some(sorted(spellings - {value}))
            notes.append(f"`where` takes {value} in {column}, and not {others}, which needs quotes")
            spellings = {value}
        listed |= spellings
    return [
        cell in listed or bool(cell_parts & listed) or (_NO_VALUE in values and record.value(column) is None)
        for cell, cell_parts, record in zip(cells, parts, records, strict=True)
    ]


def without_ids(where: Mapping[str, Any], id_columns: Collection[str]) -> dict[str, Any]:
    """Hash the values that name patients or images, because the report and MLflow show settings."""

    def hidden(ids: Any) -> Any:
        if isinstance(ids, Mapping):
            return {_NOT: hidden(ids[_NOT])}
        return f"{plural(len(ids), 'id')} ({hashlib.sha256(repr(list(ids)).encode()).hexdigest()[:8]})"

    return {
        column: hidden(listed) if holds_ids(column, id_columns) else listed
        for column, listed in where.items()
    }

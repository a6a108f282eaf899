"""Cells that hold several values, as `Edema|Effusion` does in ChestX-ray14."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.data.tables.brackets import bracket_and_unit
from ncray.data.tables.reader import Record
from ncray.data.tables.values import for_column, meaning, plain

Separators = tuple[str, ...] | dict[str, tuple[str, ...]] | None  # The option `separator`.
Parts = frozenset[str]
_NONE = ("none",)
_LIST = re.compile(r"\[(.*)\]|\{([^:]*)\}|c?\((.*[,'\"].*)\)", re.DOTALL)
_MAPPING = re.compile(r"\{.*:.*\}", re.DOTALL)
_QUOTED = re.compile(r"(?:^|[\s,;(])(?:'([^']*)'|\"([^\"]*)\")")
_NUMBERS = re.compile(r"[-0-9.\s]*")
_DOUBTFUL = (";", ",", "\n", "\t", "/", "\\", ":", "+", "&", " and ")
_WITHIN_NAMES = (" ", "_", "-")


def parse_separators(given: Any) -> Separators:
    """Parse the option `separator`, which is given for all columns or for each column."""

    def listed(written: Any) -> tuple[str, ...]:
        separators = tuple(written) if isinstance(written, list | tuple) else (written,)
        if not (separators and all(isinstance(separator, str) and separator for separator in separators)):
            raise ValueError(f"should be like ';' or {{findings: ';'}}, or none, got {given!r}")
        return separators

    if isinstance(given, Mapping):
        return {str(column): listed(written) for column, written in given.items()}
    return None if given is None else listed(given)


def parts_in(
    records: Sequence[Record], column: str, asked: Collection[str], separators: Separators, notes: list[str]
) -> list[Parts]:
    """The values within each row's cell in this column, as `parts_of` finds them."""
    for name in separators if records and isinstance(separators, dict) else ():
        records[0].header.require(name)
    texts = ["" if record.value(column) is None else record.text(column) for record in records]
    return parts_of(texts, column, asked, separators, notes)


def parts_of(
    texts: Sequence[str], column: str, asked: Collection[str], separators: Separators, notes: list[str]
) -> list[Parts]:
    """The values in each cell that is a list of them. Any other cell has none.

    Bars and written lists are recognised. Another separator may be part of a name, so if it would change
    which cells have an `asked` value, the user must say.
    """
    stated = for_column(separators, column) or ()
    if stated == _NONE:
        return [Parts()] * len(texts)
    cells, meant = list(dict.fromkeys(texts)), set(map(meaning, asked))
    given = [separator for separator in stated if any(len(_split(cell, [separator])) > 1 for cell in cells)]
    # `[30, 40]` may be a range, unless some list in the column is not like one.
    has_lists = bool(given) or not all(
        bracket_and_unit(plain(cell)) for cell in filter(_LIST.fullmatch, cells)
    )
    items = {cell: _items(cell, given, has_lists) for cell in cells}
    parts = {cell: Parts(filter(None, map(plain, cell_items))) for cell, cell_items in items.items()}
    others = [cell for cell in cells if meaning(plain(cell)) not in meant]
    if not given:
        others = [cell for cell in others if not _MAPPING.fullmatch(cell)]
        alone = {plain(item) for cell in cells for item in items[cell] or [cell]}
        _refuse_doubtful([item for cell in others for item in items[cell] or [cell]], alone, column, meant)
        matching = {
            cell for cell in others if len(parts[cell]) > 1 and meant & set(map(meaning, parts[cell]))
        }
        if matching:
            rows = plural(sum(text in matching for text in texts), "row")
            notes.append(
                f"in {column}, a cell such as {min(matching)!r} counts for each of its values ({rows}). "
                "With `separator: none` it is one value"
            )
    return [parts[text] for text in texts]


def _items(cell: str, separators: Sequence[str], has_lists: bool) -> list[str]:
    """The items of a list as Python, NumPy, R, JSON or a database writes it, or between separators."""
    if has_lists and (match := _LIST.fullmatch(cell)):
        inside = match[match.lastindex or 0]
        quoted = ["".join(groups) for groups in _QUOTED.findall(inside)]
        if quoted and not cell.startswith("{"):  # A database quotes only the items that need it.
            return quoted
        items = inside.split() if _NUMBERS.fullmatch(inside) else _split(inside, ",;|")
        return [item.strip(" '\"") for item in items]
    items = _split(cell, ["|", *separators])
    return [re.sub(r"(?i)^\s*(and|&) ", "", item) for item in items] if len(items) > 1 else []


def _split(text: str, separators: Iterable[str]) -> list[str]:
    return re.split("|".join(map(re.escape, separators)), text, flags=re.IGNORECASE)


def _refuse_doubtful(values: Sequence[str], alone: set[str], column: str, meant: set[Any]) -> None:
    """Refuse values that may be lists which hold a `meant` value, so that the user states the separator.

    `alone` has the values that occur without any of the doubtful separators around them.
    """
    examples: dict[str, str] = {}
    for separator in (*_DOUBTFUL, *_WITHIN_NAMES):
        split = {value: _pieces(value, separator) for value in values if separator in value.lower()}
        split = {value: pieces for value, pieces in split.items() if len(pieces) > 1}
        # A space is usual in a name, as in `no effusion`. It divides only numbers or `alone` values.
        are_numbers = separator == " " and any(map(_NUMBERS.fullmatch, split))
        divides = (
            separator in _DOUBTFUL or are_numbers or any(len(pieces & alone) > 1 for pieces in split.values())
        )
        hits = [value for value, pieces in split.items() if meant & set(map(meaning, pieces))]
        if divides and hits and not (examples and separator in _WITHIN_NAMES):
            examples[separator] = hits[0]
    if examples:
        several, one = (
            f"`separator: {{{column!r}: {setting}}}`" for setting in (json.dumps(list(examples)), "none")
        )
        raise InputError(
            f"{column} has {next(iter(examples.values()))!r}, which may be several values, among them one "
            f"that the entry names. If so, set {several}. If it is one, set {one}."
        )


def _pieces(value: str, separator: str) -> set[str]:
    return {plain(piece.strip(" []()")) for piece in _split(value, [separator])} - {""}

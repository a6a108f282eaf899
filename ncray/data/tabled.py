"""The base of datasets that a table lists, and the options that say how the table is read."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from ncray.core.options import optional
from ncray.data.listed import Listed, ListedOptions, Listing
from ncray.data.sources.cells import Absent, plain
from ncray.data.sources.table_reader import TableReader


def cell_values(given: Any) -> tuple[str, ...]:
    """One value or a list of them from a sweep file, spelt as a table's cells are once they are read."""
    values = given if isinstance(given, list | tuple) else [given]
    if any(isinstance(value, list | tuple | Mapping) for value in values):
        raise ValueError(f"should be a value or a list of values, got {given!r}")
    return tuple(sorted({plain("null" if value is None else str(value)) for value in values}))


class TabledOptions(ListedOptions):
    encoding: str | None = optional()

    @pydantic.field_validator("encoding")
    @classmethod
    def _codec(cls, given: str | None) -> str | None:
        from charset_normalizer.utils import iana_name  # A worker that reads no table should not wait for it.

        try:
            name = given and codecs.lookup(given).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"{given!r} is not an encoding. Examples are cp1251 and shift_jis.") from None
        return name and iana_name(name)


class NaValuesOptions(TabledOptions):
    na_values: tuple[str, ...] | dict[str, tuple[str, ...]] | None = optional()

    @pydantic.field_validator("na_values", mode="before")
    @classmethod
    def _cells(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {str(column): cell_values(values) for column, values in given.items()}
        return None if given is None else cell_values(given)


class Tabled(Listed):
    Options = TabledOptions

    def reader(self, listing: Listing) -> TableReader:
        """Its notes go to the listing."""
        absent = Absent(getattr(self.options, "na_values", None))
        return TableReader(self.options.encoding, absent, listing.notes)


def gaps(table: str, listed: Iterable[str], source: str, there: Iterable[str]) -> list[str]:
    """A note if a released table lacks what another source has, as a table that was cut short does."""
    listed, there = ({name.casefold() for name in names} for names in (listed, there))
    if not there - listed:
        return []
    return [f"{table} lists {len(there & listed):,} of the {len(there):,} {source}, so it may be cut short"]

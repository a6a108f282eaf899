"""The base of datasets that a table lists, and the options that say how the table is read."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import pydantic

from ncray.core.options import ComponentConfig, optional
from ncray.data.datasets.from_files import FileDataset, FileOptions
from ncray.data.loading.listing import ListedSample, Listing
from ncray.data.splits import Grouped
from ncray.data.tables.audit import Audit, attributes, parse_audit
from ncray.data.tables.reader import TableReader
from ncray.data.tables.several import Separators, parse_separators
from ncray.data.tables.values import Absent, cell_values
from ncray.data.tables.where import Where, parse_where, without_ids

CUT_SHORT = "so it may be cut short"


class TableOptions(FileOptions):
    encoding: str | None = optional()
    audit: Audit | None = optional()

    _audit = pydantic.field_validator("audit", mode="before")(parse_audit)

    @pydantic.field_validator("encoding")
    @classmethod
    def _codec(cls, given: str | None) -> str | None:
        from charset_normalizer.utils import iana_name  # Only a worker that reads a table should load this.

        try:
            name = given and codecs.lookup(given).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"{given!r} is not an encoding. Examples are cp1251 and shift_jis.") from None
        return name and iana_name(name)

    @property
    def audited_columns(self) -> list[str]:
        return [audited.column for crossing in self.audit or () for audited in crossing]


class RowOptions(TableOptions):
    """The options for a table from which the user chooses a cohort. A benchmark's table has none of them."""

    na_values: tuple[str, ...] | dict[str, tuple[str, ...]] | None = optional()
    real_values: tuple[str, ...] | dict[str, tuple[str, ...]] | None = optional()
    where: Where | None = optional()
    separator: Separators = optional()

    _where = pydantic.field_validator("where", mode="before")(parse_where)
    _separator = pydantic.field_validator("separator", mode="before")(parse_separators)

    @pydantic.field_validator("na_values", "real_values", mode="before")
    @classmethod
    def _cells(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {str(column): cell_values(values) for column, values in given.items()}
        return None if given is None else cell_values(given)


class TableDataset(FileDataset):
    """A dataset whose samples are the rows of a table."""

    Options: ClassVar[type[TableOptions]] = TableOptions
    refuses_doubtful_values = True  # False for a finished trial's data, whose fingerprint is checked.

    @classmethod
    def id_columns(cls, entry: ComponentConfig) -> list[str]:
        """The columns whose values name patients or their images."""
        return []

    @property
    def label_columns(self) -> Sequence[str]:
        """The columns that the user has named as the label's."""
        return ()

    @classmethod
    def for_identity(cls, entry: ComponentConfig) -> ComponentConfig:
        shown = {option: value for option, value in entry.items() if option != "audit"}
        if "where" in shown:
            shown["where"] = without_ids(entry["where"], cls.id_columns(entry))
        return shown

    def audited(self, rows: Sequence[ListedSample], listing: Listing) -> dict[str, Grouped]:
        records = [row.record for row in rows if row.record]
        id_columns = self.id_columns(self.options.model_dump())
        return attributes(self.options.audit or (), records, listing.decoders, id_columns, listing.notes)

    def reader(self, listing: Listing) -> TableReader:
        """A table reader with this dataset's options. Its notes go to the listing."""
        declared, real = (getattr(self.options, name, None) for name in ("na_values", "real_values"))
        absent = Absent(declared, real=real, refuses_doubts=self.refuses_doubtful_values)
        return TableReader(self.options.encoding, absent, listing.notes)


def truncation_notes(table: str, listed: Iterable[str], source: str, in_source: Iterable[str]) -> list[str]:
    """A note if a released table lacks names that `source` has, since the table may have been cut short."""
    listed, in_source = ({name.casefold() for name in names} for names in (listed, in_source))
    if not in_source - listed:
        return []
    return [f"{table} lists {len(in_source & listed):,} of the {len(in_source):,} {source}, {CUT_SHORT}"]

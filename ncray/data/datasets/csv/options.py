"""The options of the dataset `csv`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic

from ncray.core.options import Options as BaseOptions
from ncray.core.options import optional
from ncray.data.datasets.csv.repeats import Rule
from ncray.data.datasets.from_table import RowOptions
from ncray.data.loading import patients
from ncray.data.loading.listing import Copies
from ncray.data.tables import split_files
from ncray.data.tables.labels import ClassOptions, Merges, parse_merges
from ncray.data.tables.split_column import usual_split
from ncray.data.tables.split_files import BySplit, parse_by_split
from ncray.data.tables.values import cell_values, heading, plain


class Join(BaseOptions):
    """The option `join`: a second table, whose rows are matched to the first's by the column `on`."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
    path: str
    on: str
    columns: tuple[str, ...] | None = optional()


class CsvOptions(RowOptions, ClassOptions):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)
    path_options = ("path", "images")

    path: str | BySplit  # type: ignore[assignment]
    columns: tuple[str, ...] | None = optional()  # The headings for a table that has no header.
    images: str | BySplit | None = None
    image: str
    label: str | tuple[str, ...]  # One column, or several one-hot columns.
    attribute: str | None = None
    join: Join | None = optional()
    split: str | BySplit | None = None  # A column, or a list of names for each split.
    splits: dict[str, tuple[str, ...]] | None = optional()
    patient: str | None = None  # A column, `dicom` or `none`. If unset, ncray looks for the patients.
    copies: Copies | None = optional()
    repeats: Rule | None = optional()
    threshold: float | None = None
    groups: Merges | None = optional()
    bias: Literal["none", "shortcut", "label"] = "none"
    group: str | None = None

    _by_split = pydantic.field_validator("path", "images", "split", mode="before")(parse_by_split)

    @pydantic.field_validator("groups", mode="before")
    @classmethod
    def _groups(cls, given: Any) -> Any:
        return parse_merges(given, "group", "{light: [I, II], dark: [V, VI]}")

    @pydantic.field_validator("group", mode="before")
    @classmethod
    def _group(cls, given: object) -> object:
        return plain(str(given)) if isinstance(given, str | int | float) else given

    @pydantic.field_validator("join", mode="before")
    @classmethod
    def _join(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError(f"should be like {{path: people.csv, on: patient}}, got {given!r}")
        return given

    @pydantic.field_validator("label", mode="before")
    @classmethod
    def _label(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return given
        if not 0 < len(given) == len({heading(str(column)) for column in given}):
            raise ValueError(f"should name a column, or several different ones, got {list(given)!r}")
        return given[0] if len(given) == 1 else given

    @pydantic.field_validator("splits", mode="before")
    @classmethod
    def _splits(cls, given: Any) -> Any:
        if given is None:
            return None
        if not isinstance(given, Mapping) or not all(usual_split(plain(str(key))) for key in given):
            raise ValueError(f"should be like {{train: [0, 1, 2], val: 3, test: 4}}, got {given!r}")
        splits = {usual_split(plain(str(key))): cell_values(values) for key, values in given.items()}
        listed = [value for values in splits.values() for value in values]
        if len(splits) < len(given) or len(set(listed)) < len(listed):
            raise ValueError("a split or a value is given twice")
        return splits

    @property
    def tables(self) -> dict[str | None, Path]:
        """Each split's table. A single table is under `None`."""
        if isinstance(self.path, str):
            return {None: Path(self.path)}
        return {split: Path(path) for split, path in self.path.items()}

    def folder_of(self, table: str | None) -> Path:
        """The folder or archive that holds the images of one of `tables`."""
        images = self.images.get(table or "") if isinstance(self.images, dict) else self.images
        return Path(images) if images else self.tables[table].parent

    def named_places(self) -> list[Path]:
        return list(dict.fromkeys(map(self.folder_of, self.tables)))

    def may_be_packed(self, files: Sequence[Path | None]) -> bool:
        """Whether to open archives. Without `images`, do so only if no image was found outside them."""
        return bool(self.images) or not any(files)

    @property
    def split_column(self) -> str | None:
        """The column that gives each row's split. With a file for each split, ncray adds that column."""
        if isinstance(self.path, dict) or isinstance(self.split, dict):
            return split_files.COLUMN
        return self.split

    @property
    def patient_column(self) -> str | None:
        """The column that `patient` names, if it names one."""
        return (
            None if plain(self.patient or patients.NONE) in (patients.NONE, patients.DICOM) else self.patient
        )

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label

"""The options of the dataset `csv`, and those that other tables of rows share with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from ncray.core.options import Options as BaseOptions
from ncray.core.options import optional
from ncray.data.datasets.csv.repeats import Rule
from ncray.data.datasets.from_table import RowOptions
from ncray.data.loading import patients
from ncray.data.loading.listing import Copies
from ncray.data.tables import split_files
from ncray.data.tables.audit import Column, parse_attributes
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


def parse_columns(given: Any) -> Any:
    """Parse an option that names one column or several."""
    names = [given] if isinstance(given, str | int) else given
    if isinstance(names, list | tuple) and not 0 < len(names) == len({heading(str(name)) for name in names}):
        raise ValueError(f"should name a column, or several different ones, got {list(names)!r}")
    return names


class GroupingOptions(RowOptions):
    """The options that make a table's groups, and say what a bias ratio does to them."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    attribute: str | None = None
    attributes: tuple[Column, ...] | None = optional()  # Methods see their crossing.
    threshold: float | None = None
    groups: Merges | None = optional()
    bias: Literal["none", "shortcut", "label"] = "none"
    group: str | None = None

    _attributes = pydantic.field_validator("attributes", mode="before")(parse_attributes)

    @pydantic.field_validator("groups", mode="before")
    @classmethod
    def _groups(cls, given: Any) -> Any:
        return parse_merges(given, "group", "{light: [I, II], dark: [V, VI]}")

    @pydantic.field_validator("group", mode="before")
    @classmethod
    def _group(cls, given: object) -> object:
        return plain(str(given)) if isinstance(given, str | int | float) else given

    @property
    def attribute_columns(self) -> list[str]:
        return [self.attribute] if self.attribute else [part.column for part in self.attributes or ()]


class OwnOptions(GroupingOptions, ClassOptions):
    """The options of a user's own rows, whether a table or arrays hold them."""

    id: str | None = optional()  # The column that names the samples, where no image does.
    splits: dict[str, tuple[str, ...]] | None = optional()
    patient: str | None = None  # A column, `dicom` or `none`. If unset, ncray looks for the patients.
    copies: Copies | None = optional()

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


class CsvOptions(OwnOptions):
    path_options = ("path", "images")

    path: str | BySplit  # type: ignore[assignment]
    columns: tuple[str, ...] | None = optional()  # The headings for a table that has no header.
    images: str | BySplit | None = None
    # One of the next three names the input.
    image: str | None = optional()
    features: tuple[str, ...] | None = optional()
    text: tuple[str, ...] | None = optional()
    categories: tuple[str, ...] | None = optional()  # Features whose numbers are codes, and not amounts.
    label: str | tuple[str, ...]  # One column, or several one-hot columns.
    join: Join | None = optional()
    split: str | BySplit | None = None  # A column, or a list of names for each split.
    repeats: Rule | None = optional()

    _by_split = pydantic.field_validator("path", "images", "split", mode="before")(parse_by_split)
    _columns = pydantic.field_validator("features", "text", "categories", mode="before")(parse_columns)

    @pydantic.model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if sum(map(bool, (self.image, self.features, self.text))) != 1:
            raise ValueError("name the input with one of `image`, `features` and `text`")
        if len(self.text or ()) > 2:
            raise ValueError("text should name one column, or a pair")
        for name in self.categories or ():
            if heading(name) not in map(heading, self.features or ()):
                raise ValueError(f"categories: {name} is not among the `features`")
        return self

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
        return parse_columns(given)[0] if len(given) == 1 else parse_columns(given)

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
        return list(dict.fromkeys(map(self.folder_of, self.tables) if self.image else self.tables.values()))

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

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (self.image,) if self.image else self.features or self.text or ()

    @property
    def id_columns(self) -> list[str]:
        return list(filter(None, (self.image, self.id, self.patient)))

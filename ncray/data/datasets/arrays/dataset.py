"""A user's own vectors or images in an .npz file. Its other arrays are read as the columns of a table."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ncray.core.errors import MissingData
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig, optional
from ncray.data.contents.arrays import Pictures, Vectors
from ncray.data.contents.base import Contents
from ncray.data.datasets import recipes
from ncray.data.datasets.arrays.file import ArrayFile
from ncray.data.datasets.csv.options import CsvOptions, OwnOptions
from ncray.data.datasets.csv.own_rows import OwnRows
from ncray.data.datasets.csv.rows import OwnTable
from ncray.data.files import npz
from ncray.data.files.tree import Tree
from ncray.data.images.resizing import Resizing
from ncray.data.loading import patients
from ncray.data.loading.listing import Listing, Request
from ncray.data.tables import split_files
from ncray.data.tables.audit import Column
from ncray.data.tables.reader import Header, Record, TableReader

_LARGEST_SMALL_IMAGE = 64


class Arrays(OwnRows):
    """Your own vectors or images in an .npz file, such as embeddings or MedMNIST."""

    name, private = "arrays", True
    download_hint = "`path` names the .npz file."
    recipes: ClassVar = {"default": recipes.ARRAY_IMAGES, "vector": recipes.VECTORS}

    class Options(OwnOptions):
        path: str
        inputs: str | None = optional()
        label: str = "labels"
        split: str | None = optional()
        scale: bool = optional(True)  # Vectors are standardised by the training split.

    @classmethod
    def own_train(cls, entry: ComponentConfig, locations: Locations) -> dict[str, Any]:
        """Images keep their size, and large ones get a network that reduces them sooner."""
        given = {name: entry[name] for name in ("path", "inputs") if name in entry}
        options = cls.Options.parse(given, f"dataset {cls.name}")
        if (side := ArrayFile(locations.find(options.path), options.inputs).side) is None:
            return {"input_kind": "vector"}
        return {"image_size": side} | ({"model": "resnet18"} if side > _LARGEST_SMALL_IMAGE else {})

    @classmethod
    def resizing(cls, entry: ComponentConfig) -> Resizing:
        return "array"

    @classmethod
    def id_columns(cls, entry: ComponentConfig) -> list[str]:
        return [*super().id_columns(entry), "ids", "patients"]

    @cached_property
    def file(self) -> ArrayFile:
        return ArrayFile(Path(self.options.path), self.options.inputs)

    @cached_property
    def as_csv(self) -> CsvOptions:
        """The options, with the usual name of each array that the file has and the entry does not name."""
        given: dict[str, Any] = {
            name: value for name, value in self.options if name in CsvOptions.model_fields
        }
        try:
            names, width = self.file.names, self.file.width("groups") if "groups" in self.file.names else 0
        except MissingData:  # Loading reports this.
            names, width = [], 1
        usual: dict[str, Any] = {"id": "ids", "patient": "patients", "split": "split"}
        usual = {option: name for option, name in usual.items() if name in names}
        if width and not self.options.attribute_columns:
            several = tuple(Column(column=f"groups_{place}") for place in range(width))
            usual |= {"attributes": several} if width > 1 else {"attribute": "groups"}
        if names and self.file.is_by_split:
            # A published set is read as it is, and tables then say that it has copies.
            given["path"], usual["copies"] = dict.fromkeys(self.file.parts, self.options.path), "keep"
        if given["bias"] == "label":  # A file has no heading for patients that could be overlooked.
            usual = {"patient": "none"} | usual
        return CsvOptions.model_construct(
            **given | {key: name for key, name in usual.items() if not given[key]}
        )

    def table(self, options: CsvOptions, listing: Listing, tree: Tree | None, request: Request) -> OwnTable:
        return _ArrayTable(self.file, options, self.reader(listing), listing, request.is_outside_set)

    def contents(
        self, options: CsvOptions, table: OwnTable, request: Request, records: Sequence[Record]
    ) -> Contents:
        file, rows = self.file, np.array(table.numbers(records))
        arrays = [
            npz.mapped(file.path, name, self.locations.cache, request.prepare) for name in file.input_names
        ]
        if file.side is None:
            return Vectors(arrays, rows, self.options.scale)
        return Pictures(arrays, rows, f"{file.path}: {file.input_names[0]}")


class _ArrayTable(OwnTable):
    """The arrays that describe the samples, as the rows of a table."""

    def __init__(
        self,
        file: ArrayFile,
        options: CsvOptions,
        reader: TableReader,
        listing: Listing,
        is_outside_set: bool,
    ) -> None:
        super().__init__(options, reader, listing, is_outside_set)
        self._file = file

    def _read(self, wanted: Sequence[str]) -> list[Record]:
        file, options, records = self._file, self._options, list[Record]()
        needed = [*wanted, *options.audited_columns, *(options.where or ())]
        likely = [] if options.patient else patients.likely_columns(file.names)  # None may be passed over.
        for split in file.parts:
            columns = file.columns(split, [*needed, *likely], options.label_columns[0])
            header = Header(
                file.path, [*columns, *[split_files.COLUMN] * bool(split)], f"{split} row".strip()
            )
            header.require(*needed)
            rows = ([*cells, split] for cells in zip(*columns.values(), strict=True))
            records += (
                Record(file.path, number, self._reader.absent, row, header) for number, row in enumerate(rows)
            )
        return records

"""Adult, from the UCI Machine Learning Repository, as the fairness literature uses it.

The protocol: the published split, without the rows that have unknowns and without the survey weight `fnlwgt`.
"""

from typing import Any, ClassVar

import pydantic

from ncray.core.options import optional
from ncray.data.datasets import recipes
from ncray.data.datasets.csv.options import CsvOptions, GroupingOptions, parse_columns
from ncray.data.datasets.csv.own_rows import OwnRows
from ncray.data.datasets.from_table import CUT_SHORT
from ncray.data.files.tree import Tree
from ncray.data.loading.listing import Listing, Request
from ncray.data.tables.reader import TableReader
from ncray.data.tables.values import heading

_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week", "native_country"),
    "income",
)
_WITH_UNKNOWNS = ("workclass", "occupation", "native_country")
_ROWS = 32_561 + 16_281


class Adult(OwnRows):
    """Adult (Becker and Kohavi, 1996): incomes over $50,000 in the 1994 US census, by sex."""

    name, folder_pattern, root_marker = "adult", "adult|census.income", "adult.data"
    download_hint = "It is dataset 2 of the UCI Machine Learning Repository, and its zip file will do."
    input_kind, headline = "vector", "acc_worst_group"
    recipes: ClassVar = {
        "default": recipes.VECTORS
        | {"select": "val/acc_worst_group", "train": recipes.VECTORS["train"] | {"weight_decay": 1e-3}}
    }

    class Options(GroupingOptions):
        attribute: str | None = "sex"
        features: tuple[str, ...] | None = optional()  # By default, all but `fnlwgt` and the attributes.

        _features = pydantic.field_validator("features", mode="before")(parse_columns)

        @pydantic.model_validator(mode="before")
        @classmethod
        def _attributes_replace_sex(cls, given: Any) -> Any:
            return (
                {"attribute": None} | given if isinstance(given, dict) and given.get("attributes") else given
            )

    @property
    def as_csv(self) -> CsvOptions:
        options = self.options
        unused = set(map(heading, ("fnlwgt", "income", *options.attribute_columns)))
        return CsvOptions.model_validate(
            dict(options)
            | {
                "path": {"train": "adult.data", "test": "adult.test"},
                "columns": _COLUMNS,
                "features": options.features or [name for name in _COLUMNS if heading(name) not in unused],
                "label": "income",
                "positive": ">50K",
                "patient": "none",
                "where": {name: {"not": None} for name in _WITH_UNKNOWNS} | (options.where or {}),
            }
        )

    def reader(self, listing: Listing) -> TableReader:
        reader = super().reader(listing)
        # The survey writes 99999 for a gain of that much or more.
        reader.absent.real = reader.absent.real or {"capital_gain": ("99999",)}
        return reader

    def read(self, tree: Tree, request: Request) -> Listing:
        paths = {split: str(tree.first_of(name.name)) for split, name in self.as_csv.tables.items()}
        listing = self.listed(self.as_csv.model_copy(update={"path": paths}), tree, request)
        if (rows := len(listing.rows) + sum(map(len, listing.dropped.values()))) < _ROWS:
            listing.notes.append(f"it has {rows:,} of Adult's {_ROWS:,} rows, {CUT_SHORT}")
        for name in _WITH_UNKNOWNS:
            if name not in (self.options.where or ()) and (
                unknown := listing.dropped.pop(f"by `where` on {name}", [])
            ):
                listing.dropped[f"no {name}"] = unknown
        return listing

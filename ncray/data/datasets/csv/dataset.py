"""A user's own table, whose rows name images, or hold features or text."""

from contextlib import suppress
from typing import Any, ClassVar

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig
from ncray.core.text import some
from ncray.data.dataset import absolute
from ncray.data.datasets import recipes
from ncray.data.datasets.csv.options import CsvOptions
from ncray.data.datasets.csv.own_rows import OwnRows
from ncray.data.datasets.csv.rows import OwnTable
from ncray.data.loading.listing import Listing, Request


class Csv(OwnRows):
    """Your own images, features or text, in a CSV, .xlsx or Parquet table."""

    name, private = "csv", True
    download_hint = "`path` names the table, and `images` the folder or archive if it is not beside it."
    recipes: ClassVar = recipes.OWN_DATA

    Options = CsvOptions
    options: CsvOptions

    @property
    def as_csv(self) -> CsvOptions:
        return self.options

    @classmethod
    def own_train(cls, entry: ComponentConfig, locations: Locations) -> dict[str, Any]:
        if entry.get("image") or not (entry.get("features") or entry.get("text")):
            return {}
        return {"input_kind": "vector" if entry.get("features") else "text"}

    @classmethod
    def located(cls, entry: ComponentConfig, locations: Locations) -> ComponentConfig:
        located = super().located(entry, locations)
        if join := entry.get("join"):
            located["join"] = join | {"path": absolute(join["path"], locations)}
        if isinstance(lists := entry["split"], dict):
            located["split"] = absolute(lists, locations)
        return located

    @classmethod
    def for_key(cls, entry: ComponentConfig) -> ComponentConfig:
        return super().for_key(entry) | ({"split": "lists"} if isinstance(entry["split"], dict) else {})

    def variants(self, entry: ComponentConfig) -> list[ComponentConfig]:
        """Expand a list that cannot be one value into an entry for each item, as an axis of the grid.

        That applies to label columns that are not one-hot, and to a `positive` with both of two classes.
        """
        options, table = self.options, self._table()
        if isinstance(options.label, tuple):
            if table.is_one_hot():
                return [entry]
            singles = (
                Csv(options.model_copy(update={"label": label}), self.locations) for label in options.label
            )
            return [
                variant
                for single in singles
                for variant in single.variants(entry | {"label": single.options.label})
            ]
        if len(options.positives) == 2:
            with suppress(InputError):  # Loading the data reports this.
                if set(table.labelled().values) == set(options.positives):
                    return [entry | {"positive": positive} for positive in entry["positive"]]
        return [entry]

    def axis_note(self) -> str | None:
        label, table = self.options.label, self._table()
        if isinstance(label, str) or table.is_one_hot() or (odd := table.row_unlike_one_hot()) is None:
            return None
        return (
            f"{some(label, 10)} are not one-hot, as line {odd.line} shows, so each is a task of its own. "
            "To read them as one label, list them under `labels`."
        )

    def _table(self) -> OwnTable:
        return self.table(self.options, Listing((), ()), None, Request(ratio=None))

"""A user's own images, listed in a CSV or .xlsx table."""

from contextlib import suppress
from typing import ClassVar

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig
from ncray.core.text import some
from ncray.data import bias
from ncray.data.dataset import SHORTCUT, Facts, absolute
from ncray.data.datasets import recipes
from ncray.data.datasets.csv.options import CsvOptions
from ncray.data.datasets.csv.rows import OwnTable
from ncray.data.datasets.csv.samples import OwnSamples
from ncray.data.datasets.from_table import TableDataset
from ncray.data.files.tree import Tree
from ncray.data.loading import patients
from ncray.data.loading.listing import Listing, Request
from ncray.data.splits import BiasLabels
from ncray.data.tables.values import holds_ids, plain


class Csv(TableDataset):
    """Your own images, listed in a CSV or .xlsx table."""

    name, private = "csv", True
    download_hint = "`path` names the table, and `images` the folder or archive if it is not beside it."
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    Options = CsvOptions
    options: CsvOptions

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

    @classmethod
    def id_columns(cls, entry: ComponentConfig) -> list[str]:
        return list(filter(None, (entry["image"], entry["patient"])))

    @property
    def usual_score(self) -> str:
        return self.headline if self.options.attribute else "auroc"

    @property
    def ratio_means(self) -> str:
        return bias.LABEL_BIAS if self.options.bias == "label" else SHORTCUT

    @property
    def shortcut(self) -> bool:  # type: ignore[override]
        return self.options.bias == "shortcut"

    def relabelled_group(self) -> str | None:
        return self.options.group if self.options.bias == "label" else None

    def check(self, ratio: float | None) -> None:
        options = self.options
        if ratio is not None and options.bias == "none":
            raise InputError(
                "dataset csv: a bias ratio needs `bias: shortcut`, to subsample the training split to it, "
                "or `bias: label`, to relabel one group's positives. Or give the entry `bias_ratios: none`."
            )
        if not options.attribute and (
            options.bias != "none" or options.threshold is not None or options.groups
        ):
            raise InputError("dataset csv: `bias`, `groups` and `threshold` need an `attribute`")
        if options.groups and options.threshold is not None:
            raise InputError("dataset csv: `groups` and `threshold` each make the groups. Keep one.")
        if options.splits and not isinstance(options.split, str):
            raise InputError("dataset csv: `splits` maps the values of a column, which `split` must name")
        if options.split and isinstance(options.path, dict):
            raise InputError("dataset csv: `path` gives each split its table, so leave out `split`")
        if isinstance(options.images, dict) and not options.images.keys() <= options.tables.keys():
            raise InputError(
                "dataset csv: `images` can name a folder only for a split that `path` gives a table"
            )
        if options.repeats == "any" and not options.positives:
            raise InputError("dataset csv: `repeats: any` needs `positive`, to say which class wins")
        if options.bias == "label" and None in (options.group, options.positive, options.patient):
            raise InputError(
                "dataset csv: `bias: label` needs `group` and `positive`, to say who is relabelled, "
                "and also `patient`: the name of a column, or none"
            )

    def variants(self, entry: ComponentConfig) -> list[ComponentConfig]:
        """Expand a list that cannot be one value into an entry for each item, as an axis of the grid.

        That applies to label columns that are not one-hot, and to a `positive` with both of two classes.
        """
        options, table = self.options, self._table(Listing((), ()))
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
        label, table = self.options.label, self._table(Listing((), ()))
        if isinstance(label, str) or table.is_one_hot() or (odd := table.row_unlike_one_hot()) is None:
            return None
        return (
            f"{some(label, 10)} are not one-hot, as line {odd.line} shows, so each is a task of its own. "
            "To read them as one label, list them under `labels`."
        )

    def expected_facts(self) -> Facts:
        kind: BiasLabels = "true" if self.options.attribute else "none"
        return Facts(bias_labels=kind, tied=self.shortcut)

    def read(self, tree: Tree, request: Request) -> Listing:
        options = self.options
        listing = Listing((), (), lacking_group=f"no {options.attribute}", copies=options.copies)
        listing.has_users_names, listing.has_positive = True, bool(options.positives)
        if options.patient is None or plain(options.patient) == patients.DICOM:
            listing.dicom_patients = "if any" if options.patient is None else "required"
        id_columns = self.id_columns(options.model_dump())
        if request.is_outside_set and holds_ids(options.attribute or "", id_columns):
            raise InputError(
                f"attribute: {options.attribute} names patients or images, which must not enter a report"
            )
        OwnSamples(options, listing, request).add(self._table(listing, tree, request.is_outside_set), tree)
        return listing

    def _table(self, listing: Listing, tree: Tree | None = None, is_outside_set: bool = False) -> OwnTable:
        reader = self.reader(listing)
        reader.advice_on_header = "Name its columns in their order, as in `columns: [image, label]`."
        if tree:
            reader.names_an_image = tree.names_an_image
        return OwnTable(self.options, reader, listing, is_outside_set)

"""The base of datasets that are read as `csv` reads a table, with its groups, splits, patients and bias."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from ncray.core.errors import InputError
from ncray.core.options import ComponentConfig
from ncray.data import bias
from ncray.data.contents.base import Contents
from ncray.data.dataset import SHORTCUT, Facts
from ncray.data.datasets.csv import inputs
from ncray.data.datasets.csv.options import CsvOptions
from ncray.data.datasets.csv.rows import OwnTable
from ncray.data.datasets.csv.samples import OwnSamples
from ncray.data.datasets.from_table import TableDataset
from ncray.data.files.tree import Tree
from ncray.data.loading import patients
from ncray.data.loading.listing import Listing, Request
from ncray.data.splits import BiasLabels
from ncray.data.tables.reader import Record
from ncray.data.tables.values import heading, holds_ids, plain

_OF_IMAGE_FILES = ("images", "bits", "window", "repeats")


class OwnRows(TableDataset):
    """A dataset whose entry amounts to an entry of `csv`."""

    @property
    @abstractmethod
    def as_csv(self) -> CsvOptions: ...

    @classmethod
    def id_columns(cls, entry: ComponentConfig) -> list[str]:
        return list(filter(None, map(entry.get, ("image", "id", "patient"))))

    @property
    def label_columns(self) -> Sequence[str]:
        return self.as_csv.label_columns

    @property
    def usual_score(self) -> str:
        return self.headline if self.as_csv.attribute_columns else "auroc"

    @property
    def ratio_means(self) -> str:
        first, *others = self.as_csv.attribute_columns or [""]
        return bias.LABEL_BIAS if self.options.bias == "label" else SHORTCUT + f" {first}" * bool(others)

    @property
    def shortcut(self) -> bool:  # type: ignore[override]
        return self.options.bias == "shortcut"

    def relabelled_group(self) -> str | None:
        return self.options.group if self.options.bias == "label" else None

    def check(self, ratio: float | None) -> None:
        if fault := _fault(self.as_csv, ratio):
            raise InputError(f"dataset {self.name}: {fault}")

    def expected_facts(self) -> Facts:
        kind: BiasLabels = "true" if self.as_csv.attribute_columns else "none"
        return Facts(bias_labels=kind, tied=self.shortcut)

    def read(self, tree: Tree, request: Request) -> Listing:
        return self.listed(self.as_csv, tree, request)

    def listed(self, options: CsvOptions, tree: Tree, request: Request) -> Listing:
        lacking = f"no {' or no '.join(options.attribute_columns)}"
        listing = Listing((), (), lacking_group=lacking, copies=options.copies)
        listing.has_users_names, listing.has_positive = True, bool(options.positives)
        if options.patient is None or plain(options.patient) == patients.DICOM:
            listing.dicom_patients = "if any" if options.patient is None else "required"
        if request.is_outside_set and holds_ids(options.attribute or "", options.id_columns):
            raise InputError(
                f"attribute: {options.attribute} names patients or images, which must not enter a report"
            )
        table = self.table(options, listing, tree, request)
        OwnSamples(options, listing, request, partial(self.contents, options, table, request)).add(
            table, tree
        )
        return listing

    def table(self, options: CsvOptions, listing: Listing, tree: Tree | None, request: Request) -> OwnTable:
        reader = self.reader(listing)
        reader.advice_on_header = "Name its columns in their order, as in `columns: [image, label]`."
        if tree and options.image:
            reader.names_an_image = tree.names_an_image
        return OwnTable(options, reader, listing, request.is_outside_set)

    def contents(
        self, options: CsvOptions, table: OwnTable, request: Request, records: Sequence[Record]
    ) -> Contents:
        return inputs.contents_of(options, request, records)


def _fault(options: CsvOptions, ratio: float | None) -> str | None:
    """Why these options do not go together, or not with this bias ratio."""
    has_groups, regroups = bool(options.attribute_columns), options.threshold is not None or options.groups
    if ratio is not None and options.bias == "none":
        return (
            "a bias ratio needs `bias: shortcut`, to subsample the training split to it, or `bias: label`, "
            "to relabel one group's positives. Or give the entry `bias_ratios: none`."
        )
    if options.attributes and (options.attribute or regroups):
        return (
            "`attributes` takes the place of `attribute`, `groups` and `threshold`. Bands of a number are "
            "written in it, as {column: age, cuts: [40, 65]}."
        )
    audited_alone = {heading(first.column) for first, *others in options.audit or () if not others}
    if twice := [part.column for part in options.attributes or () if heading(part.column) in audited_alone]:
        return f"{twice[0]} is among the `attributes`, which are each scored. Take it out of `audit`."
    if not has_groups and (options.bias != "none" or regroups):
        return "`bias`, `groups` and `threshold` need an `attribute`"
    if options.groups and options.threshold is not None:
        return "`groups` and `threshold` each make the groups. Keep one."
    if options.splits and not isinstance(options.split, str):
        return "`splits` maps the values of a column, which `split` must name"
    if options.split and isinstance(options.path, dict):
        return "`path` gives each split its table, so leave out `split`"
    if options.bias == "label" and None in (options.group, options.positive, options.patient):
        return (
            "`bias: label` needs `group` and `positive`, to say who is relabelled, and also `patient`: the "
            "name of a column, or none"
        )
    return _fault_with_images(options) if options.image else _fault_without_images(options)


def _fault_with_images(options: CsvOptions) -> str | None:
    if isinstance(options.images, dict) and not options.images.keys() <= options.tables.keys():
        return "`images` can name a folder only for a split that `path` gives a table"
    if options.repeats == "any" and not options.positives:
        return "`repeats: any` needs `positive`, to say which class wins"
    return "`image` names the samples, so leave out `id`" if options.id else None


def _fault_without_images(options: CsvOptions) -> str | None:
    for name in _OF_IMAGE_FILES:
        if getattr(options, name) is not None:
            return f"`{name}` is for image files, and this data has none"
    if plain(options.patient or "") == patients.DICOM:
        return "`patient: dicom` is for image files, and this data has none"
    if isinstance(options.split, dict) and not options.id:
        return "the lists under `split` need `id`, the column whose values they list"
    return None

"""The base of the three datasets of Mouheb et al. (arXiv 2407.05843), which have MEDFAIR's tasks."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from ncray.core.errors import InputError, unknown
from ncray.core.options import ComponentConfig, canonical
from ncray.data import bias
from ncray.data.dataset import Facts
from ncray.data.datasets import recipes
from ncray.data.datasets.from_table import RowOptions, TableDataset, TableOptions
from ncray.data.loading.listing import ListedSample, Listing
from ncray.data.tables import columns, no_value
from ncray.data.tables.reader import Record
from ncray.data.tables.where import exclusions

SEXES = {"male": 0, "m": 0, "female": 1, "f": 1}
_SEX_NAMES: dict[int | None, str] = {0: "male", 1: "female"}


class MedicalOptions(RowOptions):
    attribute: Literal["sex", "age"] = "sex"
    threshold: float = 60  # The group `older` is above this age.
    group: str | None = None  # The group to relabel. The default is female, older or non-White.


class Medical(TableDataset):
    """A dataset of two classes and two groups, whose bias ratio relabels one group's positives."""

    Options: ClassVar[type[TableOptions]] = MedicalOptions
    headline, ratio_means, private = "auroc", bias.LABEL_BIAS, True
    recipes: ClassVar = {"default": recipes.medical([0])}
    naming_columns: ClassVar[tuple[str, ...]]

    @classmethod
    def id_columns(cls, entry: ComponentConfig) -> list[str]:
        return list(cls.naming_columns)

    @property
    def group_names(self) -> tuple[str, str]:
        names = {"sex": ("male", "female"), "age": ("younger", "older"), "race": ("white", "non_white")}
        return names[self.options.attribute]

    def relabelled_group(self) -> str:
        return canonical(self.options.group or self.group_names[1])

    def expected_facts(self) -> Facts:
        return Facts(tied=False)

    def check(self, ratio: float | None) -> None:
        group = self.options.group
        if group is not None and canonical(group) not in self.group_names:
            raise InputError(f"dataset {self.name}: {unknown('group', group, self.group_names)}")

    def listing(self, class_names: tuple[str, str], val: float, test: float) -> Listing:
        """An empty listing that holds out these shares for validation and test."""
        shares = {"test": test, "val": val}
        return Listing(
            class_names, self.group_names, held_out=shares, lacking_group=f"no {self.options.attribute}"
        )

    def add_rows(
        self, listing: Listing, samples: Sequence[ListedSample], sex: str, sexes: dict[str, int] = SEXES
    ) -> None:
        """List the samples that `where` keeps, with their groups. `sex` names the column of sexes."""
        listing.decoders["sex"] = lambda record: _SEX_NAMES.get(record.choice(sex, sexes))
        kept = []
        reasons = exclusions(_records(samples), self.options.where, self.options.separator, listing.notes)
        for sample, reason in zip(samples, reasons, strict=True):
            if reason:
                listing.dropped[reason].append(sample.name)
            else:
                kept.append(sample)
        records = _records(kept)
        if self.options.attribute == "age":
            ages = columns.numbers(records, "age", listing.notes)
            listing.notes += no_value.doubts(records, "age", ages)
            groups = columns.above(ages, self.options.threshold, "age")
        else:
            names = map(listing.decoders[self.options.attribute], records)
            groups = [None if name is None else self.group_names.index(name) for name in names]
        listing.rows = [sample._replace(group=group) for sample, group in zip(kept, groups, strict=True)]


def _records(samples: Sequence[ListedSample]) -> list[Record]:
    return [sample.record for sample in samples if sample.record]

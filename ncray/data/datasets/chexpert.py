"""CheXpert, from its training table and its workbook of demographics."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Literal

from ncray.data.datasets.from_table import truncation_notes
from ncray.data.datasets.medical import Medical, MedicalOptions
from ncray.data.files.tree import Tree, stem_and_suffix
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.tables import columns, no_value
from ncray.data.tables.reader import Record, TableReader, Unique
from ncray.data.tables.values import heading, plain

_LAST_PATIENT = "patient64540"  # Later patients are for validation and test, and have their own tables.
_NOT = r"\b(?:non|not|neither)[\W_]*(?:of )?"
_RACES = {"white": "white|caucasian", "black": "black|african.american", "asian": "asian"}


class CheXpert(Medical):
    """CheXpert (Irvin et al., 2019): any finding in a frontal chest X-ray, by sex, age or race."""

    name, folder_pattern = "chexpert", "chexpert"
    download_hint = "It is at stanfordmlgroup.github.io/competitions/chexpert, after a research agreement."
    naming_columns = ("Path",)

    class Options(MedicalOptions):
        attribute: Literal["sex", "age", "race"] = "sex"  # type: ignore[assignment]

    def read(self, tree: Tree, request: Request) -> Listing:
        listing = self.listing(("no finding", "finding"), val=0.1, test=0.1)
        path, needed = tree.first_of("train.csv"), ["Path", "Sex", "Age", "Frontal/Lateral", "No Finding"]
        reader, images = self.reader(listing), Unique("image")
        records = reader.read(path, needed)
        # An empty cell stands for 0.
        marks = [mark or Decimal(0) for mark in columns.numbers(records, "No Finding", listing.notes)]
        listing.notes += no_value.doubts(records, "No Finding", marks)
        listed, kept = [], []
        for record, mark in zip(records, marks, strict=True):
            # The folders above the patients' are not looked for, because they differ between downloads.
            parts = re.search(
                r"(train/|valid/)?((patient[0-9]+)/.*)", record.present("Path").replace("\\", "/")
            )
            if not parts:
                raise record.fault("Path should be like train/patient00001/study1/view1_frontal.jpg")
            folder, inside, patient = parts.groups("train/")
            name = images.add(record, folder + inside)
            listed.append(stem_and_suffix(inside)[0])
            if not record.one_of("Frontal/Lateral", {"frontal": True, "lateral": False}):
                listing.dropped["lateral view"].append(name)
            elif record.absent.is_declared("No Finding", plain(record.text("No Finding"))):
                listing.dropped["no label"].append(name)
            else:
                file = tree.image(name) or tree.image(inside)
                label, written = int(mark != 1), record.text("Path")
                kept.append(ListedSample(name, file, label, None, None, patient, written, record))
        if "race" in (self.options.attribute, *map(heading, self.options.audited_columns)):
            listing.decoders["race"] = _race_decoder(kept, tree, reader)
        if self.options.attribute == "race":
            listing.lacking_group = "not known to be non-Hispanic White, Black or Asian"
        self.add_rows(listing, kept, "Sex")
        on_disk = tree.named("(?P<name>patient[0-9]+/.*)")
        training = (name for name in on_disk if name.lower().partition("/")[0] <= _LAST_PATIENT)
        listing.notes += truncation_notes(path.name, listed, "images", training)
        return listing


def _race_decoder(
    samples: Sequence[ListedSample], tree: Tree, reader: TableReader
) -> Callable[[Record], str | None]:
    """Return a function from a row of `train.csv` to its patient's race group, or `None`.

    The groups are those of the cohort of Glocker et al. The workbook's values are free text.
    """
    path = tree.first_of(*(f"CHEXPERT{gap}DEMO.{kind}" for kind in ("xlsx", "csv") for gap in " _"))
    races, once = {}, Unique("patient")
    for record in reader.read(path, ["PATIENT", "PRIMARY_RACE", "ETHNICITY"]):
        race = re.sub(rf"{_NOT}\w+", "", record.value("PRIMARY_RACE") or "")
        named = {name for name, words in _RACES.items() if re.search(rf"\b({words})\b", race)}
        is_in_cohort = len(named) == 1 and _is_non_hispanic(record.value("ETHNICITY") or "")
        group = "white" if named == {"white"} else "non_white"
        races[once.add(record, record.present("PATIENT"))] = group if is_in_cohort else None
    reader.notes += truncation_notes(
        path.name, races, "patients of train.csv", (row.patient or "" for row in samples)
    )
    by_line = {sample.record.line: races.get(sample.patient or "") for sample in samples if sample.record}
    return lambda record: by_line[record.line]


def _is_non_hispanic(ethnicity: str) -> bool:
    """Whether this free text says that the patient is not Hispanic.

    The first mention decides, since `not` also covers the rest of `not Hispanic or Latino`.
    """
    first = re.search(f"({_NOT})?(hisp|latin|spanish)", ethnicity)
    return bool(first and first[1]) and not re.search("unknown|unsure|declin|refus", ethnicity)

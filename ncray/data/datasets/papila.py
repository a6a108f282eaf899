"""PAPILA, from its two clinical workbooks."""

import re
from collections.abc import Sequence
from typing import ClassVar

from ncray.data.datasets import recipes
from ncray.data.datasets.from_table import truncation_notes
from ncray.data.datasets.medical import SEXES, Medical
from ncray.data.files.tree import Tree
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.tables.reader import Record, Unique
from ncray.data.tables.values import plain


class Papila(Medical):
    """PAPILA (Kovalyk et al., 2022): glaucoma in fundus photographs, by sex or age."""

    name, folder_pattern, root_marker = "papila", "papila", "ClinicalData"
    download_hint = "It is PAPILA.zip, on figshare under DOI 10.6084/m9.figshare.14798004."
    recipes: ClassVar = {"default": recipes.medical([0], batch_size=32)}
    naming_columns = ("ID",)

    def read(self, tree: Tree, request: Request) -> Listing:
        listing = self.listing(("healthy", "glaucoma"), val=0.1, test=0.2)
        needed = ["Age", "Gender", "Diagnosis"]
        reader, eyes = self.reader(listing), []
        for side in ("OD", "OS"):
            path = tree.first_of(*(f"patient_data_{side.lower()}.{kind}" for kind in ("xlsx", "csv")))
            patients = _by_patient(reader.read(path, needed))
            eyes += [(f"RET{patient}{side}", patient, record) for patient, record in patients.items()]
            listing.notes += truncation_notes(
                path.name, patients, "images", tree.named(f"RET(?P<name>[0-9]+){side}")
            )
        kept = []
        for name, patient, record in eyes:
            diagnosis = record.choice("Diagnosis", {"0": 0, "1": 1, "2": 2})
            if diagnosis is None or diagnosis == 2:
                listing.dropped["suspect" if diagnosis else "no diagnosis"].append(name)
            else:
                kept.append(
                    ListedSample(name, tree.image(name), diagnosis, None, patient=patient, record=record)
                )
        self.add_rows(listing, kept, "Gender", SEXES | {"0": 0, "1": 1})
        return listing


def _by_patient(records: Sequence[Record]) -> dict[str, Record]:
    patients, once = {}, Unique("patient")
    for record in records:
        # The workbooks have three header rows, and only the last names the first column.
        written = record.text("ID") if "ID" in record else record.left_of("Age")
        if plain(record.text("Age")) == "age" or plain(written) == "id":
            continue
        if not (digits := re.fullmatch(r"#? ?([0-9]{1,3})", plain(written))):
            raise record.fault(f"the ID should be like #002, and is {written!r}")
        patients[once.add(record, digits[1].zfill(3))] = record
    return patients

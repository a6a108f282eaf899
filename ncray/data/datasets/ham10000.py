"""HAM10000, from its table of lesions."""

from typing import Any

import pydantic

from ncray.core.errors import unknown
from ncray.core.options import optional
from ncray.data.datasets.from_table import truncation_notes
from ncray.data.datasets.medical import Medical, MedicalOptions
from ncray.data.files.tree import Tree
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.tables import columns, no_value
from ncray.data.tables.reader import Unique
from ncray.data.tables.values import cell_values

_DIAGNOSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
_MALIGNANT = ("akiec", "mel")  # As in MEDFAIR, basal cell carcinoma (bcc) counts as benign.
_LAST_IMAGE = "ISIC_0034320"  # A download may also hold later test images, which have their own table.


class Ham10000(Medical):
    """HAM10000 (Tschandl et al., 2018): malignant skin lesions, by sex or age."""

    name, folder_pattern, root_marker = "ham10000", "(skin-cancer-mnist-)?ham[-_]?10000", "HAM10000_metadata*"
    download_hint = "It is on Harvard Dataverse under DOI 10.7910/DVN/DBW86T, and on Kaggle."
    naming_columns = ("lesion_id", "image_id")

    class Options(MedicalOptions):
        positive: tuple[str, ...] | None = optional()

        @pydantic.field_validator("positive", mode="before")
        @classmethod
        def _diagnoses(cls, given: Any) -> Any:
            positive = _MALIGNANT if given is None else cell_values(given)
            if odd := next((name for name in positive if name not in _DIAGNOSES), None):
                raise ValueError(unknown("diagnosis", odd, _DIAGNOSES))
            if not 0 < len(positive) < len(_DIAGNOSES):
                raise ValueError("should list some of the diagnoses, and not all")
            return None if positive == _MALIGNANT else positive

    def read(self, tree: Tree, request: Request) -> Listing:
        listing, images = self.listing(("benign", "malignant"), val=0.1, test=0.1), Unique("image")
        path = tree.first_of(
            *(f"HAM10000_metadata{suffix}" for suffix in (".csv", ".tab", "", ".tsv", ".xlsx"))
        )
        needed = ["lesion_id", "image_id", "dx", "age", "sex"]
        records = self.reader(listing).read(path, needed)
        labels = {name: int(name in (self.options.positive or _MALIGNANT)) for name in _DIAGNOSES}
        ages, listed, kept = columns.numbers(records, "age", listing.notes), [], []
        for record, age in zip(records, ages, strict=True):
            name, lesion = (record.present(column).upper() for column in ("image_id", "lesion_id"))
            listed.append(images.add(record, name))
            label = record.choice("dx", labels)
            if label is None or age is None:
                listing.dropped["no diagnosis" if label is None else "no age"].append(name)
            else:
                listing.patients_as_written.setdefault(lesion, record.text("lesion_id"))
                written = record.text("image_id")
                kept.append(ListedSample(name, tree.image(name), label, None, None, lesion, written, record))
        self.add_rows(listing, kept, "sex")
        if self.options.attribute != "age":  # Rows without an age are dropped whatever the attribute.
            listing.notes += no_value.doubts(records, "age", ages, is_harmless=True)
        on_disk = (name for name in tree.named("(?P<name>ISIC_[0-9]+)") if name.upper() <= _LAST_IMAGE)
        listing.notes += truncation_notes(path.name, listed, "images", on_disk)
        return listing

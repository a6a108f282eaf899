"""The three datasets of Mouheb et al. (arXiv 2407.05843), with MEDFAIR's tasks, from their own tables."""

import re
from typing import ClassVar, Literal

from ncray.core.errors import InputError, unknown
from ncray.core.options import canonical
from ncray.data import bias, recipes
from ncray.data.dataset import Facts
from ncray.data.listed import Listed, ListedOptions, Listing, Sample
from ncray.data.sources.table_reader import Record, Unique, plain, read_table
from ncray.data.sources.tree import Tree
from ncray.data.table import Data

_SEXES = {"male": 0, "m": 0, "female": 1, "f": 1}


class _MedicalOptions(ListedOptions):
    attribute: Literal["sex", "age"] = "sex"
    threshold: float = 60  # The group `older` is above this age.
    group: str | None = None  # This group is relabelled. The default is female, older or non-White.


class _Medical(Listed):
    Options: ClassVar[type[ListedOptions]] = _MedicalOptions
    headline, ratio_means, private = "auroc", bias.LABEL_BIAS, True
    recipes: ClassVar = {"default": recipes.medical([0])}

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

    def load(self, ratio: float | None, seed: int, side: int, prepare: bool = True) -> Data:
        group = self.group_names.index(self.relabelled_group())
        return bias.relabel(super().load(ratio, seed, side, prepare), group, ratio or 0, seed)

    def listing(self, class_names: tuple[str, str], val: float, test: float) -> Listing:
        shares = {"test": test, "val": val}
        return Listing(
            class_names, self.group_names, held_out=shares, lacking_group=f"no {self.options.attribute}"
        )

    def group(self, record: Record, sex: str, sexes: dict[str, int] = _SEXES) -> int | None:
        if self.options.attribute == "sex":
            return record.choice(sex, sexes)
        age = record.number("age")
        return None if age is None else int(age > self.options.threshold)


class Papila(_Medical):
    """PAPILA (Kovalyk et al., 2022): glaucoma in fundus photographs, by sex or age."""

    name, folder_pattern, root_marker = "papila", "papila", "ClinicalData"
    download_hint = "It is PAPILA.zip, on figshare under DOI 10.6084/m9.figshare.14798004."
    recipes: ClassVar = {"default": recipes.medical([0], batch_size=32)}

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        listing = self.listing(("healthy", "glaucoma"), val=0.1, test=0.2)
        for eye in ("OD", "OS"):
            path = tree.first_of(*(f"patient_data_{eye.lower()}.{kind}" for kind in ("xlsx", "csv")))
            patients = Unique("patient")
            for record in read_table(path, ["Age", "Gender", "Diagnosis"]):
                # The workbooks have three header rows, and only the last names the first column.
                written = record.text("ID") if "ID" in record else record.left_of("Age")
                if plain(record.text("Age")) == "age" or plain(written) == "id":
                    continue
                if not (digits := re.fullmatch(r"#? ?([0-9]{1,3})", plain(written))):
                    raise record.fault(f"the ID should be like #002, and is {written!r}")
                patient = patients.add(record, digits[1].zfill(3))
                name, diagnosis = f"RET{patient}{eye}", record.choice("Diagnosis", {"0": 0, "1": 1, "2": 2})
                if diagnosis is None or diagnosis == 2:
                    listing.dropped["suspect" if diagnosis else "no diagnosis"].append(name)
                    continue
                group = self.group(record, "Gender", _SEXES | {"0": 0, "1": 1})
                listing.rows.append(Sample(name, tree.image(name), diagnosis, group, patient=patient))
        return listing


class Ham10000(_Medical):
    """HAM10000 (Tschandl et al., 2018): malignant skin lesions, by sex or age."""

    name, folder_pattern, root_marker = "ham10000", "(skin-cancer-mnist-)?ham[-_]?10000", "HAM10000_metadata*"
    download_hint = "It is on Harvard Dataverse under DOI 10.7910/DVN/DBW86T, and on Kaggle."
    # As in MEDFAIR, basal cell carcinoma (bcc) counts as benign.
    _malignant: ClassVar = {"mel": 1, "akiec": 1, "nv": 0, "bkl": 0, "bcc": 0, "vasc": 0, "df": 0}

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        listing, images = self.listing(("benign", "malignant"), val=0.1, test=0.1), Unique("image")
        path = tree.first_of(
            *(f"HAM10000_metadata{suffix}" for suffix in (".csv", ".tab", "", ".tsv", ".xlsx"))
        )
        for record in read_table(path, ["lesion_id", "image_id", "dx", "age", "sex"]):
            name, lesion = (record.present(column).upper() for column in ("image_id", "lesion_id"))
            images.add(record, name)
            label = record.choice("dx", self._malignant)
            if label is None or record.number("age") is None:
                listing.dropped["no diagnosis" if label is None else "no age"].append(name)
            else:
                group = self.group(record, "sex")
                listing.rows.append(Sample(name, tree.image(name), label, group, patient=lesion))
        return listing


class CheXpert(_Medical):
    """CheXpert (Irvin et al., 2019): any finding in a frontal chest X-ray, by sex, age or race."""

    name, folder_pattern = "chexpert", "chexpert"
    download_hint = "It is at stanfordmlgroup.github.io/competitions/chexpert, after a research agreement."

    class Options(_MedicalOptions):
        attribute: Literal["sex", "age", "race"] = "sex"  # type: ignore[assignment]

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        listing, images = self.listing(("no finding", "finding"), val=0.1, test=0.1), Unique("image")
        records = read_table(
            tree.first_of("train.csv"), ["Path", "Sex", "Age", "Frontal/Lateral", "No Finding"]
        )
        races = None
        if self.options.attribute == "race":
            races, listing.lacking_group = _races(tree), "not known to be non-Hispanic White, Black or Asian"
        for record in records:
            # Only the end of the path is used, because people rename the release's top folder.
            inside = re.search(r"(train|valid)/(patient[0-9]+)/.*", record.present("Path").replace("\\", "/"))
            if not inside:
                raise record.fault("Path should be like train/patient00001/study1/view1_frontal.jpg")
            name, patient = images.add(record, inside[0]), inside[2]
            if not record.one_of("Frontal/Lateral", {"frontal": True, "lateral": False}):
                listing.dropped["lateral view"].append(name)
                continue
            group = self.group(record, "Sex") if races is None else races.get(patient)
            label = int(record.number("No Finding") != 1)
            listing.rows.append(Sample(name, tree.image(name), label, group, patient=patient))
        return listing


def _races(tree: Tree) -> dict[str, int]:
    """Each patient's group, for the cohort of Glocker et al. The workbook's values are free text."""
    path = tree.first_of(*(f"CHEXPERT{gap}DEMO.{kind}" for kind in ("xlsx", "csv") for gap in " _"))
    races, patients = {}, Unique("patient")
    for record in read_table(path, ["PATIENT", "PRIMARY_RACE", "ETHNICITY"]):
        patient = patients.add(record, record.present("PATIENT"))
        named = set(re.findall(r"\b(white|black|asian)\b", record.value("PRIMARY_RACE") or ""))
        if len(named) == 1 and (record.value("ETHNICITY") or "").startswith("non"):
            races[patient] = int(named != {"white"})
    return races

"""No patient and no image is in two splits, or in both halves of validation."""

import itertools
import shutil

import numpy as np
import pytest

from ncray import InputError
from ncray.data.splits import GROUP, Identities, Split
from ncray.methods import dfr
from tests.plugin.support import loaded
from tests.support import helpers, layouts
from tests.support.helpers import load
from tests.support.scans import dicom

COUNT = 120
PLUGIN = """
import numpy as np
from ncray.plugin import Dataset, Options, Sample

class Mine(Dataset):
    name = "mine"

    def samples(self):
        for n in range(80):
            yield Sample(n, np.full((4, 4), n // 2, np.uint8), n // 2 % 2, split=SPLIT)
"""


def entry(root, picture=lambda row: row, **columns):
    """Rows with the same `picture` have equal files. Each column is a function of the row's number."""
    rows = [["file", "label", *columns]]
    for row in range(COUNT):
        rows.append([f"{row}.png", row // 4 % 2, *(value(row) for value in columns.values())])
        layouts.image(root / f"{row}.png", colour=(picture(row), 0, 0))
    layouts.table(root / "table.csv", rows)
    return {"path": str(root / "table.csv"), "image": "file", "label": "label"}


def patient(row):
    return f"p{row // 4}"


def thirds(row):
    return ("train", "val", "test")[row * 3 // COUNT]


def rows_of(data):
    number = {
        name: [id.rpartition("/")[2].partition(".")[0] for id in own.who().ids]
        for name, own in data.splits.items()
    }
    return {name: list(map(int, ids)) for name, ids in number.items()}


def shared(data, key):
    parts = (set(map(key, rows)) for rows in rows_of(data).values())
    return set().union(*(one & other for one, other in itertools.combinations(parts, 2)))


def cell(entry, name="csv"):
    train = {"model": "mlp", "image_size": 7}
    sweep = {"datasets": {"name": name, **entry}, "methods": "vanilla", "train": train}
    return helpers.plan(sweep, prepare=True).cells[0]


@pytest.mark.parametrize(
    "heading",
    [
        *("patient_id", "Subject", "Patient No.", "MRN", "patient_idx", "bcr_patient_barcode", "sub_id"),
        *("lesion_id", "case", "case_submitter_id"),
    ],
)
def test_an_unnamed_column_of_patients_is_used(tmp_path, heading):
    own = entry(tmp_path, **{heading: patient})
    found = load("csv", **own)
    assert shared(found, patient) == set()
    assert found.fingerprint == load("csv", **own, patient=heading).fingerprint
    assert f"{heading} is taken to name the patients, and each of the 30" in str(found.notes)
    assert shared(load("csv", **own, patient="none"), patient)


def test_an_unnamed_patient_column_may_come_by_a_join_and_have_gaps(tmp_path):
    own = entry(tmp_path)
    layouts.table(
        tmp_path / "more.csv", [["file", "subject"], *([f"{n}.png", patient(n)] for n in range(100))]
    )
    found = load("csv", **own, join={"path": str(tmp_path / "more.csv"), "on": "file"})
    assert shared(found, lambda row: patient(row) if row < 100 else row) == set()
    assert found.dropped == {}
    assert "none for 20 images" in str(found.notes)


def test_patients_go_before_their_lesions(tmp_path):
    own = entry(tmp_path, lesion_id=lambda row: row // 2, patient_id=patient)
    assert shared(load("csv", **own), patient) == set()


@pytest.mark.parametrize("is_known", [lambda row: row < 12, lambda row: row in (0, 50, 99)])
def test_a_lesion_stands_in_where_the_patient_is_missing(tmp_path, is_known):
    own = entry(tmp_path, patient_id=lambda row: patient(row) * is_known(row), lesion_id=lambda row: row // 4)
    assert shared(load("csv", **own), patient) == set()


@pytest.mark.parametrize("value", [lambda row: f"p{row}", lambda row: "anonymous"])
def test_a_column_that_joins_nothing_changes_nothing(tmp_path, value):
    own = entry(tmp_path, patient_id=value)
    found, without = load("csv", **own), load("csv", **own, patient="none")
    assert (found.fingerprint, found.notes) == (without.fingerprint, without.notes)


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"patient_id": patient, "subject": lambda row: row // 2}, {}, "patient_id, subject may each name"),
        ({"subject": lambda row: row % 2}, {}, "60 of 120 samples have the same value of subject"),
        ({"patient": lambda row: row % 7, "part": thirds}, {"split": "part"}, "is in both train and val"),
    ],
)
def test_doubtful_patients_are_refused_until_the_entry_says(tmp_path, columns, options, cause):
    own = entry(tmp_path, **columns) | options
    with pytest.raises(InputError, match=f"{cause}.*`patient"):
        load("csv", **own)
    assert sum(map(len, load("csv", **own, patient="none").splits.values())) == COUNT


def scans(root, folder=lambda row: "", **tags):
    rows = [["file", "label", "case_id"]]
    for row in range(COUNT):
        rows.append([f"{folder(row)}{row // 4 % 2}/{row}.dcm", row // 4 % 2, row])
        (root / rows[-1][0]).parent.mkdir(parents=True, exist_ok=True)
        values = np.full((2, 2), row, np.uint16)
        (root / rows[-1][0]).write_bytes(dicom(values, **{tag: value(row) for tag, value in tags.items()}))
    layouts.table(root / "table.csv", rows)
    return {
        "folder": {"path": str(root)},
        "csv": {"path": str(root / "table.csv"), "image": "file", "label": "label"},
    }


@pytest.mark.parametrize("name", ["folder", "csv"])
def test_patients_come_from_dicom_headers_even_of_cached_images(tmp_path, cache, name):
    own = scans(tmp_path / "scans", PatientID=patient)[name]
    assert shared(load(name, **own), patient) == set()
    for saved in cache.glob("decoded/*/.ids.json"):
        saved.unlink()
    assert shared(load(name, **own, patient="none"), patient)
    assert shared(load(name, **own), patient) == set()


def test_the_headers_fill_a_columns_gaps(tmp_path):
    own = scans(tmp_path, PatientID=patient)["csv"]
    rows = ([f"{n // 4 % 2}/{n}.dcm", n // 4 % 2, f"s{n // 4}" * (n < 10)] for n in range(COUNT))
    layouts.table(tmp_path / "table.csv", [["file", "label", "subject"], *rows])
    assert shared(load("csv", **own), patient) == set()


def test_anonymised_files_are_split_by_study_or_else_one_by_one(tmp_path):
    by_study = scans(tmp_path / "a", PatientID=lambda row: "X1", StudyInstanceUID=lambda row: f"1.{row // 4}")
    assert shared(load("folder", **by_study["folder"]), patient) == set()
    own = scans(tmp_path / "b", PatientID=lambda row: "X1")["folder"]
    found = load("folder", **own)
    assert "do not tell patients apart" in str(found.notes)
    assert found.fingerprint == load("folder", **own, patient="none").fingerprint


def test_folders_that_divide_a_patient_are_refused(tmp_path):
    own = scans(tmp_path, lambda row: "train/" if row % 4 else "test/", PatientID=patient)["folder"]
    with pytest.raises(InputError, match=r"is in two splits.*PatientID"):
        load("folder", **own)
    assert len(load("folder", **own, patient="none").splits["test"]) == 30


def test_equal_images_stay_together_and_so_do_their_patients(tmp_path):
    """Each odd patient's first image equals the last of the patient before."""
    own = entry(tmp_path, lambda row: row - (row % 8 == 4), person=patient)
    found = load("csv", **own, patient="person")
    assert (shared(found, lambda row: row // 8), len(found.splits), found.caveats) == (set(), 3, ())


def test_copies_within_one_split_and_unreadable_files_move_nothing(tmp_path):
    own = entry(tmp_path)
    before = rows_of(load("csv", **own))
    shutil.copy(*(tmp_path / f"{row}.png" for row in before["train"][:2]))
    for split in ("train", "test"):
        (tmp_path / f"{before[split].pop()}.png").write_bytes(b"")
    assert rows_of(load("csv", **own, skip_missing=True)) == before


def test_images_that_are_all_equal_cannot_be_split(tmp_path):
    with pytest.raises(InputError, match="Equal images stay in one split"):
        load("csv", **entry(tmp_path, lambda row: 1))


@pytest.mark.parametrize(("row", "original"), [(0, 50), (0, 100), (50, 100)])
def test_a_users_split_with_copies_is_refused_until_they_are_dropped_or_kept(tmp_path, row, original):
    own = entry(tmp_path, lambda each: original if each == row else each, part=thirds) | {"split": "part"}
    with pytest.raises(
        InputError, match=rf"{thirds(row)} has exact copies of {thirds(original)}.*`copies: drop`"
    ):
        load("csv", **own)
    assert load("csv", **own, copies="drop").dropped == {"copy of a held-out image": [f"{row}.png"]}
    assert cell(own | {"copies": "drop"}).caveats == []
    (caveat,) = cell(own | {"copies": "keep"}).caveats
    assert "is an exact copy of" in caveat


def test_copies_in_folders(tmp_path):
    for split in ("train", "test"):
        layouts.class_folders(tmp_path / split)
    shutil.copy(tmp_path / "test/naevus/naevus 0.png", tmp_path / "train/carcinoma/new.png")
    with pytest.raises(InputError, match=r"train/carcinoma/new.png, which equals test/naevus/naevus 0.png"):
        load("folder", path=str(tmp_path))
    assert len(load("folder", path=str(tmp_path), copies="drop").dropped) == 1


def test_copies_in_a_plugin(tmp_path):
    with loaded(tmp_path, PLUGIN.replace("SPLIT", "None")):
        assert shared(load("mine"), lambda row: row // 2) == set()
    divided = PLUGIN.replace("SPLIT", "'test' if n > 60 else 'train'")
    with loaded(tmp_path, divided), pytest.raises(InputError, match='`copies: str = "drop"`'):
        load("mine")
    with loaded(tmp_path, divided + '    class Options(Options):\n        copies: str = "drop"\n'):
        assert load("mine").dropped == {"copy of a held-out image": ["60"]}


def test_a_released_split_is_kept_and_marked(tmp_path):
    layouts.waterbirds(tmp_path / "birds")
    own = {"path": str(tmp_path / "birds")}
    before = rows_of(load("waterbirds", **own))
    assert cell(own, "waterbirds").caveats == []
    shutil.copy(tmp_path / "birds/002.Bird/8.jpg", tmp_path / "birds/001.Bird/4.jpg")
    assert cell(own, "waterbirds").caveats == ["1 test image is an exact copy of a validation image"]
    assert rows_of(load("waterbirds", **own)) == before


def test_released_arrays_are_checked_too(tmp_path):
    layouts.lff_arrays(tmp_path / "ColoredMNIST-Skewed0.01-Severity4", 28)
    found = load("colored_mnist_lff", tmp_path, 0.01)
    assert found.caveats == ("20 test images are exact copies of training images",)


@pytest.mark.parametrize("seed", range(10))
def test_halves_are_even_and_share_neither_patient_nor_image(seed):
    random = np.random.RandomState(seed)
    people, pictures = random.randint(80, size=200), np.r_[np.arange(195), random.randint(195, size=5)]
    labels, groups = random.randint(2, size=200), people % 2
    who = Identities(np.arange(200), (people + 1).astype(str), pictures.astype(str))
    first, second = Split(labels, {GROUP: groups}, None, identities=who).halves()
    assert sorted([*first, *second]) == list(range(200))
    assert set(people[first]).isdisjoint(people[second])
    assert set(pictures[first]).isdisjoint(pictures[second])
    cells = 2 * labels + groups
    assert np.bincount(cells[first]) / np.bincount(cells) == pytest.approx([0.5] * 4, abs=0.08)


def test_dfr_tunes_on_whole_patients(tmp_path, monkeypatch):
    """Every patient has two images in one cell, so a half with an odd number has divided one."""
    split = lambda row: "val" if row < 88 else ("train", "test")[row >= 104]  # noqa: E731
    own = entry(tmp_path, person=lambda row: row // 2, site=lambda row: row // 2 % 2, part=split)
    own |= {"name": "csv", "patient": "person", "attribute": "site", "split": "part"}
    sizes, fit = [], dfr._l1_regression
    monkeypatch.setattr(dfr, "_l1_regression", lambda *given: sizes.append(len(given[1])) or fit(*given))
    train = {"model": "mlp", "image_size": 7, "epochs": 1}
    helpers.train(
        tmp_path / "trial", datasets=own, bias_ratios="none", methods={"name": "dfr", "draws": 1}, train=train
    )
    assert sizes[-1] == 4 * 22
    assert [size // 4 % 2 for size in sizes[:-1]] == [0] * 7


def test_keys_follow_the_patients_only_where_validation_is_halved(tmp_path):
    """The split is the user's, so the fingerprint is the same whoever the patients are."""

    def keys(person, **more):
        part = {"part": lambda row: "val" if row < 88 else ("train", "test")[row >= 104]}
        own = entry(tmp_path, person=person, site=lambda row: row // 2 % 2, **part)
        own |= {"name": "csv", "patient": "person", "attribute": "site", "split": "part"}
        methods = ["vanilla", {"name": "dfr", "c": 1}, "dfr"]
        plan = helpers.plan(
            {"datasets": own, "methods": methods, "train": {"image_size": 7} | more}
            | ({"search": {"samples": 1}} if more else {}),
            prepare=True,
        )
        cells = [search.candidates[0] for search in plan.searches] or plan.cells
        return np.array([cell.trials.popitem()[1] for cell in cells])

    def changed(**more):
        return (keys(lambda row: row, **more) != keys(lambda row: row // 2, **more)).tolist()

    assert changed() == [False, False, True]
    assert changed(lr={"choice": [0.1, 0.2]}) == [False, True, True]

"""Own data as people hold it: merged and one-hot labels, joined tables, chosen rows, folders and audits."""

import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from ncray import InputError
from ncray.config.inputs import InputSettings
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.loading.pipeline import load_outside_set
from ncray.training.records import samples_of
from tests.support import helpers, layouts, study
from tests.support.helpers import load


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return layouts.clinic(tmp_path_factory.mktemp("clinic"), count=120)


@pytest.fixture
def table(original):
    return pd.read_csv(original["path"], dtype=str)


@pytest.fixture
def saved(original, tmp_path):
    """Save another table for the same images, and give its entry."""

    def save(frame, name="other.csv", **changes):
        frame.to_csv(tmp_path / name, index=False)
        return (
            original | {"path": str(tmp_path / name), "images": str(Path(original["path"]).parent)} | changes
        )

    return save


def labels_by_id(data):
    pairs = (zip(split.who().ids, split.labels, strict=True) for split in data.splits.values())
    return {name: data.class_names[label] for own in pairs for name, label in own}


def cells(entry):
    return helpers.plan({"datasets": {"name": "csv", **entry}, "methods": "vanilla"}).cells


def one_hot(table):
    return table.drop(columns="dx").join(pd.get_dummies(table["dx"].str.upper(), dtype=float))


def test_labels_merges_classes_and_says_what_it_leaves_out(original, table):
    data = load("csv", **original | {"labels": {"Malignant": ["MEL", "bcc"], "benign": "nv"}})
    wanted = table.set_index("file")["dx"].map({"mel": "malignant", "bcc": "malignant", "nv": "benign"})
    assert (data.class_names, labels_by_id(data)) == (["benign", "malignant"], wanted.dropna().to_dict())
    assert {reason: len(rows) for reason, rows in data.dropped.items()} == {
        "bkl, which `labels` does not list": 24
    }


@pytest.mark.parametrize("options", [{}, {"labels": None}, {"labels": None, "positive": "mel"}])
def test_one_hot_columns_are_the_same_data_as_one_column(original, table, saved, options):
    entry = saved(one_hot(table), label=["NV", "MEL", "BCC", "BKL"]) | options
    found, wanted = load("csv", **entry), load("csv", **original | options)
    assert (found.fingerprint, found.class_names) == (wanted.fingerprint, wanted.class_names)
    assert len(cells(entry)) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"label": ["MEL", "NV"]},
        {"label": ["site", "sex"]},
        {"label": [["MEL"], ["NV"]]},
        {"label": ["MEL", "NV", "BCC", "BKL"], "positive": 1},
    ],
)
def test_any_other_list_of_label_columns_is_still_an_axis(table, saved, options):
    entry = saved(one_hot(table), labels=None) | options
    columns = [each if isinstance(each, str) else each[0] for each in options["label"]]
    assert [cell.identity for cell in cells(entry)] == [
        cells(entry | {"label": each})[0].identity for each in columns
    ]


def test_text_columns_are_an_axis_even_if_one_is_named_like_the_positive_class(table, saved):
    assert (
        len(cells(saved(table.assign(mel=table["dx"]), label=["mel", "dx"], labels=None, positive="mel")))
        == 2
    )


def test_the_plan_says_why_columns_of_marks_are_not_one_hot(table, saved):
    entry = saved(one_hot(table), label=["MEL", "NV", "BCC"], labels=None)
    notes = helpers.plan({"datasets": {"name": "csv", **entry}, "methods": "vanilla"}).notes
    assert "MEL, NV, BCC are not one-hot, as line 10 shows" in str(notes)
    assert len(cells(entry | {"where": {"BKL": 0}})) == 1


def test_join_gives_the_data_of_the_whole_table_under_the_same_key(original, table, saved):
    people = table[["patient", "sex", "age"]].drop_duplicates()[::-1]
    join = {"path": saved(people, "people.csv")["path"], "on": "Patient"}
    entry = saved(table[["file", "dx", "patient"]], join=join, na_values={"age": 999})
    plans = [
        helpers.plan(
            {"datasets": {"name": "csv", **each}, "methods": "vanilla", "train": study.TRAIN}, prepare=True
        )
        for each in (entry, original)
    ]
    assert plans[0].cells[0].trials == plans[1].cells[0].trials

    saved(people[1:], "people.csv")
    data = load("csv", **entry)
    assert "no row for 2 of the 120 rows" in str(data.notes)
    assert len(data.dropped["no sex"]) == 2
    for changed, cause in (
        (pd.concat([people, people[:1].assign(sex="x")]), "is repeated from line 2"),
        (people.assign(patient="x" + people["patient"]), "Do they spell it alike"),
        (people.assign(dx="nv"), "has two columns named dx"),
    ):
        saved(changed, "people.csv")
        with pytest.raises(InputError, match=cause):
            load("csv", **entry)


def test_where_and_its_opposite_divide_the_rows(original, table):
    inside, outside = (
        load("csv", **original, where={"Site": own}) for own in (["BACK", "foot"], {"not": ["back", "foot"]})
    )
    assert set(labels_by_id(outside)) == set(table.query("site == 'face'")["file"])
    assert set(labels_by_id(inside)) == set(table.query("site != 'face'")["file"])
    assert len(cells(original | {"where": {"site": [["back"], ["face"]]}})) == 2


def test_where_says_what_it_does_with_no_value_and_with_codes(original, table, saved):
    assert "keeps 2 rows with no age" in str(load("csv", **original, where={"age": {"not": 20}}).notes)
    assert len(load("csv", **original, where={"age": {"not": None}}).dropped["by `where` on age"]) == 2
    coded = saved(table.assign(code=["1.1", "1.10"] * 60), where={"code": 1.1})
    assert "takes 1.1 in code, and not 1.10" in str(load("csv", **coded).notes)


def test_ids_in_where_are_hidden_and_overrides_replace_whole_values(original):
    sweep = {"datasets": {"name": "csv", **original, "where": {"site": "back"}}, "methods": "vanilla"}
    changes = ("datasets.where={site: {not: foot}}", "datasets.labels={a: mel, b: nv}")
    entry = helpers.resolve(sweep, *changes)[0].identity["dataset"]
    assert (entry["where"], entry["labels"]) == ({"site": {"not": ["foot"]}}, {"a": ["mel"], "b": ["nv"]})
    (cell,) = cells(original | {"patient": None, "where": {"patient": {"not": "Pat-0-001"}}})
    assert cell.identity["dataset"]["where"]["patient"]["not"].startswith("1 id (")


def test_an_outside_set_may_lack_labels_and_patients(table, saved):
    entry = saved(
        table.query("dx != 'bcc'").assign(patient=lambda rows: rows["patient"].where(rows.index > 1))
    )
    data = load_outside_set(
        DATASETS.build({"name": "csv", **entry}, Locations.choose()), None, InputSettings(image_size=8)
    )
    assert "the classes are benign (72), malignant (24)" in data.notes[-1]
    numbers = samples_of(data, entry)["test"].patient_numbers
    assert sorted(set(numbers)) == list(range(47 + 2))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": {"site": {"not": "bak"}}}, "where: unknown site 'bak'. Did you mean back"),
        ({"where": {"sight": "back"}}, "unknown column 'sight'"),
        ({"where": {"age": {"above": 3}}}, "where: should be like"),
        ({"labels": {"a": "mell", "b": "nv"}}, "unknown label 'mell'. Did you mean mel"),
        ({"labels": {"a": "mel", "b": ["nv", "mel"]}}, "mel is in two classes"),
        ({"audit": "race"}, "unknown column 'race'"),
        ({"audit": "Patient"}, "names patients or images"),
        ({"audit": ["sex", "SEX"]}, "empty or repeated"),
        ({"audit": {"column": "age", "cuts": [65, 40]}}, "should rise"),
        ({"audit": {"column": "site", "cuts": 1}}, "which is not a number"),
        ({"attribute": None, "threshold": 3}, "need an `attribute`"),
    ],
)
def test_bad_options_are_refused_with_their_cause(original, options, cause):
    with pytest.raises(InputError, match=cause):
        load("csv", **original | options)


def test_an_audit_drops_no_row_and_changes_neither_data_nor_key(original, table):
    data, plain = load("csv", **original, audit=study.AUDIT), load("csv", **original)
    assert (data.fingerprint, data.dropped) == (plain.fingerprint, {})
    assert [cell.identity for cell in cells(original | {"audit": study.AUDIT})] == [
        cells(original)[0].identity
    ]
    bands = pd.cut(
        table["age"].astype(float), [0, 40, 65, 99], labels=["up to 40", "over 40 to 65", "over 65"]
    )
    wanted = (table["sex"].str.lower() + ", " + bands.astype("string")).fillna("").set_axis(table["file"])
    for name, split in data.splits.items():
        (names, groups), who = data.audited(name)["sex × age"], split.who()
        assert [[*names, ""][group] for group in groups] == wanted[who.ids].tolist()
    assert f"over 65 ({sum(bands == 'over 65')}), and leaves out 2 rows without a value" in str(data.notes)


@pytest.mark.parametrize(
    ("name", "audited", "attribute"),
    [("papila", "sex", "age"), ("ham10000", "sex", "age"), ("chexpert", "race", "sex")],
)
def test_a_medical_datasets_audit_has_the_groups_of_its_attribute(tmp_path, name, audited, attribute):
    getattr(layouts, name)(tmp_path)

    def groups(data, of):
        pairs = ((split.who().ids, *of(data, split)) for split in data.splits.values())
        return {
            each: names[group]
            for ids, names, own in pairs
            for each, group in zip(ids, own, strict=True)
            if group >= 0
        }

    scored = load(name, path=str(tmp_path), attribute=attribute, audit=audited)
    trained = load(name, path=str(tmp_path), attribute=audited)
    found = groups(
        scored, lambda data, split: (data.attributes[audited].group_names, split.attributes[audited])
    )
    assert len(found) > 40
    assert found.items() <= groups(trained, lambda data, split: (data.group_names, split.groups)).items()


def test_without_an_attribute_auroc_is_the_headline_and_methods_that_need_one_are_skipped(original, tmp_path):
    entry = {"name": "csv", **original, "attribute": None, "audit": "sex"}
    sweep = {"datasets": entry, "methods": ["vanilla", "group_dro"], "train": study.TRAIN}
    results = helpers.run_with_tables(sweep, tmp_path)
    assert results.results["status"].tolist() == ["done", "skipped"]
    assert results.results.loc[0, ["test/auroc", "test/auroc_gap/sex"]].notna().all()
    assert results.predictions()["group"].isna().all()
    assert "| AUROC |" in (tmp_path / "report" / "table.md").read_text()


def test_a_folder_for_each_class_is_read_loose_or_from_an_archive(tmp_path):
    entry = layouts.class_folders(tmp_path / "skin")
    layouts.image(tmp_path / "skin" / "overview.png")
    data = load("folder", **entry, positive="Carcinoma")
    assert (data.class_names, data.dropped) == (
        ["naevus", "carcinoma"],
        {"in no class's folder": ["overview.png"]},
    )
    assert all(name.startswith(label) for name, label in labels_by_id(data).items())
    assert [len(split) for split in data.splits.values()] == [28, 4, 8]
    with zipfile.ZipFile(tmp_path / "skin.zip", "w") as archive:
        for path in tmp_path.glob("skin/*/*.png"):
            archive.write(path, path.relative_to(tmp_path))
    assert (
        load("folder", path=str(tmp_path / "skin.zip"), positive="carcinoma").fingerprint == data.fingerprint
    )


def test_folders_of_splits_are_followed_and_a_mixture_is_refused(tmp_path):
    layouts.class_folders(tmp_path / "Training")
    layouts.class_folders(tmp_path / "test", count=3)
    data = load("folder", path=str(tmp_path))
    assert [len(split) for split in data.splits.values()] == [36, 4, 6]
    assert all(name.startswith("test/") for name in data.splits["test"].who().ids)
    shutil.copytree(tmp_path / "test", tmp_path / "masks")
    with pytest.raises(InputError, match="has masks beside Training, test"):
        load("folder", path=str(tmp_path))
    assert load("folder", **layouts.class_folders(tmp_path / "vehicles", ["bus", "train"])).class_names == [
        "bus",
        "train",
    ]


@pytest.mark.parametrize(
    ("tops", "inside", "cause"),
    [
        (["train/train", "test/test"], ["a", "b"], "each hold a, b"),
        (["ISIC_train", "ISIC_test"], ["a", "b"], "each hold a, b"),
        (["a", "b"], ["train", "test"], "each hold test, train"),
        (["MRN1", "MRN2", "MRN3"], ["0", "1"], "each hold 0, 1"),
    ],
)
def test_folders_whose_classes_may_lie_elsewhere_are_refused(tmp_path, tops, inside, cause):
    for top in tops:
        layouts.class_folders(tmp_path / top, inside, count=2)
    with pytest.raises(InputError, match=cause):
        load("folder", path=str(tmp_path))


def test_masks_other_files_and_a_misspelt_class_do_not_pass_in_silence(tmp_path):
    layouts.class_folders(tmp_path / "train")
    for name in ("train/naevus/masks/1.png", "train/naevus/2_mask.png", "train/naevus/3.jfif", "test/4.png"):
        layouts.image(tmp_path / name)
    data = load("folder", path=str(tmp_path))
    assert [len(rows) for rows in data.dropped.values()] == [1, 2]
    assert len(labels_by_id(data)) == 40
    assert "1 file of other kinds: .jfif" in str(data.notes)
    layouts.class_folders(tmp_path / "test", ["naevus", "carcinom"], count=2)
    with pytest.raises(InputError, match="carcinom has no training images"):
        load("folder", path=str(tmp_path))


def test_inspect_writes_each_samples_split_but_never_over_another_file(original, table, tmp_path, command):
    flags = (
        "data",
        "inspect",
        "csv",
        *study.as_flags(original),
        "--set",
        "image_size=7",
        "--sheet",
        tmp_path / "a.png",
    )
    assert [command(*flags, "--splits", tmp_path / "splits.csv")[0] for _ in range(2)] == [0, 0]
    splits = pd.read_csv(tmp_path / "splits.csv")
    assert len(splits.merge(table, left_on=["id", "patient"], right_on=["file", "patient"])) == 120
    assert splits.groupby("patient")["split"].nunique().max() == 1
    assert splits.query("split == 'test'")["id"].tolist() == list(
        load("csv", **original).splits["test"].who().ids
    )
    status, _, error = command(*flags, "--splits", original["path"])
    assert status == 2
    assert "would be overwritten" in error

"""Tables as benchmarks release them: several findings, repeated rows, ranges, and files for each split."""

import json
import random
import shutil
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import yaml

from ncray import InputError
from ncray.config.inputs import InputSettings
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.loading.pipeline import load_outside_set
from ncray.data.tables.brackets import bracket_and_unit
from ncray.data.tables.values import plain
from ncray.store.output_folder import OutputFolder
from tests.support import helpers, layouts, scans
from tests.support.helpers import load
from tests.support.own_tables import COLUMNS, refusal, sizes, warnings

FINDINGS = (["no effusion"], ["Effusion"], ["Edema", "Effusion"], ["Mass"], ["Effusion", "Mass"], ["Edema"])


def spelt(join):
    return ['"{}"'.format(join(each).replace('"', '""')) for each in FINDINGS]


def advised(message, option):
    """The settings of that option which the message suggests."""
    return [yaml.safe_load(own) for own in message.split("`")[1::2] if own.startswith(f"{option}:")]


def key(entry):
    sweep = {"datasets": {"name": "csv", **entry}, "methods": "vanilla", "train": {"image_size": 8}}
    return next(helpers.plan(sweep, prepare=True).trials()).key


def check_findings(entry):
    assert sizes(load("csv", positive="Effusion", **entry), 1) == {"not effusion": 30, "effusion": 30}
    merged = load("csv", labels={"wet": ["edema", "effusion"], "solid": "mass"}, **entry)
    assert (sizes(merged, 1), len(merged.dropped["labels of several classes"])) == (
        {"solid": 10, "wet": 30},
        10,
    )
    for where, count in (("effusion", 30), ({"not": "edema"}, 40)):
        assert sum(sizes(load("csv", positive="mass", where={"label": where}, **entry)).values()) == count


@pytest.mark.parametrize(
    "join",
    [
        "|".join,
        " | ".join,
        str,
        lambda own: str(np.array(own)),
        lambda own: str(tuple(own)),
        lambda own: "{" + ",".join(own) + "}",
        lambda own: str(list(np.array(own))),
        lambda own: f"c({', '.join(map(json.dumps, own))})",
    ],
    ids=["bars", "spaced bars", "Python", "NumPy", "tuple", "database", "NumPy scalars", "R"],
)
def test_a_cell_of_several_values_counts_for_each(table, join):
    check_findings(table(label=spelt(join)))


@pytest.mark.parametrize("separator", [";", ", ", "/", "+", " & ", " AND ", "\n", "_", "\\", ":", "\t"])
def test_another_separator_is_refused_until_it_is_named(table, separator):
    entry = table(label=spelt(separator.join))
    several, one = advised(refusal(entry, positive="effusion"), "separator")
    assert "may be several values" in refusal(entry, where={"label": "mass"})
    check_findings(entry | several)
    assert sizes(load("csv", positive="effusion", **entry | one), 1)["effusion"] == 10


@pytest.mark.parametrize(
    "cells",
    [
        ("16 5", "25 5 7"),
        ('"5,2"', '"1,5"'),
        ("7|8;5", "5|9"),
        ("5;8", "5/9"),
        ('"7, 8, and 5"', '"5, 9"'),
        ('"[2, 5]"', '"[5, 9]"'),
    ],
    ids=str,
)
def test_the_advice_finds_a_value_beside_others_that_never_stand_alone(table, cells):
    entry = table(label=["0", "5", *cells]) | {"positive": 5}
    several, _ = advised(refusal(entry), "separator")
    assert sizes(load("csv", **entry | several), 1) == {"0": 15, "5": 45}
    assert "may be several values" in refusal(entry, separator="#")


def test_a_mapping_in_a_cell_is_no_list(table):
    entry = table(label=["\"{'wet': 0, 'solid': 1}\"", "\"{'wet': 1, 'solid': 0}\""])
    assert "unknown positive 'wet'" in refusal(entry, positive="wet")


@pytest.mark.parametrize(
    "labels",
    [
        ["effusion", "no effusion"],
        ["effusion", "no_effusion", "pleural effusion"],
        ["effusion", '"mass, small"'],
    ],
    ids=str,
)
def test_a_label_that_contains_another_is_its_own(table, labels):
    data = load("csv", positive=labels[0], **table(label=labels))
    assert sizes(data, 1)[labels[0]] == 60 // len(labels)
    assert "cell" not in warnings(data)


def test_listing_every_combination_gives_the_same_data(table):
    entry = table(label=spelt("|".join))
    listed = load("csv", positive=["effusion", "edema|effusion", "effusion|mass"], **entry)
    assert listed.fingerprint == load("csv", positive="effusion", **entry).fingerprint
    assert "each combination is a class" in warnings(load("csv", **entry))


def test_a_value_that_never_stands_alone(table):
    entry = table(label=["a", "a|b", "a|b|c"])
    assert list(sizes(load("csv", positive=["b", "c"], **entry), 1).values()) == [20, 40]


def test_a_folders_name_may_hold_several_values(tmp_path):
    entry = layouts.class_folders(tmp_path, ("a", "a+b", "b")) | {"positive": "a"}
    with pytest.raises(InputError, match="may be several values") as raised:
        load("folder", **entry)
    assert sizes(load("folder", **entry | advised(str(raised.value), "separator")[0]), 1) == {
        "b": 20,
        "a": 40,
    }


def with_rows(entry, *rows):
    with Path(entry["path"]).open("a") as file:
        file.writelines(f"{row}\n" for row in rows)
    return entry


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_agree_are_one_sample_in_any_order(table, seed):
    entry, draw = table(patient_id=range(15), box=[1]) | {"audit": "group"}, random.Random(seed)
    clean, (header, *rows) = key(entry), Path(entry["path"]).read_text().splitlines()
    rows += [f"./{row}0" for row in draw.choices(rows, k=40)]
    Path(entry["path"]).write_text("\n".join([header, *draw.sample(rows, len(rows))]))
    assert key(entry) == clean
    assert "an image counts once" in warnings(load("csv", **entry))


@pytest.mark.parametrize(("rule", "counts"), [("any", [28, 32]), ("majority", [29, 30]), ("drop", [28, 29])])
def test_rows_that_disagree_in_their_class_need_a_rule(table, rule, counts):
    entry = with_rows(table(), "0.png,b,x", "2.png,b,y", "2.png,b,y", "1.png,a,x", "1.png,a,x")
    assert {"repeats": rule} in advised(refusal(entry), "repeats")
    data = load("csv", repeats=rule, positive="b", **entry)
    assert list(sizes(data, 1).values()) == counts
    assert len(data.dropped.get("rows that disagree", ())) == 60 - sum(counts)


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ("y,0,train,s", "group"),
        ("x,1,train,s", "patient_id"),
        ("x,0,test,s", "part"),
        ("x,0,train,t", "site"),
    ],
)
def test_no_rule_settles_another_column_in_use(table, row, column):
    entry = table(patient_id=range(30), part=["train", "train", "test"], site="s")
    entry = with_rows(entry, f"0.png,a,{row}") | {"split": "part", "audit": "site"}
    assert f"0.png is repeated (line 2, line 62), and its rows differ in {column}" in refusal(
        entry, repeats="majority"
    )
    if column == "site":
        assert "An audit needs one value" in refusal(entry, repeats="drop")
    else:
        assert load("csv", repeats="drop", **entry).dropped == {"rows that disagree": ["0.png"]}


def test_a_joined_table_may_have_a_row_for_each_box_or_reader(table, tmp_path):
    entry, path = table(), tmp_path / "readers.csv"
    rows = [[f"{row}.png", "ab"[row % 2], reader] for row in range(60) for reader in range(3)]
    layouts.table(path, [["file", "verdict", "reader"], *rows])
    joined = entry | {"label": "verdict", "join": {"path": str(path), "on": "file"}}
    assert load("csv", **joined).fingerprint == load("csv", **entry).fingerprint
    rows[0][1] = "b"
    layouts.table(path, [["file", "verdict", "reader"], *rows])
    assert "differ in class" in refusal(joined)
    assert load("csv", where={"reader": 1}, **joined).fingerprint == load("csv", **entry).fingerprint
    assert "differ in reader" in refusal(joined, attribute="reader")
    assert load("csv", repeats="majority", **joined).fingerprint == load("csv", **entry).fingerprint


@pytest.mark.parametrize(
    ("groups", "threshold"),
    [
        (["3-9", "30-39", "40-49", "more than 70"], 39),
        (["<18", "18 – 39", "40 to 79", "80+"], 39.5),
        (["under 30", "30-40", "40-50", "50 and over"], 40),
        (['"[0, 20)"', "[20-40)", '"[40, 60)"', '"[60, inf)"'], 39),
        (['"(0, 20]"', '"(20, 40]"', '"(40, 60]"', ">60"], 40),
        (["6-11 months", "1-4 years", "5-9 years", "10+ years"], 4),
        ([25, 60, 61, ">89"], 60),
        (["≤17", "<40", "≥40", "65 or older"], 40),
    ],
    ids=str,
)
def test_a_threshold_between_ranges_divides_them(table, groups, threshold):
    data = load("csv", threshold=threshold, **table(64, group=groups))
    assert data.fingerprint == load("csv", threshold=0, **table(64, group=[0, 0, 1, 1])).fingerprint


@pytest.mark.parametrize(("threshold", "inside"), [(35, "30-39"), (40, "40-49"), (85, "80+"), (5, "<18")])
def test_a_threshold_inside_a_range_is_refused(table, threshold, inside):
    entry = table(group=["<18", "30-39", "40-49", "80+"])
    assert f"the range {inside}, and {threshold} lies inside it" in refusal(entry, threshold=threshold)
    assert "lies inside it" in refusal(entry, audit=[{"column": "group", "cuts": [threshold]}])


def test_ranges_in_an_audit_and_beside_a_code(table):
    entry = table(age=["10-19", "20-39", "40-59", "60+", -1]) | {
        "audit": [{"column": "age", "cuts": [19, 59]}]
    }
    assert "age has -1" in refusal(entry)
    assert "up to 19 (12), over 19 to 59 (24), over 59 (12)" in warnings(load("csv", na_values=-1, **entry))


@pytest.mark.parametrize("seed", range(20))
def test_a_range_is_on_the_side_of_all_its_numbers(seed):
    draw = random.Random(seed)
    low, high = sorted(draw.sample(range(100), 2))
    bracket, _ = bracket_and_unit(
        plain(draw.choice(["{}-{}", "{} to {} Years", "[{}, {}]"]).format(low, high))
    )
    assert (bracket.low, bracket.high) == (Decimal(low), Decimal(high))
    for cut in range(100):
        sides = {number > cut for number in range(low, high + 1)}
        assert bracket.is_above(cut, [high]) == (sides.pop() if len(sides) == 1 else None)


def test_grades_are_merged_by_name(table):
    entry = table(group=["I", "II", "III", "V", "VI"])
    assert "use `groups`" in refusal(entry, threshold=2)
    data = load("csv", groups={"light": ["I", "II"], "dark": ["V", "VI"]}, **entry)
    assert (sizes(data), len(data.dropped["no group that `groups` lists"])) == ({"dark": 24, "light": 24}, 12)
    assert "unknown group 'iv'" in refusal(entry, groups={"light": "I", "dark": "IV"})
    assert "is in two groups" in refusal(entry, groups={"light": "I", "dark": ["I", "V"]})


@pytest.fixture
def parts(table, tmp_path):
    """The entry of a table with a split column, and each split's rows."""
    entry = table(part=["train", "train", "val", "test", "train"]) | {"split": "part"}
    rows = [line.split(",") for line in Path(entry["path"]).read_text().splitlines()[1:]]
    return entry, {split: [row[:3] for row in rows if row[3] == split] for split in ("train", "val", "test")}


def test_a_table_for_each_split_gives_the_data_of_a_split_column(parts, tmp_path):
    entry, rows = parts
    paths = {"training": tmp_path / "a.csv", "valid": tmp_path / "b.xlsx", "test": tmp_path / "c.csv"}
    layouts.table(paths["training"], [["file", "label", "group"], *rows["train"]])
    layouts.table(paths["valid"], [["File", "Label", "Group"], *rows["val"]])
    layouts.table(
        paths["test"], [["seen", "group", "label", "file"], *([1, *row[::-1]] for row in rows["test"])]
    )
    tables = entry | {"split": None, "path": {split: str(path) for split, path in paths.items()}}
    assert load("csv", **tables).fingerprint == load("csv", **entry).fingerprint
    del tables["path"]["valid"]
    assert [len(own) for own in load("csv", **tables).splits.values()] == [32, 4, 12]
    with_rows({"path": paths["test"]}, "1,x,a,0.png")
    assert "(line 2 of a.csv, line 14), and its rows differ in split" in refusal(tables)
    assert "leave out `split`" in refusal(tables, split="part")
    assert "some of train, val and test" in refusal(tables, path={"holdout": "a.csv"})


@pytest.mark.parametrize("beside", [True, False])
def test_each_splits_images_may_have_the_same_names(tmp_path, beside):
    paths = {}
    for number, split in enumerate(("train", "test")):
        paths[split] = tmp_path / (f"{split}/labels.csv" if beside else f"{split}.csv")
        layouts.table(paths[split], [["file", "label"], *([row, row % 2] for row in range(20))])
        for row in range(20):
            layouts.image(tmp_path / split / f"{row}.png", colour=(row, number, 0))
    entry = {"path": {split: str(path) for split, path in paths.items()}, "image": "file", "label": "label"}
    if not beside:
        assert "`images: {train" in refusal(entry)
        shutil.rmtree(shutil.make_archive(tmp_path / "test", "zip", tmp_path, "test").removesuffix(".zip"))
        entry["images"] = {"train": str(tmp_path / "train"), "test": str(tmp_path / "test.zip")}
    greens = [set(helpers.pixels(own)[:, 0, 0, 1].tolist()) for own in load("csv", **entry).splits.values()]
    assert greens == [{0}, {0}, {1}]


@pytest.mark.parametrize("form", ["{}.png", "{}", "images\\{}.PNG", "{}.png 1", '"{}.png",a'])
def test_a_list_of_names_for_each_split(parts, tmp_path, form):
    entry, rows = parts
    lists = {split: str(tmp_path / f"{split}.txt") for split in rows}
    for split, path in lists.items():
        Path(path).write_text("".join(form.format(row[0][:-4]) + "\r\n" for row in rows[split]) + "\n")
    for given in (lists, {split: lists[split] for split in ("val", "test")}):
        data = load("csv", **entry | {"split": given})
        assert (data.fingerprint, warnings(data)) == (load("csv", **entry).fingerprint, "")


def test_a_list_with_row_numbers_is_read_by_its_heading(table, tmp_path):
    entry, path = table() | {"split": {"test": str(tmp_path / "test.csv")}}, tmp_path / "test.csv"
    lines = "".join(f"{row},{row + 40}\n" for row in range(20))
    path.write_text(f",file\n{lines}")
    assert set(load("csv", **entry).splits["test"].who().ids) == {f"{row}.png" for row in range(40, 60)}
    path.write_text(lines)
    assert "two columns" in refusal(entry)


def test_tables_that_spell_a_label_or_the_groups_differently(parts, tmp_path):
    entry, rows = parts
    entry |= {"split": None, "path": {split: str(tmp_path / f"{split}.csv") for split in ("train", "test")}}
    layouts.table(tmp_path / "train.csv", [["file", "label", "group"], *rows["train"]])
    respelt = [[file, label.replace("b", "bee"), group * 2] for file, label, group in rows["test"]]
    layouts.table(tmp_path / "test.csv", [["file", "label", "group"], *respelt])
    assert "has a, bee. Pair them" in refusal(entry, positive="b")
    assert "has xx, yy. Say which groups" in refusal(entry, positive=["b", "bee"])
    data = load("csv", positive=["b", "bee"], groups={"x": ["x", "xx"], "y": ["y", "yy"]}, **entry)
    assert data.cell_sizes("test").tolist() == [[3, 3], [3, 3]]


def test_lists_that_do_not_fit_the_table(parts, tmp_path):
    entry, rows = parts

    def listed(**names):
        for split, own in names.items():
            (tmp_path / f"{split}.txt").write_text("\n".join(own))
        return entry | {"split": {split: str(tmp_path / f"{split}.txt") for split in names}}

    train, test = ([row[0] for row in rows[split]] for split in ("train", "test"))
    data = load("csv", **listed(train=train, test=["file", *test, "other.png"]))
    assert len(data.dropped["in no split's list"]) == 12
    assert "lacks 1 name of the 13" in warnings(data)
    assert "is in both" in refusal(listed(train=train, test=[*test, train[0]]))
    assert "is a value of file" in refusal(listed(test=["other.png"]))
    here = key(listed(test=test))
    assert key(entry | {"split": {"test": str((tmp_path / "test.txt").rename(tmp_path / "moved"))}}) == here


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: text.replace(".png", ""),
        lambda text: "Labels\n\n" + text.replace(",", ";"),
        lambda text: text.replace(",", " "),
    ],
    ids=["plain", "no suffixes", "a title", "spaces"],
)
def test_a_table_without_a_header(table, change):
    entry = table()
    clean, path = key(entry), Path(entry["path"])
    assert key(entry | {"columns": ["file", "label", "group"]}) == clean
    path.write_text(text := change(path.read_text().partition("\n")[2]))
    if " " not in text:
        assert "seems to have no header" in refusal(entry)
        first = "0.png" if ".png" in text else "0"
        assert "`columns: [" in refusal(entry, image=first, label="a", attribute="x")
    assert key(entry | {"columns": ["file", "label", "group"]}) == clean
    assert "`columns` has 4 names" in refusal(entry, columns=["file", "label", "group", "site"])


@pytest.mark.parametrize("image", ["0", "Image.png"])
def test_headings_that_look_like_a_row_are_a_header(table, image):
    entry = table()
    (path := Path(entry["path"])).write_text(path.read_text().replace("file,label,group", f"{image},1,2"))
    assert sizes(load("csv", **entry | {"image": image, "label": 1, "attribute": 2})) == {"x": 30, "y": 30}


def test_a_joined_table_without_a_header(table, tmp_path):
    layouts.table(tmp_path / "sites.csv", [[f"{row}.png", "st"[row % 2]] for row in range(60)])
    entry, join = table() | {"attribute": "site"}, {"path": str(tmp_path / "sites.csv"), "on": "file"}
    assert "`join: {columns: [" in refusal(entry, join=join)
    assert sizes(load("csv", join=join | {"columns": ["file", "site"]}, **entry)) == {"s": 30, "t": 30}


def test_a_zip_that_is_no_workbook_is_called_what_it_is(tmp_path):
    np.savez_compressed(tmp_path / "set.npz", train_images=np.zeros((2, 4, 4)))
    assert "holds NumPy arrays, and is no table" in refusal(COLUMNS, path=str(tmp_path / "set.npz"))
    with zipfile.ZipFile(tmp_path / "table.ods", "w") as archive:
        archive.writestr("content.xml", "")
    assert "is a zip of content.xml, and no table" in refusal(COLUMNS, path=str(tmp_path / "table.ods"))


def chest_xray14(root):
    header = (
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
        "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],"
    )
    findings = ("No Finding", "Effusion", "Cardiomegaly|Effusion", "Mass|Nodule", "Hernia")
    names = [f"{row // 2 + 1:08}_{row % 2:03}.png" for row in range(60)]
    rows = [
        [
            name,
            findings[row % 5],
            row % 2,
            row // 2 + 1,
            20 + row // 2,
            "MF"[row // 2 % 2],
            "PA",
            2682,
            2749,
            0.143,
            0.143,
            "",
        ]
        for row, name in enumerate(names)
    ]
    layouts.table(root / "Data_Entry_2017.csv", [[header], *rows])
    (root / "train_val_list.txt").write_text("\n".join(names[:40]))
    (root / "test_list.txt").write_text("\n".join(names[40:]))
    for row, name in enumerate(names):
        layouts.image(root / f"images_{row // 30 + 1:03}" / "images" / name)
    return 20, 24


def rsna(root):
    rows = []
    (root / "stage_2_train_images").mkdir(parents=True)
    for row in range(60):
        name = f"{row:08x}-14fd-4e49-80ba-63a80b6bddd6"
        rows += [[name, 9.0 * box, 152.0, 213.0, 379.0, 1] for box in range(row % 3)] or [
            [name, "", "", "", "", 0]
        ]
        content = scans.dicom(scans.levels(8) ^ row, BitsStored=8, Modality="CR", PatientID=name)
        (root / "stage_2_train_images" / f"{name}.dcm").write_bytes(content)
    layouts.table(
        root / "stage_2_train_labels.csv", [["patientId", "x", "y", "width", "height", "Target"], *rows]
    )
    return 12, 40


def fairface(root):
    ages = ("0-2", "3-9", "10-19", "30-39", "40-49", "60-69", "more than 70")
    for split, count in (("train", 42), ("val", 14)):
        rows = [
            [
                f"{split}/{row + 1}.jpg",
                ages[row % 7],
                ("Male", "Female")[row % 2],
                ("East Asian", "Latino_Hispanic", "White")[row % 3],
                True,
            ]
            for row in range(count)
        ]
        layouts.table(
            root / f"fairface_label_{split}.csv", [["file", "age", "gender", "race", "service_test"], *rows]
        )
        for row, (name, *_) in enumerate(rows):
            layouts.image(root / name, colour=(row, count, 200))
    return 14, 28


def isic_2016(root):
    for part, first, count, labels in (
        ("Training", 0, 40, ("benign", "malignant")),
        ("Test", 40, 20, ("0.0", "1.0")),
    ):
        rows = [[f"ISIC_{row:07}", labels[row % 4 == 0]] for row in range(first, first + count)]
        layouts.table(root / f"ISBI2016_ISIC_Part3_{part}_GroundTruth.csv", rows)
        for name, _ in rows:
            layouts.image(root / f"ISBI2016_ISIC_Part3_{part}_Data" / f"{name}.jpg")
    return 20, 15


RELEASES = {"chestxray14": chest_xray14, "rsna": rsna, "fairface": fairface, "isic2016": isic_2016}


def entry_in_the_manual(folder):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "released-tables.md").read_text()
    blocks = (yaml.safe_load(block.partition("```")[0]) for block in page.split("```yaml")[1:])
    return next(
        entry for block in blocks for entry in block["datasets"] if f"{folder}/" in str(entry["path"])
    )


@pytest.mark.parametrize("folder", RELEASES)
def test_the_manuals_entry_trains_on_the_released_layout(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    tested, positives = RELEASES[folder](tmp_path / folder)
    entry = entry_in_the_manual(folder)
    train = {"model": "mlp", "image_size": 8, "epochs": 1}
    helpers.run_bare({"datasets": entry, "methods": "vanilla", "train": train}, tmp_path / "out")
    out = OutputFolder(tmp_path / "out")
    (trial,) = out.plan().trials()
    assert out.trial(trial.key).is_done()
    data = load(**trial.cell.settings["dataset"])
    assert (len(data.splits["test"]), list(sizes(data, 1).values())[1], data.dropped) == (
        tested,
        positives,
        {},
    )


@pytest.mark.parametrize("positive", [None, "malignant"])
def test_tables_that_spell_their_labels_differently_are_refused(tmp_path, monkeypatch, positive):
    monkeypatch.chdir(tmp_path)
    isic_2016(tmp_path / "isic2016")
    entry = entry_in_the_manual("isic2016") | {"labels": None, "positive": positive}
    del entry["name"]
    assert "has the labels benign, malignant, and" in refusal(entry)


def test_an_outside_set_may_lack_a_one_hot_column_that_labels_names(table):
    entry = table(mel=[1, 0], nv=[0, 1]) | {"label": ["mel", "nv"]}
    entry |= {"name": "csv", "labels": {"malignant": ["mel", "bcc"], "benign": "nv"}}
    data = load_outside_set(DATASETS.build(entry, Locations.choose(None)), None, InputSettings(image_size=8))
    assert sizes(data, 1) == {"benign": 30, "malignant": 30}

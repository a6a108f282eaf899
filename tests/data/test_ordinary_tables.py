"""Tables as this field writes them: codes for no value, units, encodings, split names and foreign paths."""

import bz2
import gzip
import lzma
import random
import shutil
from decimal import Decimal

import numpy as np
import openpyxl
import pytest

from ncray import InputError
from ncray.core.files import as_text
from ncray.data.tables.values import meaning, number_and_unit, plain
from tests.support import helpers, layouts
from tests.support.helpers import load
from tests.support.own_tables import COLUMNS, refusal, sizes, warnings


@pytest.mark.parametrize(
    "groups",
    [
        [-1, 1],
        [0, 1],
        [1, 2, 3, 4, 5, 6],
        [-2, -1, 0, 1, 2],
        range(1, 16),
        [3, 17, 40],
        ["01", "02"],
        [0, 255],
        [6, 7, 9],
        range(101, 113),
        [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12],
        [40, 100, 200, 400, 1000],
    ],
    ids=str,
)
def test_clean_groups_get_no_warning(table, groups):
    data = load("csv", **table(group=groups))
    assert (warnings(data), data.groups) == ("", len(groups))


@pytest.mark.parametrize("code", ["-1", "-1.0", "-9", "-999", "9", "99", "888", "9999"])
@pytest.mark.parametrize("threshold", [None, 2])
def test_a_code_for_no_value_is_refused_until_it_is_declared(table, code, threshold):
    entry = table(group=[1, 2, 3, 4, code]) | {"threshold": threshold}
    assert f"group has {plain(code)} in 12 rows" in refusal(entry)
    for declared in ([float(code)], code, {"Group": [code]}):
        data = load("csv", na_values=declared, **entry)
        assert (len(data.dropped["no group"]), warnings(data)) == (12, "")
        assert sizes(data) == ({"low": 24, "high": 24} if threshold else dict.fromkeys("1234", 12))
    for real in ({"na_values": []}, {"real_values": {"group": code}}):
        data = load("csv", **entry | real)
        assert (warnings(data), sum(sizes(data).values())) == ("", 60)


def test_a_code_beside_a_real_value_that_looks_like_one(table):
    entry = table(group=[1, 2, 3, 9, -1, "NA"])
    message = refusal(entry)
    assert "`na_values: {'group': ['-1', '9', 'na']}`" in message
    assert "group has 9 in" in refusal(entry, na_values={"group": [-1, "NA"]})
    assert list(sizes(load("csv", na_values=[-1, "NA"], real_values=9, **entry))) == ["1", "2", "3", "9"]
    assert "real_values: unknown column" in refusal(entry, real_values={"grope": 9})


@pytest.mark.parametrize("audit", ["age", {"column": "age", "cuts": [40]}], ids=["groups", "bands"])
def test_a_code_in_an_audit_is_refused(table, audit):
    entry = table(age=[20, 30, 45, 50, 999]) | {"audit": [audit]}
    assert "age has 999 in 12 rows" in refusal(entry)
    assert "leaves out 12 rows" in warnings(load("csv", na_values={"age": 999}, **entry))


def test_a_code_among_measurements_must_lie_far_from_them(table):
    by_age = {"threshold": 50}
    assert warnings(load("csv", **table(group=[20, 45, 77, 88, 99]) | by_age)) == ""
    assert "999 in 12 rows" in refusal(table(group=[20, 45, 77, 88, 999]) | by_age)
    assert "-99 in 12" in refusal(table(group=[-1.5, -0.2, 0.4, 2.1, -99]), threshold=0)


@pytest.mark.parametrize("code", ["-99.9", "996", "32767", "411", "1e20"])
def test_any_far_number_that_repeats_is_refused(table, code):
    entry = table(group=[f"{age}Y" for age in (*range(20, 80, 5), code)]) | {"threshold": 50}
    assert "may stand for no value" in refusal(entry)
    assert len(load("csv", na_values=[code], **entry).dropped["no group"]) == 4


@pytest.mark.parametrize(
    "groups", [["M", "F", -1], ["white", "black", "asian", 999], ["TRUE", "FALSE", -1]], ids=str
)
def test_a_code_among_words_is_refused(table, groups):
    assert f"group has {groups[-1]} in" in refusal(table(group=groups))


def test_na_values_may_name_any_column_of_the_table(table):
    entry = table(site=[1, 2, -1])
    assert load("csv", na_values={"site": [-1]}, **entry).dropped == {}
    assert "Did you mean site?" in refusal(entry, na_values={"sight": [-1]})


def test_an_uncertain_label_can_be_dropped_or_counted_with_either_class(table):
    entry = table(label=["0.0", "1.0", "-1.0"])
    assert "label has -1 in 20 rows" in refusal(entry)
    assert "label has -1 in 20 rows" in refusal(entry, positive=1)
    assert sizes(load("csv", na_values=[-1], **entry), 1) == {"0": 20, "1": 20}
    assert sizes(load("csv", positive=1, real_values=-1, **entry), 1) == {"not 1": 40, "1": 20}
    assert sizes(load("csv", positive=[1, -1], **entry), 1) == {"0": 20, "-1 or 1": 40}


@pytest.mark.parametrize("labels", [[0, 1, -9], [1, 2, 99], ["benign", "malignant", -1]], ids=str)
def test_other_codes_among_labels(table, labels):
    entry = table(label=labels)
    assert f"label has {labels[-1]} in 20 rows" in refusal(entry)
    assert sizes(load("csv", na_values=labels[-1:], **entry), 1) == dict.fromkeys(map(str, labels[:2]), 20)


def test_a_code_for_an_unknown_patient_is_pointed_out(table):
    entry = table(patient=[*range(1, 21), *[-1] * 10]) | {"patient": "patient"}
    assert "patient has -1 in 20 rows" in warnings(load("csv", **entry))


@pytest.mark.parametrize("word", ["#VALUE!", "#DIV/0!", "#NAME?", "#WERT!", "None", "<NA>", "NA", "-"])
def test_a_word_for_no_value_drops_its_rows_and_is_quoted(table, word):
    data = load("csv", **table(group=["x", "y", word]))
    assert sizes(data) == {"x": 20, "y": 20}
    assert f"{word!r} in group (20 rows)" in warnings(data)


@pytest.mark.parametrize("word", ["NA", "null", "?", "Unknown", "None"])
def test_a_word_for_no_value_can_be_a_real_group(table, word):
    entry = table(group=["EU", "AS", word])
    assert sizes(load("csv", na_values=[], **entry)) == {"as": 20, "eu": 20, word.lower(): 20}
    assert sizes(load("csv", real_values=word, **entry)) == {"as": 20, "eu": 20, word.lower(): 20}
    if word != "None":
        assert "may stand for no value" in refusal(entry, na_values=[-1])


def test_none_stays_a_class_and_one_of_two_groups(table):
    data = load("csv", **table(label=["None", "mild", "severe"], group=["None", "tube"]))
    assert data.classes == 3
    assert data.groups == 2
    assert "label has none in 20 rows" in warnings(data)


def test_minus_and_plus_as_labels(table):
    entry = table(label="-+")
    assert "'-' in label (30 rows)" in refusal(entry)
    assert load("csv", na_values={"label": []}, **entry).class_names == ["-", "+"]


@pytest.mark.parametrize("one", ["01", "TRUE", "+1", "1.000", "yes"])
def test_spellings_of_one_value_are_one_group(table, one):
    clean = load("csv", **table(group=[0, 1, 0, 1]))
    mixed = load("csv", **table(group=[0, 1, 0, one]))
    assert (mixed.fingerprint, mixed.group_names) == (clean.fingerprint, ["0", "1"])
    assert f"1 and {one.lower()}" in warnings(mixed)


def test_merging_keeps_true_positive_and_codes_apart(table):
    data = load("csv", **table(label=["TRUE", "FALSE", 1], group=["250.1", "250.10"]))
    assert sizes(data, 1) == {"0": 20, "1": 40}
    assert data.groups == 2
    assert "stay apart" in warnings(data)


def test_an_option_finds_a_value_with_leading_zeros(table):
    entry = table(label=["01", "02"], group=["07", "08"])
    data = load("csv", ratio=1, bias="label", positive=1, group=7, patient="none", **entry)
    assert (data.class_names, data.cell_sizes("train")[1, 0]) == (["02", "01"], 0)


@pytest.mark.parametrize(
    "ages",
    [range(20, 38), range(0, 90, 5), [f"{n:03}Y" for n in range(30, 60)], [1.5, 2.25, 3.1, 4, 5.5, 6.2, "x"]],
    ids=["few", "in fives", "with a unit", "decimals and a word"],
)
def test_a_measurement_asks_for_a_threshold(table, ages):
    assert "Set `threshold`" in warnings(load("csv", **table(120, group=ages)))


@pytest.mark.parametrize("form", ["{:03}Y", "{} years", "{}yo", "{}.0 kg", "{}%"])
def test_numbers_with_a_unit(table, form):
    entry = table(group=[form.format(age) for age in range(31, 61)])
    assert sizes(load("csv", threshold=40, **entry)) == {"low": 20, "high": 40}


def test_months_among_years_are_converted_and_other_mixtures_refused(table):
    assert sizes(load("csv", threshold=10, **table(group=["058Y", "018M", "30"]))) == {"low": 20, "high": 40}
    for mixed in (["70 kg", "150 lb"], ["18 months", "30"]):
        assert "mixes units" in refusal(table(group=mixed), threshold=20)


@pytest.mark.parametrize("threshold", [60, 61, 19])
def test_a_threshold_that_leaves_one_group_is_refused(table, threshold):
    assert "group runs from 20 to 60" in refusal(table(group=[20, 60]), threshold=threshold)


def test_many_groups_get_few_notes_and_too_many_a_quick_refusal(table):
    entry = table(120, group=[f"ward {chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(30)])
    notes = helpers.plan({"datasets": {"name": "csv", **entry}, "methods": "vanilla"}).notes
    assert len(notes) < 6
    assert sum("groups have no positives" in note for note in notes) == 1
    names = [f"name {n} x" for n in range(10_001)]
    assert "the limit is 5,000 groups" in refusal(table(10_002, group=names))
    assert "the limit is 10,000 classes" in refusal(table(10_002, label=names))
    assert "the limit is 1,000,000" in refusal(table(4000, label=names[:1001], group=names[:1000]))


@pytest.mark.parametrize(
    ("encoding", "groups"),
    [
        ("cp1251", ["север", "юг"]),
        ("Shift-JIS", ["上", "舌", "頬"]),
        ("gbk", ["北", "南"]),
        ("cp1250", ["łódź", "čad"]),
    ],
)
def test_another_encoding_is_pointed_out_and_can_be_named(table, encoding, groups):
    entry = table(group=groups, encoding=encoding)
    guessed, named = load("csv", **entry), load("csv", encoding=encoding, **entry)
    assert guessed.groups == len(groups)
    assert "is not UTF-8" in warnings(guessed)
    assert (named.group_names, warnings(named)) == (sorted(groups), "")
    assert "is not in the encoding utf_8" in refusal(entry, encoding="UTF-8-sig")


@pytest.mark.parametrize("seed", range(20))
def test_any_unicode_text_is_read_back(seed):
    draw = random.Random(seed)
    text = "".join(
        chr(draw.choice([44, 10, 252, draw.randrange(32, 0xD000)])) for _ in range(draw.randrange(999))
    )
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert as_text(text.encode(encoding), ["utf_8", "utf_16", "cp1252", "latin_1"])[0] == text


@pytest.mark.parametrize("seed", range(20))
def test_any_spelling_of_a_number_is_that_number(seed):
    draw = random.Random(seed)
    number, unit = Decimal(draw.randrange(-9999, 9999)) / 100, draw.choice(["", "y", "kg/m2", "%"])
    for written in (f"{number:+08}", f"{number:e}", str(number).replace(".", ","), f"{number:.4f}"):
        assert number_and_unit(plain(f"{written} {unit}")) == (number, unit)
        assert meaning(plain(written)) == number


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".tar.gz"])
def test_compressed_tables(table, tmp_path, suffix):
    entry, packers = table(), {".gz": gzip, ".bz2": bz2, ".xz": lzma}
    path = tmp_path / f"table.csv{suffix}"
    if suffix in packers:
        path.write_bytes(packers[suffix].compress((tmp_path / "table.csv").read_bytes()))
    else:
        shutil.make_archive(entry["path"], "zip" if suffix == ".zip" else "gztar", tmp_path, "table.csv")
    assert load("csv", **entry | {"path": str(path)}).fingerprint == load("csv", **entry).fingerprint
    path.write_bytes(path.read_bytes()[:100])
    assert "it is cut short" in refusal(entry, path=str(path))


def test_a_binary_file_is_named_and_never_printed(table, tmp_path):
    (tmp_path / "table.parquet").write_bytes(b"PAR1" + random.Random(0).randbytes(999))
    message = refusal(table(), path=str(tmp_path / "table.parquet"))
    assert "is a binary .parquet file" in message
    assert message.isascii()


def test_merged_cells_hold_their_value_in_every_row(table):
    entry = table(name="table.xlsx", group=["x"] * 5 + ["y"] * 5)
    clean, book = load("csv", **entry), openpyxl.load_workbook(entry["path"])
    book.active.insert_rows(2)
    for cells in ("A1:A2", "B1:B2", "C1:C2", *(f"C{top}:C{top + 9}" for top in range(3, 63, 10))):
        book.active.merge_cells(cells)
    book.save(entry["path"])
    assert (load("csv", **entry).fingerprint, load("csv", **entry).dropped) == (clean.fingerprint, {})


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["train", "validate", "test"], None),
        (["TR", "VA", "TE"], None),
        (["Training set", "tuning_set", "test data"], None),
        ([0, 1, 2], None),
        (["A", "B", "holdout"], {"train": "a", "validation": ["B"], "test": "holdout"}),
    ],
    ids=str,
)
def test_names_of_splits(table, names, splits):
    entry = table(part=[names[0]] * 3 + names[1:]) | {"split": "part", "splits": splits}
    assert [len(split) for split in load("csv", **entry).splits.values()] == [36, 12, 12]


@pytest.mark.parametrize("folds", [[0, 1, 2], [0, 0, 0, 1], [0, 1, 2, 3, 4], [1, 1, 1, 2, 3]], ids=str)
def test_fold_numbers_need_a_mapping(table, folds):
    entry = table(part=folds) | {"split": "part"}
    assert "`splits: {" in refusal(entry)
    data = load("csv", splits={"train": sorted(set(folds))[:-1], "test": max(folds)}, **entry)
    assert len(data.splits["test"]) == 2 * (folds * 30)[:30].count(max(folds))


@pytest.mark.parametrize("parts", [[0, 1, 2, 2, 2, 2], [0, 1, 1, 1, 2], [0, 0, 1, 2, 2]], ids=str)
def test_zero_is_taken_for_training_only_if_it_is_the_largest(table, parts):
    entry = table(part=parts) | {"split": "part"}
    assert "so 0 may not be training" in refusal(entry)
    data = load("csv", splits={"train": 2, "val": 1, "test": 0}, **entry)
    assert len(data.splits["train"]) == 60 * parts.count(2) // len(parts)


def test_several_positives_make_one_class(table, command, tmp_path):
    entry = table(label=["nv", "mel", "bkl", "bcc"])
    assert sizes(load("csv", positive=["mel", "BCC"], **entry), 1) == {
        "neither bcc nor mel": 30,
        "bcc or mel": 30,
    }
    assert "no negative class" in refusal(entry, positive=["nv", "mel", "bkl", "bcc"])
    options = entry | {"positive": "[mel, bcc]", "na_values": "{group: [x]}", "image_size": 8}
    flags = [word for pair in options.items() for word in ("--set", "{}={}".format(*pair))]
    status, _, error = command("data", "inspect", "csv", "--json", "--sheet", tmp_path / "sheet.png", *flags)
    assert status == 0
    assert "the groups y (30)" in error


def test_a_list_of_both_classes_is_still_an_axis(table):
    def keys(positive):
        entry = {"name": "csv", **table(), "positive": positive}
        sweep = {"datasets": entry, "methods": "vanilla", "train": {"image_size": 8}}
        return [trial.key for trial in helpers.plan(sweep, prepare=True).trials()]

    assert keys(["b", "a"]) == keys([["b"], ["a"]]) == keys("b") + keys(["a"])


def test_reading_options_that_change_nothing_keep_the_key(table):
    def key(**options):
        sweep = {"datasets": {"name": "csv", **table(), **options}, "methods": "vanilla"}
        return next(helpers.plan(sweep | {"train": {"image_size": 8}}, prepare=True).trials()).key

    assert key(encoding="cp1252", na_values=[-1], bits=12) == key() != key(na_values=["x"])


def foreign(root, listed, stored):
    """Twenty patients with two images each. An image's red is its row."""
    rows = [[listed(row), "ab"[row % 2], "xy"[row // 2 % 2]] for row in range(40)]
    layouts.table(root / "table.csv", [["file", "label", "group"], *rows])
    for row in range(40):
        layouts.image(root / stored(row), colour=(row, 0, 0))
    return COLUMNS | {"path": str(root / "table.csv"), "skip_missing": True}


def found_rows(entry):
    splits = load("csv", **entry).splits.values()
    reds = np.concatenate([helpers.pixels(split)[:, 0, 0, 0] for split in splits])
    assert np.array_equal(reds % 2, np.concatenate([split.labels for split in splits]))
    return sorted(reds.tolist())


@pytest.mark.parametrize(
    ("listed", "stored"),
    [
        ("/mnt/lab/export/p{p}/{row}.png", "scans/p{p}/{row}.png"),
        ("D:\\Study\\p{p}\\{eye}.png", "copy/of/it/p{p}/{eye}.png"),
        ("/home/{eye}/export/{row}.png", "scans/{row}.png"),
        ("../input/data/p{p}/{eye}.png", "scans/p{p}/{eye}.png"),
    ],
)
def test_paths_from_another_machine(tmp_path, listed, stored):
    def spelt(form):
        return lambda row: form.format(row=row, p=row // 2, eye="lr"[row % 2])

    assert found_rows(foreign(tmp_path, spelt(listed), spelt(stored))) == list(range(40))


@pytest.mark.parametrize("name", [lambda row: "lr"[row % 2], str], ids=["shared names", "own names"])
def test_another_patients_image_is_never_taken(tmp_path, name):
    entry = foreign(
        tmp_path,
        lambda row: f"/mnt/export/p{row // 2}/{name(row)}.png",
        lambda row: f"scans/p{row // 2 or 99}/{name(row)}.png",
    )
    assert found_rows(entry) == list(range(2, 40))


def test_no_other_set_of_pictures_is_taken(tmp_path):
    others = foreign(tmp_path / "a", lambda row: f"/lab/p{row}/{row}.png", lambda row: f"q{row}/{row}.png")
    assert "is missing" in refusal(others)
    entry = foreign(tmp_path / "b", *[lambda row: f"images/{row}.png"] * 2)
    shutil.make_archive(tmp_path / "b" / "images", "zip", tmp_path / "b", "images")
    masks = (tmp_path / "b" / "images").rename(tmp_path / "b" / "masks")
    layouts.image(masks / "0.png", colour=(100, 0, 0))
    assert found_rows(entry) == list(range(40))
    (tmp_path / "b" / "images.zip").unlink()
    assert "40 images had to be found by the ending" in warnings(load("csv", **entry))


def lines_of(path):
    return path.read_text().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("name", "write", "files", "note"),
    [
        ("celeba", layouts.celeba, "list_attr*", "has 20 rows, but its first line says 24"),
        ("celeba", lambda root: layouts.celeba(root, True), "list_attr*", "20 of the 24 rows of list_eval"),
        ("celeba", lambda root: layouts.celeba(root, True), "list_*", "lists 20 of the 24 images"),
        ("waterbirds", layouts.waterbirds, "*.csv", "metadata.csv lists 20 of the 24 images"),
        ("ham10000", layouts.ham10000, "*.csv", "lists 76 of the 80 images"),
        ("chexpert", layouts.chexpert, "*/train.csv", "train.csv lists 116 of the 120 images"),
    ],
)
def test_a_released_table_may_be_compressed_but_not_cut(tmp_path, name, write, files, note):
    write(tmp_path)
    whole, paths = load(name, path=str(tmp_path)), list(tmp_path.glob(files))
    assert "cut short" not in warnings(whole)
    for path in paths:
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.write_text("".join(lines_of(path)[:-4]))
    assert note in warnings(load(name, path=str(tmp_path)))
    for path in paths:
        path.unlink()
    assert load(name, path=str(tmp_path)).fingerprint == whole.fingerprint


def test_ham10000_takes_other_positives_and_codes_for_no_age(tmp_path):
    layouts.ham10000(tmp_path)
    path, entry = tmp_path / "HAM10000_metadata.csv", {"path": str(tmp_path), "attribute": "age"}
    path.write_text(path.read_text().replace("nv,0.0", "bcc,0.0").replace("95.0", "-1"))
    with pytest.raises(InputError, match="age has -1 in 4 rows"):
        load("ham10000", **entry)
    data = load("ham10000", positive=["mel", "akiec", "bcc"], na_values=-1, **entry)
    assert (sizes(data, 1), len(data.dropped["no age"])) == ({"benign": 36, "malignant": 40}, 4)


@pytest.mark.parametrize("folder", ["CheXpert-v1.0 batch {} (train {})", "part{}_{}", "x-rays {}.{}"])
def test_chexpert_in_the_folders_of_its_official_download(tmp_path, folder):
    layouts.chexpert(tmp_path)
    whole = load("chexpert", path=str(tmp_path))
    for number, patient in enumerate(sorted(tmp_path.glob("*/train/patient*"))):
        (batch := tmp_path / folder.format(2 + number % 3, 1 + number % 3)).mkdir(exist_ok=True)
        patient.rename(batch / patient.name)
    assert load("chexpert", path=str(tmp_path)).fingerprint == whole.fingerprint
    shutil.rmtree(shutil.make_archive(batch, "zip", tmp_path, batch.name).removesuffix(".zip"))
    assert load("chexpert", path=str(tmp_path)).fingerprint == whole.fingerprint


def test_chexpert_takes_free_text_by_its_meaning(tmp_path):
    layouts.chexpert(tmp_path)
    kept = ["Not Hispanic", "NON HISPANIC", "Not Hispanic or Latino", "No, not of Hispanic origin"]
    people = [
        ("White", each) for each in (*kept, "Hispanic/Non-Latino", "None", "Not reported", "Nonresponse")
    ]
    people += [(race, kept[0]) for race in ("Non-White", "Caucasian", "African-American", "Asian and White")]
    rows = [[f"patient{number:05}", *people[number % 12]] for number in range(36)]
    layouts.table(tmp_path / "CHEXPERT DEMO.xlsx", [["PATIENT", "PRIMARY_RACE", "ETHNICITY"], *rows])
    data = load("chexpert", path=str(tmp_path), attribute="race")
    assert sizes(data) == {"white": 30, "non_white": 6}
    assert "lists 36 of the 40 patients" in warnings(data)

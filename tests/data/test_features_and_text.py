"""A table's columns and text as inputs, and Adult."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ncray import InputError
from ncray.config.inputs import InputSettings
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.contents import given
from ncray.data.contents.texts import MOST_BYTES, Texts
from ncray.data.loading.pipeline import load_outside_set
from ncray.plugin import texts_of
from tests.support import helpers, kinds, layouts
from tests.support.helpers import data_of


@pytest.mark.parametrize("seed", range(3))
def test_columns_are_encoded_as_scikit_learn_does_on_the_training_split(tmp_path, seed):
    frame, random = kinds.loans(seed=seed), np.random.default_rng(seed)
    is_train = frame["part"] == "train"
    frame.loc[~is_train, "income"] *= 3
    frame.loc[random.random(300) < 0.1, "income"] = np.nan
    frame.loc[~is_train & (random.random(300) < 0.2), "town"] = "Bath"
    data = data_of(kinds.table(tmp_path / "t.csv", frame))
    theirs = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["income"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["town"]),
    ).fit(frame[is_train])
    for name, split in data.splits.items():
        rows = frame[frame["part"] == name]
        wanted = np.insert(theirs.transform(rows), 1, rows["income"].isna(), axis=1)
        np.testing.assert_allclose(split.inputs()[:], wanted, atol=1e-5)
    unseen = (frame["town"] == "Bath").sum()
    assert any(
        f"training lacks counts as none of the others in: town ({unseen} rows)" in note for note in data.notes
    )


def test_parquet_excel_and_decimal_commas_give_the_same_data(tmp_path):
    frame = kinds.loans()
    frame.loc[5, "income"] = np.nan
    entry = kinds.table(tmp_path / "t.csv", frame, split=None)
    frame.astype({"town": "category", "income": "float32"}).to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx")
    frame.iloc[:, ::-1].to_csv(tmp_path / "t.txt", sep=";", decimal=",", na_rep="NA")
    found = {data_of(entry | {"path": str(path)}).fingerprint for path in tmp_path.glob("t.*")}
    assert found == {data_of(entry).fingerprint}


def test_with_ids_the_split_depends_on_neither_the_order_of_rows_nor_the_features(tmp_path):
    frame = kinds.loans().assign(id=[f"L{row}" for row in range(300)])
    one = data_of(kinds.table(tmp_path / "a.csv", frame, split=None))
    other = data_of(kinds.table(tmp_path / "b.csv", frame[::-1], split=None, features="age"))
    assert list(one.splits["test"].who().ids) == list(other.splits["test"].who().ids)
    assert one.splits["test"].who().ids[0].startswith("L")


def test_codes_can_be_declared_categories_or_gaps(tmp_path):
    frame = kinds.loans().assign(area=np.array([1, 2, 30])[np.arange(300) % 3])
    frame.loc[:5, "age"] = -999
    entry = kinds.table(tmp_path / "t.csv", frame, features=["area", "age"])
    assert data_of(entry).spec.size == 2
    assert any("age has -999 in 6 rows" in note for note in data_of(entry).notes)
    declared = data_of(entry | {"categories": "area", "na_values": {"age": [-999]}})
    assert declared.spec.size == 5
    assert declared.spec.encoding["columns"][1]["mean"] > 25


def test_new_rows_are_read_with_trainings_codes_and_digits(tmp_path):
    frame = kinds.loans().assign(dose=np.float32([0.1, 0.2, 0.3])[np.arange(300) % 3])
    frame.loc[::7, "age"] = -999
    entry = kinds.table(tmp_path / "t.csv", frame, features=["age", "dose"], categories="dose")
    data = data_of(entry | {"na_values": [-999]})
    test, is_test = data.splits["test"].inputs()[:], frame["part"] == "test"
    assert np.array_equal(given.encoded(frame[is_test], data.spec), test)
    dataset, settings = DATASETS.build(entry, Locations.choose()), InputSettings(input_kind="vector")
    outside = load_outside_set(dataset, None, settings, trained_on=data.spec)
    assert np.array_equal(outside.splits["test"].inputs()[:][is_test], test)


def test_new_texts_are_taken_from_their_columns_by_name(tmp_path):
    spec, row = data_of(kinds.texts(tmp_path / "t.csv")).spec, {"hypothesis": "b", "id": 1, "premise": "a"}
    for rows in ([row], pd.DataFrame([row]), [("a", "b")]):
        assert texts_of(given.encoded(rows, spec)) == [("a", "b")]
    with pytest.raises(InputError, match="a list of strings"):
        given.encoded([row], spec._replace(encoding={"parts": 2, "names": []}))


ROWS = np.arange(300)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"features": ["income", "Repaid"]}, "Repaid is the label, so the model must not see it"),
        ({}, {"features": ["income", "part"]}, "part is the split"),
        ({"ID": ROWS}, {"features": ["id"]}, "id is the id"),
        ({"subject": ROWS // 2}, {"features": ["subject"], "split": None}, "subject names the patients"),
        ({"row": ROWS + 1}, {"features": ["row"]}, "row has 300 values in 300 rows, and looks like an id"),
        ({"customerID": ROWS // 3 * 7}, {"features": ["customerID"]}, "looks like an id"),
        ({"email": [f"u{row}@x" for row in ROWS]}, {"features": ["email"]}, "looks like an id or free text"),
        ({"id": ROWS // 2}, {}, "the id 0 is repeated.*`patient: id`"),
        (
            {"income": [*ROWS[1:] / 7, "n.a"]},
            {},
            "line 301: income has numbers, and 'n.a' is not plainly one",
        ),
        ({"income": [*ROWS[1:] / 7, "1,234"]}, {}, "'1,234' is not plainly one"),
        ({"income": [*ROWS[1:] / 7, np.inf]}, {}, r"line 301 \(infinite feature\)"),
        ({"income": np.where(ROWS % 10 > 5, 1, np.nan)}, {}, "income has no value in the training split"),
        ({"income": [f"${row}1,200.50" for row in ROWS]}, {}, "without units or marks for thousands"),
        ({"income": [*ROWS[1:] / 7, 1e200]}, {}, "infinite feature"),
        ({"site": ""}, {"attribute": None, "attributes": ["sex", "site"]}, "site has no value in any row"),
        ({}, {"features": ["incme"]}, "unknown column 'incme'"),
        ({}, {"features": ["income", "Income"]}, "several different ones"),
        ({}, {"text": "town"}, "one of `image`, `features` and `text`"),
        ({}, {"categories": "age"}, "age is not among the `features`"),
        ({}, {"bits": 12}, "`bits` is for image files"),
    ],
)
def test_a_bad_table_of_features_gets_one_message(tmp_path, columns, options, message):
    with pytest.raises(InputError, match=message):
        data_of(kinds.table(tmp_path / "t.csv", kinds.loans().assign(**columns), **options))


def test_any_text_comes_back_as_it_went_in():
    random, letters = np.random.default_rng(0), [*"aZ9ÿß,\"'\\", "猫", "😀", "a b", "a\nb"]
    samples = [
        tuple("".join(random.choice(letters, random.integers(1, 30))) for _ in "ab") for _ in range(200)
    ]
    contents, places = Texts(samples), np.arange(200)
    assert texts_of(contents.encoded(places, contents.fitted(places, None))) == samples


def test_a_text_saved_by_another_program_is_the_same():
    assert len(set(Texts([["é b\nc"], [" e\u0301\xa0b\r\nc\n"]]).digests)) == 1


def test_words_for_no_value_are_text_and_a_huge_text_is_cut(tmp_path):
    frame = kinds.pairs()
    frame.loc[0, "premise"], frame.loc[1, "premise"] = "N/A", "猫" * 60_000
    data = data_of(kinds.texts(tmp_path / "t.csv", frame))
    premises = {pair[0] for split in data.splits.values() for pair in texts_of(split.inputs()[:])}
    assert {"N/A", "猫" * (MOST_BYTES // 3)} < premises
    assert any("which cuts 1 sample" in note for note in data.notes)


def test_an_empty_text_is_refused_or_left_out(tmp_path):
    frame = kinds.pairs()
    frame.loc[3, "hypothesis"] = " "
    with pytest.raises(InputError, match=r"line 5 \(empty text\).*skip_missing"):
        data_of(kinds.texts(tmp_path / "t.csv", frame))
    data = data_of(kinds.texts(tmp_path / "t.csv", frame, skip_missing=True))
    assert sum(map(len, data.splits.values())) == 119


def test_equal_texts_stay_in_one_split(tmp_path):
    data = data_of(kinds.texts(tmp_path / "t.csv", pd.concat([kinds.pairs()] * 2)))
    assert sum(len(set(texts_of(split.inputs()[:]))) for split in data.splits.values()) == 120


def test_adult_is_read_from_its_zip_without_unknowns_or_its_attributes(tmp_path):
    layouts.adult(tmp_path / "loose")
    shutil.make_archive(tmp_path / "root" / "adult", "zip", tmp_path / "loose")
    data = data_of({"name": "adult", "attributes": ["sex", "race"]}, root=tmp_path / "root")
    assert (data.class_names, len(data.splits["test"])) == (["<=50k", ">50k"], 59)
    assert data.group_names == ["female, white", "male, white"]
    inputs = {column["name"] for column in data.spec.encoding["columns"]}
    assert (len(inputs), inputs & {"sex", "race", "fnlwgt", "income"}) == (11, set())
    (cell,) = helpers.plan({"datasets": "adult", "methods": "vanilla"}, root=tmp_path / "root").cells
    assert "the dataset's table lists only a part of it" in cell.caveats


@pytest.mark.slow
@pytest.mark.long
def test_adult_trains_with_its_defaults(tmp_path, real_data, monkeypatch):
    monkeypatch.setenv("NCRAY_DATA", str(real_data))
    folder = helpers.train(tmp_path, datasets="adult", bias_ratios="none", train={"epochs": 2})
    assert np.sum(folder.result().test_sizes) == 15_060
    assert helpers.numbers(folder)[-1]["test/auroc"] > 0.89

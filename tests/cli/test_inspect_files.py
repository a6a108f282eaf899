"""The files that `ncray data inspect` writes."""

import pytest
from PIL import Image

from tests.support import layouts, study


@pytest.fixture
def inspect(command, tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    return lambda *flags: command("data", "inspect", "colored_digits", *flags)


@pytest.mark.parametrize("option", ["--sheet", "--splits"])
def test_the_table_that_was_read_is_not_replaced(tmp_path, command, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    entry = layouts.own(tmp_path / "data") | {"positive": "carcinoma", "image_size": 7}
    (table,) = tmp_path.glob("data/*.csv")
    before = table.read_bytes()
    status, _, error = command("data", "inspect", "csv", *study.as_flags(entry), option, table)
    assert status == 2
    assert f"choose another {option}" in error.lower()
    assert table.read_bytes() == before
    assert not list(tmp_path.glob("*.png"))


def test_files_that_inspect_wrote_are_replaced_until_they_are_edited(tmp_path, inspect):
    sheet, splits = tmp_path / "colored_digits-samples.png", tmp_path / "splits.csv"
    assert inspect("--splits", splits)[0] == 0
    first = sheet.read_bytes(), splits.read_bytes()
    assert inspect("--splits", splits, "--set", "seed=1")[0] == 0
    assert sheet.read_bytes() != first[0]
    assert splits.read_bytes() != first[1]

    splits.write_text(edited := splits.read_text().replace("val", "test"))
    assert (inspect("--splits", splits)[0], splits.read_text()) == (2, edited)
    Image.open(sheet).rotate(90).save(sheet)
    edited = sheet.read_bytes()
    assert (inspect()[0], sheet.read_bytes()) == (2, edited)


def test_a_file_of_splits_is_not_replaced_once_it_is_read_as_the_table(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = layouts.own(tmp_path / "data") | {"positive": "carcinoma", "image_size": 7}
    splits = tmp_path / "data" / "splits.csv"
    assert command("data", "inspect", "csv", *study.as_flags(entry), "--splits", splits)[0] == 0
    entry |= {"path": str(splits), "image": "id", "label": "class", "attribute": "group"}
    status, _, error = command("data", "inspect", "csv", *study.as_flags(entry), "--splits", splits)
    assert status == 2
    assert "is read as path" in error


def test_one_file_cannot_be_both(tmp_path, inspect):
    assert inspect("--splits", "both", "--sheet", "both")[0] == 2
    assert inspect("--splits", "splits.csv")[0] == 0
    assert inspect("--sheet", "splits.csv")[0] == 2
    assert (tmp_path / "splits.csv").read_text().startswith("id,")

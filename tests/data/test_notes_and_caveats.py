"""What the plan and the tables say about the data is true of the rows that are used."""

import numpy as np
from sklearn.datasets import load_digits

from tests.support import helpers, layouts
from tests.support.helpers import load


def caveats(entry, **more):
    sweep = {"datasets": entry, "methods": "vanilla", "train": {"model": "mlp", "image_size": 7}} | more
    return helpers.plan(sweep, prepare=True).cells[0].caveats


def test_skipped_rows_are_not_counted_as_negatives(tmp_path):
    own = layouts.clinic(tmp_path, count=60) | {"labels": None, "positive": "mel"}
    for row in (2, 3, 6):
        (tmp_path / f"Scans/Img_0_{row}.png").unlink()
    assert "the negatives are bcc (11), bkl (12), nv (22)" in load("csv", **own, skip_missing=True).notes


def test_where_counts_only_rows_that_it_keeps(tmp_path):
    own = layouts.clinic(tmp_path, count=60)
    notes = [
        str(load("csv", **own, where={"age": {"not": 20}, "site": site}).notes) for site in ("back", "face")
    ]
    assert ["keeps 2 rows with no age" in each for each in notes] == [True, False]


def test_the_ids_of_the_digits_are_scikit_learns_rows():
    splits, source = helpers.digits().splits.values(), load_digits()
    assert sorted(np.concatenate([split.who().ids for split in splits])) == list(range(1797))
    for split in splits:
        assert np.array_equal(split.inputs()[:].any(axis=3), source.images[split.who().ids] > 0)


def test_clean_data_has_no_caveat(tmp_path):
    assert caveats({"name": "csv", **layouts.clinic(tmp_path)}) == []
    assert caveats("colored_digits", bias_ratios="2%") == []


def test_a_ratio_that_is_not_reached(tmp_path):
    assert caveats("colored_digits", bias_ratios="0.5%") == [
        "0.18% of the training samples conflict, and not 0.5%"
    ]
    own = {
        "name": "csv",
        **layouts.clinic(tmp_path),
        "bias": "label",
        "group": "male",
        "positive": "malignant",
    }
    (caveat,) = caveats(own, bias_ratios="1%")
    assert caveat.startswith("0 of the group's")


def test_missing_images_and_a_group_without_positives(tmp_path):
    own = {"name": "csv", **layouts.clinic(tmp_path)}
    test = load(**own).splits["test"]
    lost = test.who().ids[(test.labels == 1) & (test.groups == 0)]
    for name in lost:
        (tmp_path / name).unlink()
    assert caveats(own | {"skip_missing": True}) == [
        f"the data lacks {len(lost)} listed images, missing or unreadable",
        "the test split has no malignant in the group female",
    ]


def test_a_released_table_that_is_cut_short(tmp_path):
    layouts.ham10000(tmp_path)
    table = tmp_path / "HAM10000_metadata.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-2]))
    assert "the dataset's table lists only a part of it" in caveats(
        {"name": "ham10000", "path": str(tmp_path)}
    )

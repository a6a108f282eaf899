"""Which of two classes is positive."""

import pytest

from ncray import InputError
from tests.plugin.support import loaded
from tests.support import helpers, layouts
from tests.support.helpers import load

SETTLED = [
    *(("healthy", "cancer"), ("Normal", "Abnormal"), ("benign", "malignant"), ("control", "case")),
    *(("No Finding", "Effusion"), ("non-COVID", "COVID"), ("notumor", "tumor"), ("healthy", "not healthy")),
    *(("nevus", "malignant"), ("uninfected", "parasitized"), ("without_mask", "with_mask"), ("ER-", "ER+")),
    *(
        ("0", "1"),
        ("2_no_finding", "1_mass"),
        ("-1", "1"),
        ("false", "true"),
        ("no", "yes"),
        ("N", "Y"),
        ("neg", "pos"),
    ),
    *(("tumour free", "tumour"), ("normal", "carcinoma of no special type"), ("tumor_no", "tumor_yes")),
]
UNSETTLED = [("cat", "dog"), ("1", "2"), ("benign", "normal"), ("f", "m"), ("ring", "type no 4")]
ASKS = [
    {"headline": "sensitivity"},
    {"headline": "site_b/auprc"},
    {"operating_point": {"specificity": 0.9}},
    {"select": "val/f1"},
    {"early_stopping": {"monitor": "val/f1"}},
    {"search": {"samples": 2, "metric": "val/f1"}, "train": {"lr": {"choice": [0.1, 0.2]}}},
]
PLUGIN = """
import numpy as np
from ncray.plugin import Dataset, Sample

class Mine(Dataset):
    name = "mine"

    def samples(self):
        return [Sample(n, np.full((4, 4), n, np.uint8), NAMES[n % 2]) for n in range(40)]
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("positive")
    for row in range(30):
        layouts.image(root / f"{row}.png")
    return root


def entry(root, names):
    layouts.table(
        root / "table.csv", [["file", "dx"], *([f"{n}.png", names[n % len(names)]] for n in range(30))]
    )
    return {"name": "csv", "path": str(root / "table.csv"), "image": "file", "label": "dx"}


def plan(entry, **more):
    sweep = {"datasets": entry, "methods": "vanilla", "train": {"image_size": 7}}
    return helpers.plan(helpers.sweep_file.merge(sweep, more), prepare=True)


@pytest.mark.parametrize("names", SETTLED, ids=" ".join)
def test_class_names_settle_which_class_is_positive(images, names):
    own = entry(images, names)
    (cell,) = plan(own, headline="f1").cells
    assert cell.class_names == [name.lower() for name in names]
    assert cell.fingerprint == load(**own, positive=names[1]).fingerprint


def test_only_a_guess_or_a_new_order_gets_a_note(images):
    pairs = [("benign", "malignant"), ("no", "yes"), ("healthy", "cancer"), ("cat", "dog")]
    noted = ["counts as positive" in str(load(**entry(images, names)).notes) for names in pairs]
    assert noted == [False, False, True, True]


@pytest.mark.parametrize("names", UNSETTLED, ids=" ".join)
def test_other_names_serve_only_scores_that_treat_both_classes_alike(images, names):
    own = entry(images, names)
    assert plan(own, headline="auroc", operating_point="youden").cells[0].class_names == list(names)
    with pytest.raises(InputError, match="Set `positive`"):
        plan(own, headline="f1")


@pytest.mark.parametrize("asked", ASKS, ids=lambda asked: next(iter(asked)))
def test_each_way_to_ask_is_refused_until_positive_is_given(images, asked):
    own = entry(images, ("cat", "dog"))
    with pytest.raises(InputError, match=f"{next(iter(asked))}.* depends on which class"):
        plan(own, **asked)
    assert plan(own | {"positive": "cat"}, **asked).cells[0].class_names == ["dog", "cat"]


def test_report_flags_that_need_a_positive_class_are_refused_without_one(images, tmp_path, command):
    train = {"model": "mlp", "image_size": 7, "epochs": 1}
    helpers.fill(tmp_path, {"datasets": entry(images, ("cat", "dog")), "methods": "vanilla", "train": train})
    for flag, value in {
        "--operating-point": "sensitivity=0.9",
        "--select": "val/f1",
        "--metric": "f1",
    }.items():
        status, _, error = command("report", tmp_path, flag, value)
        assert status == 2
        assert flag in error
        assert "depends on which class" in error


def test_merged_labels_folders_and_plugins(images, tmp_path):
    wanted = ["healthy", "cancer"]
    assert load(**entry(images, "abc"), labels={"cancer": ["a", "b"], "healthy": "c"}).class_names == wanted
    assert load("folder", **layouts.class_folders(tmp_path / "sorted", wanted)).class_names == wanted
    with loaded(tmp_path, PLUGIN.replace("NAMES", str(wanted))):
        assert load("mine").class_names == wanted
    (tmp_path / "pets.py").write_text(PLUGIN.replace("NAMES", "['cat', 'dog']"))
    with pytest.raises(InputError, match="Give it `classes`"):
        plan("mine", plugins=str(tmp_path / "pets.py"), headline="f1")


def test_a_third_class_without_images_leaves_the_other_two_in_the_right_order(images):
    own = entry(images, ("cancer", "healthy"))
    with open(own["path"], "a") as table:  # noqa: PTH123
        table.write("absent.png,doubt\n")
    data = load(**own, skip_missing=True)
    test = data.splits["test"]
    assert list(data.class_names) == ["healthy", "cancer"]
    assert test.labels.tolist() == [1 - int(name.partition(".")[0]) % 2 for name in test.who().ids]

"""Several attributes: their crossing, the scores on each, and the table that compares them."""

import numpy as np
import pandas as pd
import pytest
import torch

import ncray
from ncray.data import bias
from ncray.data.splits import Grouped, crossed
from ncray.metrics.split_scores import score
from ncray.scoring.names import OF_CELLS, Metric
from ncray.scoring.scored import Grouping, Scored
from tests.support import helpers, kinds
from tests.support.helpers import data_of

BOTH = ["sex", {"column": "age", "cuts": [40]}]


@pytest.mark.parametrize("seed", range(10))
def test_both_scorers_give_the_means_over_cells_that_pandas_does(seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.integers(3, size=(90, 3)), columns=["label", "a", "b"])
    logits = random.normal(size=(90, 3))
    rows["right"] = logits.argmax(1) == rows["label"]
    rows.loc[:2, ["a", "b"]] = [[0, 2], [1, 1], [2, 0]]  # Each class's aligned combination occurs.
    (names, groups), factors = crossed({name: Grouped("xyz", rows[name].to_numpy()) for name in "ab"})
    factors = {"a": factors["a"]._replace(aligned=[0, 1, 2]), "b": factors["b"]._replace(aligned=[2, 1, 0])}
    aligned = [names.index(name) for name in ("x, z", "y, y", "z, x")]
    rows["ties a"], rows["ties b"] = rows["a"] == rows["label"], rows["b"] == 2 - rows["label"]

    wanted = {}
    for ending, columns in {"": "ab", "/a": "a", "/b": "b"}.items():
        cells = rows.groupby(["label", *columns]).mean()
        ties = cells[[f"ties {column}" for column in columns]] == 1
        means = (cells["right"], cells["right"][ties.all(axis=1)], cells["right"][~ties.any(axis=1)])
        values = [*(each.mean() for each in means), cells["right"].min()]
        wanted |= {name + ending: value for name, value in zip(OF_CELLS, values, strict=True)}

    labels = rows["label"].to_numpy()
    recorded = score(
        *map(torch.tensor, (logits, labels, groups)), len(names), aligned, factors=factors
    ).overall
    groupings = {
        name: Grouping(name, dict(zip("xyz", "xyz", strict=True)), each.groups(groups))
        for name, each in factors.items()
    }
    stored = Scored("test", logits, labels, np.arange(90), None, groupings, groups, aligned, factors=factors)
    assert {name: recorded[name] for name in wanted} == pytest.approx(wanted)
    assert {name: stored.value(Metric.parse(f"test/{name}")) for name in wanted} == pytest.approx(wanted)


def test_two_ratios_make_independent_shortcuts():
    sizes = bias.cell_sizes([5400 + 31 * label for label in range(10)], 0.01, 0.05).reshape(10, 10, 10)
    label, left, right = np.indices(sizes.shape)
    shares = [
        sizes[mask].sum() / sizes.sum()
        for mask in (left != label, right != label, (left != label) & (right != label))
    ]
    assert shares[:2] == pytest.approx([0.01, 0.05], rel=0.02)
    assert shares[2] == pytest.approx(0.0005, rel=0.3)


def test_multi_color_mnist_shows_each_sides_colour(real_data):
    data = data_of({"name": "multi_color_mnist", "jitter": 0, "right_ratio": "10%"}, 0.01, root=real_data)
    train, test = data.splits["train"], data.splits["test"]
    shares = [(factor.groups(train.groups) != train.labels).mean() for factor in data.factors.values()]
    assert shares == pytest.approx([0.01, 0.1], rel=0.02)
    assert data.cell_sizes("test").min() >= 8
    images = test.inputs()[:]
    for factor, corner in zip(data.factors.values(), (images[:, 0, 0], images[:, 0, -1]), strict=True):
        assert len(np.unique(np.column_stack([factor.groups(test.groups), corner]), axis=0)) == 10
        assert len(np.unique(corner, axis=0)) == 10
    assert (images.min(axis=3).max(axis=(1, 2)) > 240).all()


@pytest.mark.slow
def test_multi_color_mnist_records_each_side_and_stores_predictions_that_agree(
    tmp_path, real_data, monkeypatch
):
    monkeypatch.setenv("NCRAY_DATA", str(real_data))
    train = {"model": {"widths": 16}, "epochs": 1}
    done = ncray.load(
        helpers.fill(tmp_path, {"datasets": "multi_color_mnist", "methods": "vanilla", "train": train}).path
    )
    left, right, neither, both = (
        done.results[f"test/acc_{name}"][0]
        for name in ("conflicting/left", "conflicting/right", "conflicting", "aligned")
    )
    assert both > right > left > neither
    assert done.intervals("test/acc_conflicting/right")["mean"][0] == pytest.approx(right)


def test_a_bias_ratio_is_that_of_the_first_attribute(tmp_path):
    entry = kinds.table(tmp_path / "t.csv", attribute=None, attributes=BOTH, bias="shortcut")
    data = data_of(entry, ratio=0.1)
    assert data.group_names == ["f, up to 40", "f, over 40", "m, up to 40", "m, over 40"]
    assert data.aligned_group == (0, 3)
    train = data.splits["train"]
    sex, age = ((factor.groups(train.groups) != train.labels).mean() for factor in data.factors.values())
    assert (sex, age > 0.2) == (pytest.approx(0.1, abs=0.01), True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attribute": "town"}, "`attributes` takes the place of `attribute`"),
        ({"attributes": ["sex", "Sex"]}, "should list different columns"),
        ({"audit": "sex"}, "sex is among the `attributes`"),
        ({"attributes": ["sex", "part"], "patient": "part"}, "part names patients"),
    ],
)
def test_wrong_attributes_are_refused(tmp_path, options, message):
    with pytest.raises(ncray.InputError, match=message):
        data_of(kinds.table(tmp_path / "t.csv", **{"attribute": None, "attributes": BOTH} | options))


@pytest.mark.slow
def test_the_how_to_gives_each_attribute_its_scores(tmp_path):
    frame = kinds.loans()
    kinds.table(tmp_path / "loans.csv", frame)
    results = helpers.run_example("several-shortcuts", tmp_path, train={"epochs": 3}).iloc[0]
    rows = ncray.load(tmp_path / "out").predictions(results["trial"])
    right, samples = (rows["p1"] > 0.5) == rows["label"], frame.iloc[rows["id"].astype(int)].reset_index()
    assert results["test/acc_worst_group/sex"] == pytest.approx(
        right.groupby([rows["label"], samples["sex"]]).mean().min()
    )
    assert results["test/acc/age/over_40"] == pytest.approx(right[samples["age"] > 40].mean())
    assert results["test/auroc_gap/age"] >= 0


ONLY_ONE = """\
from ncray.methods.group_balance import drawn_evenly
from ncray.plugin import Vanilla


class OnlyOne(Vanilla):
    name, bias_labels = "only_one", ("train",)

    def order(self, generator):
        return drawn_evenly(2 * self.setup.train.labels + self.setup.train.groups // 2, generator)
"""


@pytest.mark.slow
def test_the_table_shows_a_method_that_mends_one_shortcut_and_worsens_the_other(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(3000) % 2
    groups = labels[:, None] ^ (random.random((3000, 2)) < 0.2)
    inputs = np.column_stack([labels + random.normal(size=3000), groups])
    (tmp_path / "mine.py").write_text(ONLY_ONE)
    sweep = {
        "plugins": str(tmp_path / "mine.py"),
        "datasets": kinds.npz(tmp_path / "a.npz", inputs=inputs, labels=labels, groups=groups)
        | {"bias": "shortcut"},
        "methods": ["vanilla", "only_one"],
        "train": {"model": "identity", "epochs": 4, "lr": 0.1},
        "select": "last",
    }
    results = helpers.run_with_tables(sweep, tmp_path / "out").results
    first, second = (100 * results[f"test/acc_conflicting/groups_{place}"].diff()[1] for place in (0, 1))
    assert first > 0 > second
    table = (tmp_path / "out" / "report" / "table.md").read_text().replace("\\", "")
    assert all(
        words in table
        for words in (f"{first:+.1f}", f"{second:+.1f}", "**mends groups_0, worsens groups_1**")
    )

"""The published results are those of today's code, and the manual quotes them rightly."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ncray.report.measures import written
from ncray.sweep import keys
from tests.support import helpers

REPOSITORY = Path(__file__).parents[2]
RESULTS = REPOSITORY / "docs" / "results"


def published(name):
    return pd.read_csv(RESULTS / f"{name}.csv")


@pytest.mark.parametrize(
    "name",
    [
        *("colored_mnist", "published", "collapse", "collapse_cnn", "guessed", "resnet34_mnist"),
        *("leaders", "two_shortcuts", "adult"),
    ],
)
def test_the_shipped_sweep_plans_the_published_trials(real_data, name):
    """If this fails, a recipe or a revision has changed: see docs/development.md."""
    planned = helpers.plan(name, root=real_data).trials()
    assert sorted(trial.key for trial in planned) == sorted(published(name)["trial"])


@pytest.mark.parametrize("name", ["bar", "multinli", "fairness_ham10000", "corrupted_cifar10"])
def test_the_shipped_sweep_has_the_settings_of_its_published_trials(name):
    """The rest of their keys would need downloaded weights, or decoded images."""
    assert sorted(helpers.settings_halves(name)) == sorted(published(name)["trial"].map(keys.settings_part))


@pytest.mark.parametrize("file", sorted(RESULTS.iterdir()), ids=lambda file: file.stem)
def test_each_published_trial_names_its_dataset_and_model(file):
    trials = pd.read_csv(file)
    assert trials[["dataset", "model"]].notna().all(axis=None)
    assert trials["trial"].map(keys.settings_part).is_unique


def table_below(page, heading):
    """The rows of the first table below a heading, without its rule. Figures in brackets are not ncray's."""
    text = (REPOSITORY / page).read_text(encoding="utf-8").partition(f"## {heading}")[2]
    header, _, *lines = re.search(r"(\n\|.*)+", text)[0].strip().splitlines()
    return [
        [re.sub(r" (\(.*\)|†|‡)", "", entry).strip() for entry in line.split("|")[1:-1]]
        for line in (header, *lines)
    ]


def quoted(heading):
    return {name: entries for name, *entries in table_below("docs/results.md", heading)[1:]}


def with_row_names(trials):
    """The trials under the names that the manual's tables give them."""
    options = trials.reindex(columns=["method.groups", "method.target", "train.class_weights"])
    return trials.set_index(
        "`"
        + trials["method"]
        + "`"
        + np.where(options["method.groups"] == "guessed", " with guessed groups", "")
        + np.where(options["method.target"] == "tie", " with `target: tie`", "")
        + np.where(options["train.class_weights"] == "balanced", " with class weights", "")
    ).rename_axis("row")


def entry(seeds):
    percent = 100 * seeds
    return f"{percent.mean():.1f} ± {percent.std():.1f}" if len(seeds) == 3 else f"{percent.iloc[0]:.1f}"


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("The ETF-Debias paper's methods", "colored_mnist"),
        ("The leading methods", "leaders"),
        ("Corrupted CIFAR-10", "corrupted_cifar10"),
    ],
)
def test_the_manual_gives_the_mean_at_each_ratio(heading, name):
    entries = with_row_names(published(name)).groupby(["bias_ratio", "row"])["test/acc_unbiased"].agg(entry)
    assert quoted(heading) == entries.unstack(fill_value="").to_dict("list")


@pytest.mark.parametrize(
    ("heading", "name", "scores"),
    [
        ("ResNet-34", "resnet34_mnist", "acc_unbiased acc_conflicting"),
        (
            "Two shortcuts",
            "two_shortcuts",
            "acc_conflicting/left acc_conflicting/right acc_conflicting acc_aligned",
        ),
        ("BAR", "bar", "acc"),
        ("Adult", "adult", "acc auroc acc_worst_group parity_gap"),
        ("MultiNLI", "multinli", "acc acc_worst_group"),
    ],
)
def test_the_manual_gives_the_mean_of_each_score(heading, name, scores):
    trials = with_row_names(published(name))[[f"test/{score}" for score in scores.split()]]
    assert quoted(heading) == trials.groupby("row").agg(entry).T.to_dict("list")


def test_the_readme_gives_the_headline_of_each_dataset():
    headlines = [
        ("resnet34_mnist", 0.01, "acc_unbiased"),
        ("leaders", 0.01, "acc_unbiased"),
        ("corrupted_cifar10", 0.05, "acc_unbiased"),
        ("two_shortcuts", 0.01, "acc_conflicting"),
        ("bar", 0, "acc"),
        ("adult", 0, "acc_worst_group"),
        ("multinli", 0, "acc_worst_group"),
    ]
    header, *rows = table_below("README.md", "Results")
    for row, (name, ratio, score) in zip(rows, headlines, strict=True):
        trials = with_row_names(published(name)).query(f"bias_ratio.fillna(0) == {ratio}")
        entries = trials.groupby("row")[f"test/{score}"].agg(entry)
        assert row[2:] == [entries.get(method, "").partition(" ±")[0] for method in header[2:]]


def test_the_manual_gives_each_method_under_each_rule_for_the_epoch():
    scores = 100 * with_row_names(published("guessed"))[["test/acc_unbiased", "by_true_groups", "last_epoch"]]
    entries = pd.concat([scores, scores.mean().to_frame("Mean").T]).map("{:.1f}".format)
    assert quoted("Choosing the epoch") == entries.T.to_dict("list")


def test_the_manual_gives_the_mean_collapse_of_the_published_trials():
    text = (REPOSITORY / "docs" / "results.md").read_text(encoding="utf-8").partition("## Does a shortcut")[2]
    rows = re.findall(r"^\| `([\w/]+)` \| (.*) \|$", text.partition("\n## ")[0], re.M)
    cells = [
        published(name).groupby(["bias_ratio", "method"], sort=False) for name in ("collapse", "collapse_cnn")
    ]
    assert len(rows) == 15
    for metric, entries in rows:
        assert entries.split(" | ") == [
            written(metric, mean) for each in cells for mean in each[metric].mean()
        ]


def test_the_manual_gives_both_stages_of_the_fairness_study():
    trials, rows = published("fairness_ham10000"), quoted("The fairness study")
    assert trials["final train/nc4"].max() < 0.002
    assert len(rows) == 7
    for name, entries in rows.items():
        metric = name.strip("`")
        means = trials.groupby("bias_ratio")[[metric, f"final {metric}"]].mean()
        assert entries == [written(metric, mean) for mean in means.to_numpy().flat]

"""The published results are those of today's code, and the manual quotes them rightly."""

import re
from pathlib import Path

import pandas as pd
import pytest

from ncray.report.measures import written
from tests.support import helpers

REPOSITORY = Path(__file__).parents[2]


def published(name):
    return pd.read_csv(REPOSITORY / "docs" / "results" / f"{name}.csv")


@pytest.mark.parametrize(
    "name", ["colored_mnist", "published", "collapse", "collapse_cnn", "guessed", "two_shortcuts", "adult"]
)
def test_the_shipped_sweep_plans_the_published_trials(real_data, name):
    """If this fails, a recipe or a revision has changed: see docs/development.md."""
    planned = helpers.plan(name, root=real_data).trials()
    assert [trial.key for trial in planned] == published(name)["trial"].tolist()


def test_leaders_plans_its_published_trials_among_others(real_data):
    planned = {trial.key for trial in helpers.plan("leaders", root=real_data).trials()}
    assert set(published("leaders")["trial"]) < planned


def quoted(page, heading):
    """The first table below a heading, by the name of each row. Figures in brackets are not ncray's."""
    text = (REPOSITORY / page).read_text(encoding="utf-8").partition(f"## {heading}")[2]
    rows = [line.split("|")[1:-1] for line in re.search(r"(\n\|.*)+", text)[0].splitlines() if "`" in line]
    return {
        re.search(r"`(\w+)`", name)[1] + " guessed" * ("guessed" in name): [
            entry.partition("(")[0].strip() for entry in entries
        ]
        for name, *entries in rows
    }


def means(name):
    def entry(seeds):
        return f"{seeds.mean():.1f} ± {seeds.std():.1f}" if len(seeds) == 3 else f"{seeds.iloc[0]:.1f}"

    trials = published(name)
    is_guessed = trials.reindex(columns=["method.groups"])["method.groups"] == "guessed"
    names = trials["method"] + is_guessed.map({True: " guessed", False: ""})
    entries = (100 * trials["test/acc_unbiased"]).groupby([names, trials["bias_ratio"]]).apply(entry)
    return entries.unstack().T.to_dict("list")


@pytest.mark.parametrize(
    ("page", "heading", "name"),
    [
        ("docs/results.md", "The ETF-Debias paper's methods", "colored_mnist"),
        ("docs/results.md", "The leading methods", "leaders"),
        ("README.md", "Results", "leaders"),
    ],
)
def test_the_manual_and_the_readme_give_the_means_of_the_published_trials(page, heading, name):
    assert quoted(page, heading) == means(name)


@pytest.mark.parametrize(
    ("heading", "name", "scores"),
    [
        (
            "Two shortcuts",
            "two_shortcuts",
            "acc_conflicting/left acc_conflicting/right acc_conflicting acc_aligned",
        ),
        ("Adult", "adult", "acc auroc acc_worst_group parity_gap"),
        ("MultiNLI", "multinli", "acc acc_worst_group"),
    ],
)
def test_the_manual_gives_the_scores_on_other_data(heading, name, scores):
    by_method = (
        published(name).set_index("method")[[f"test/{score}" for score in scores.split()]].groupby("method")
    )
    entries = by_method.agg(lambda seeds: f"{100 * seeds.mean():.1f} ± {100 * seeds.std():.1f}")
    assert quoted("docs/results.md", heading) == entries.T.to_dict("list")


def test_the_manual_gives_each_method_under_each_rule_for_the_epoch():
    scores = 100 * published("guessed")[["test/acc_unbiased", "by_true_groups", "last_epoch"]]
    table = quoted("docs/results.md", "Choosing the epoch")
    assert list(table.values()) == scores.map("{:.1f}".format).to_numpy().tolist()
    assert [name.split()[0] for name in table] == published("guessed")["method"].tolist()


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

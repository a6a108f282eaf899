"""The published results are those of today's code, and the manual quotes them rightly."""

from pathlib import Path

import pandas as pd
import pytest

from tests.support import helpers

REPOSITORY = Path(__file__).parents[2]


def published(name):
    return pd.read_csv(REPOSITORY / "docs" / "results" / f"{name}.csv")


@pytest.mark.parametrize("name", ["colored_mnist", "published", "collapse"])
def test_the_shipped_sweep_plans_the_published_trials(real_data, name):
    """If this fails, a recipe or a revision has changed: see docs/development.md."""
    planned = helpers.plan(name, root=real_data).trials()
    assert [trial.key for trial in planned] == published(name)["trial"].tolist()


def test_the_manual_and_the_readme_give_the_means_of_the_published_trials():
    cells = published("colored_mnist").groupby(["method", "bias_ratio"])["test/acc_unbiased"]
    assert cells.count().tolist() == [3] * 40
    entries = cells.apply(lambda seeds: f"{100 * seeds.mean():.1f} ± {100 * seeds.std():.1f}").unstack()
    for page, methods in {"docs/results.md": entries.index, "README.md": ["vanilla", "etf_debias"]}.items():
        lines = (REPOSITORY / page).read_text(encoding="utf-8").splitlines()
        for method in methods:
            row = next(line for line in lines if line.startswith(f"| `{method}`"))
            assert [entry.partition("(")[0].strip() for entry in row.split("|")[2:6]] == list(
                entries.loc[method]
            )

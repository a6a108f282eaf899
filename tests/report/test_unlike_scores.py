"""Scores of one name that are over other groups or images, in several folders and in one."""

import shutil

import pandas as pd
import pytest

import ncray
from tests.support import helpers, layouts, made_up, study

pytestmark = [pytest.mark.xdist_group("unlike"), pytest.mark.filterwarnings("ignore::UserWarning")]
TWO, FIVE = ({"column": "age", "cuts": cuts} for cuts in ([50], [30, 40, 50, 60]))
GAP = "test/auroc_gap/age"


def sweep(root, method, audit, seed=0):
    return study.sweep(root, methods=method, seeds=seed, datasets={"audit": [audit]}, train={"epochs": 1})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`b` and `c` have five age bands, and `d` has the data of `a` at another path."""
    root = tmp_path_factory.mktemp("unlike")
    helpers.fill(root / "a", sweep(root, "vanilla", TWO))
    helpers.fill(root / "b", sweep(root, "group_balance", FIVE))
    helpers.fill(root / "c", sweep(root, "vanilla", FIVE, seed=1))
    helpers.fill(root / "d", sweep(root / "elsewhere", "group_balance", TWO))
    return root


@pytest.fixture
def report(command, tmp_path):
    def run(*arguments):
        status, _, error = command("report", *arguments, "--tables-only", "--out", tmp_path / "both")
        assert status == 0, error
        return pd.read_csv(tmp_path / "both" / "table.csv").set_index(["table", "column"]).sort_index()

    return run


def assert_scored_as_alone(*folders):
    together = ncray.load(folders).results.set_index("trial").filter(regex="^(test|leg)/")
    alone = pd.concat([ncray.load(each).results.set_index("trial") for each in folders])
    pd.testing.assert_frame_equal(together, alone.filter(regex="^(test|leg)/"), check_like=True)


def test_each_trial_has_its_own_folders_audit_and_such_seeds_are_not_pooled(root):
    assert_scored_as_alone(root / "a", root / "c")
    with pytest.warns(UserWarning, match="differ in the groups of age"):
        summary = ncray.load([root / "a", root / "c"]).summary
    assert summary.query("metric == @GAP")["n"].tolist() == [1, 1]


def test_seeds_are_pooled_where_only_one_folder_has_an_audit(root, tmp_path):
    helpers.fill(tmp_path / "e", sweep(root, "vanilla", "site", seed=1))
    assert_scored_as_alone(root / "a", tmp_path / "e")
    counts = ncray.load([root / "a", tmp_path / "e"]).summary.set_index("metric")["n"]
    assert counts[["test/auroc", GAP, "test/auroc_gap/site"]].tolist() == [2, 1, 1]


@pytest.mark.parametrize("folders", [1, 2])
def test_gaps_over_other_groups_are_neither_ranked_nor_compared(root, tmp_path, report, folders):
    outs = [root / "a", root / "b"]
    if folders == 1:
        blocks = [{}, {"methods": "group_balance", "datasets": {"audit": [FIVE]}}]
        outs = [helpers.fill(tmp_path / "one", sweep(root, "vanilla", TWO) | {"blocks": blocks}).path]
    entries = report(*outs, "--metric", GAP, "--metric", "auroc")
    gaps, others = entries[entries["row"].str.contains(GAP)], entries[~entries["row"].str.contains("gap")]
    assert gaps.loc["scores", "bold"].tolist() == [False, False]
    assert gaps.loc["comparisons"].loc["difference", "text"] == "– (other groups)"
    assert gaps.loc["intervals", "text"].str.startswith("– (other groups").sum() == 1
    assert others.loc["scores", "bold"].any()
    bands = entries.loc["groups"].query("row.str.contains('auroc .*age')").index.value_counts()
    assert bands.to_dict() == {"images": 7, "vanilla": 2, "group_balance†": 5}
    assert " beats " not in (page := (tmp_path / "both" / "index.html").read_text())
    assert "is over other groups than" in page
    differences = (ncray.load(outs).intervals(name)["difference"].notna().any() for name in (GAP, "auroc"))
    assert list(differences) == [False, True]


def test_the_same_data_at_two_paths_has_a_paired_interval(root):
    found = ncray.load([root / "a", root / "d"]).intervals(GAP)
    assert found["difference"][1] == pytest.approx(found["mean"].diff()[1])
    assert found["difference_low"][1] < found["difference_high"][1]


def test_each_trial_has_its_own_folders_outside_set(root, tmp_path, command, report):
    folders = [shutil.copytree(root / name, tmp_path / name) for name in "ad"]
    for seed, out in enumerate(folders, 1):
        flags = study.as_flags(layouts.clinic(tmp_path / f"site{seed}", count=60, seed=seed))
        with helpers.tables_only():
            assert command("evaluate", out, "csv", "--name", "leg", *flags)[0] == 0
    assert_scored_as_alone(*folders)
    outside = report(*folders).loc["scores"].query("row.str.contains('leg/auroc')")
    assert (outside["n"].tolist(), outside["bold"].any()) == ([1, 1], False)
    assert outside["text"].str.contains("other images").sum() == 1


def test_a_combined_report_leaves_each_folders_own_scores_right(root, tmp_path, report):
    folders = [shutil.copytree(root / name, tmp_path / name) for name in "ac"]
    before = ncray.load(folders[1]).results
    assert report(*folders, "--metric", GAP).loc["scores", "mean"].dropna().tolist()[0:2] == pytest.approx(
        [ncray.load(each).results[GAP].item() for each in folders]
    )
    assert list(folders[1].glob("trials/*/.scores"))
    pd.testing.assert_frame_equal(ncray.load(folders[1]).results, before)


def test_a_setting_with_a_slash_is_no_metric(tmp_path, command):
    entry = layouts.clinic(tmp_path / "clinic")
    pd.read_csv(entry["path"]).rename(columns={"site": "site/part"}).to_csv(entry["path"], index=False)
    entries = [{"name": "csv", **entry, "where": {"site/part": {"not": part}}} for part in ("back", "face")]
    own = {"datasets": entries, "methods": "vanilla", "train": study.TRAIN | {"epochs": 1}}
    results = helpers.run_with_tables(own, out := tmp_path / "out")
    (setting,) = results.results.filter(like="site/part")
    assert pd.read_csv(out / "results.csv")[setting].nunique() == 2
    assert setting not in {*results.summary["metric"]}
    assert len(made_up.table(out, "scores")) == 2
    assert "unknown metric" in command("report", out, "--metric", setting)[2]

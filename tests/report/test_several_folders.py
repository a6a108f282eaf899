"""One report of several output folders."""

import shutil

import pandas as pd
import pytest

import ncray
from ncray.analysis.combine import CombinedFolder
from ncray.report.tables import study
from tests.support import helpers, made_up
from tests.support.helpers import small


def made(out, bonus=0.0, fields=None, **changes):
    def epochs(trial):
        return [{"test/acc_unbiased": trial.seed / 10 + bonus}]

    return made_up.folder(out, small(**changes), epochs, **(fields or {}))


def means(*folders):
    summary = ncray.load([folder.path for folder in folders]).summary
    return summary.query("metric == 'test/acc_unbiased'")[["n", "mean"]].round(6).to_numpy().tolist()


def with_other_version(folder, **fields):
    """As if the data or a method's code had been another."""
    plan = folder.plan()
    for number, cell in enumerate(plan.cells):
        for seed, key in cell.trials.items():
            cell.trials[seed] = key[:-8] + "00000000"
            folder.trial(key).path.rename(folder.trial(cell.trials[seed]).path)
        plan.cells[number] = cell.model_copy(update=fields)
    folder.write_plan(plan)
    return folder


def test_seeds_are_pooled_and_a_shared_trial_counts_once(tmp_path):
    first, second = (
        made(tmp_path / "a", seeds=[0, 1]),
        made(tmp_path / "b", seeds=[1, 5], methods=["vanilla", "lff"]),
    )
    assert means(first, second) == [[3, 0.2], [2, 0.3]]
    assert means(first, first) == means(first) == [[2, 0.05]]
    assert ncray.load([first.path, second.path]).results["trial"].is_unique


def test_a_trial_is_read_where_it_has_finished(tmp_path):
    begun = helpers.fill(tmp_path / "a", small(seeds=[3]), lambda _: False)
    assert means(begun, made(tmp_path / "b", seeds=[3])) == [[1, 0.3]]


@pytest.mark.parametrize(
    ("changes", "fields", "note"),
    [
        ({"train": {"lr": 0.5}}, None, r"train.lr \(a: 0.001; b: 0.5\)"),
        ({"select": "last"}, None, r"select \(a: val/acc_unbiased; b: last\)"),
        ({}, {"fingerprint": "f" * 16}, r"data \(a: \w+; b: ffffffff\)"),
        ({}, {}, "the code, weights, names or rules behind equal settings"),
    ],
)
def test_cells_that_differ_are_never_pooled_and_a_note_says_how(tmp_path, command, changes, fields, note):
    first, second = made(tmp_path / "a", seeds=[0]), made(tmp_path / "b", 0.5, seeds=[1], **changes)
    if fields is not None:
        with_other_version(second, **fields)
    with pytest.warns(UserWarning, match=note):
        assert means(first, second) == [[1, 0], [1, 0.6]]
    assert command("report", first.path, second.path, "--out", tmp_path / "both", "--tables-only")[0] == 0
    entries = pd.read_csv(tmp_path / "both" / "table.csv").query("table == 'scores' and n > 0")
    assert entries["mean"].tolist() == [0, 0.6]
    assert "never pooled" in (tmp_path / "both" / "index.html").read_text().partition("<nav")[0]


def test_methods_that_saw_different_data_share_no_row(tmp_path, command):
    other = with_other_version(made(tmp_path / "b", 0.5, methods="lff"), fingerprint="f" * 16)
    command("report", made(tmp_path / "a").path, other.path, "--out", tmp_path / "both", "--tables-only")
    assert "no baseline" in (tmp_path / "both" / "tables" / "comparisons.csv").read_text()


@pytest.mark.parametrize("difference", ["data", "code", "select"])
def test_the_study_never_takes_its_clean_run_from_a_folder_that_differs(tmp_path, difference):
    fields = {"relabelled_group": "a", "group_names": ["a"]}
    first = made(tmp_path / "a", fields=fields, bias_ratios="0%")
    if difference == "select":
        second = made(tmp_path / "b", fields=fields, bias_ratios=["0%", "5%"], seeds=[1], select="last")
    else:
        second = made(tmp_path / "b", fields=fields, bias_ratios="5%")
        with_other_version(second, **({"fingerprint": "f" * 16} if difference == "data" else {}))
    plan = CombinedFolder([first.path, second.path]).plan()
    cleans = [list(clean.trials) for _, clean, _ in study.pairs(study.families(plan))]
    assert (cleans, len(plan.differences)) == ([[1]] * (difference == "select"), 1)


def test_seeds_are_pooled_wherever_each_machine_kept_the_data(tmp_path):
    folders = [made(tmp_path / name, seeds=[seed]) for seed, name in enumerate("ab")]
    for folder in folders:
        plan = folder.plan()
        plan.cells[0].identity["dataset"]["path"] = str(folder.path)
        folder.write_plan(plan)
    assert means(*folders) == [[2, 0.05]]


@pytest.mark.slow
def test_a_sweep_split_over_two_folders_gives_the_report_of_the_whole(tmp_path, command):
    whole = helpers.fill(tmp_path / "whole", small(methods=["vanilla", "lff"], seeds=[0, 1]))
    for name, seed in {"a": 0, "b": 1}.items():
        part = helpers.fill(tmp_path / name, small(methods=["vanilla", "lff"], seeds=[seed]), lambda _: False)
        for trial in part.plan().trials():
            shutil.copytree(whole.trial(trial.key).path, part.trial(trial.key).path)
    command("report", whole.path, "--tables-only")
    status, _, error = command("report", tmp_path / "a", tmp_path / "b", "--out", both := tmp_path / "both")
    assert status == 0
    assert "failed" not in error
    assert len(list(both.glob("figures/*.png"))) == 7
    assert (both / "table.csv").read_text() == (whole.path / "report" / "table.csv").read_text()
    assert (both / "summary.csv").read_text() == whole.table("summary").read_text()
    assert not [*tmp_path.glob("[ab]/report"), *tmp_path.glob("[ab]/*.csv")]


def test_a_report_overwrites_nothing_else(tmp_path, command):
    first, second = made(tmp_path / "a").path, made(tmp_path / "b").path
    command("report", first, "--tables-only")
    for arguments, cause in [
        ([], "--out DIR"),
        (["--out", first], "holds other files"),
        (["--out", first / "report"], "a sweep's own report"),
        (["--out", first / "sweep.json"], "cannot make the folder"),
        ([tmp_path / "c", "--out", tmp_path / "new"], "no sweep.json"),
    ]:
        status, _, error = command("report", first, second, *arguments)
        assert status == 2, error
        assert cause in error
    with pytest.raises(ncray.InputError, match="empty"):
        ncray.load([])


def test_private_errors_stay_out_of_a_combined_report(tmp_path, command):
    private = made(tmp_path / "a", fields={"private": True}, seeds=[0, 1])
    private.trial(private.plan().cells[0].trials[1]).fail("cannot read 17.png", "")
    command("report", private.path, made(tmp_path / "b").path, "--out", tmp_path / "both", "--tables-only")
    written = [path.read_bytes() for path in tmp_path.glob("both/**/*.*")]
    assert len(written) > 5
    assert b"17.png" not in b"".join(written)

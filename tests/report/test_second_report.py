"""A report reuses what an earlier one worked out, and never anything that is out of date."""

import itertools
import os
import shutil

import pandas as pd
import pytest

import ncray
from ncray.analysis.report_folder import ReportFolder
from ncray.store import memo
from tests.support import helpers, layouts, made_up
from tests.support.commands import started
from tests.support.helpers import small

SWEEP = small(bias_ratios=["2%", "5%"])


def times(out, pattern):
    return {path.name: path.stat().st_mtime_ns for path in out.glob(pattern)}


def scored(value):
    return lambda _: [{"test/acc_unbiased": value, "train/nc1": value}]


@pytest.mark.slow
def test_only_figures_whose_inputs_changed_are_drawn_again(tmp_path, command):
    folder = made_up.folder(tmp_path, SWEEP, scored(0.5))

    def drawn(*arguments):
        before = times(tmp_path, "report/figures/*.png")
        command("report", tmp_path, *arguments)
        after = times(tmp_path, "report/figures/*.png")
        assert (tmp_path / "report" / "index.html").read_text().count("<img ") == len(after) == 4
        return {
            name.replace("-colored_digits-mlp", "")[:-4] for name in after if after[name] != before.get(name)
        }

    every = drawn()
    assert drawn() == set()
    made_up.rewrite(folder.trial(folder.plan().cells[0].trials[0]), [made_up.record(1, scored(0.6)(0)[0])])
    assert drawn() == every - {"curves-5pct"} == {"ratio", "collapse", "curves-2pct"}
    next(tmp_path.glob("report/figures/ratio*.pdf")).write_text("damaged")
    assert drawn() == {"ratio"}
    assert drawn("--select", "last") == every


@pytest.fixture
def quick_figures(monkeypatch):
    """Each drawing gives other bytes, and takes no time."""
    numbers = itertools.count()
    monkeypatch.setattr(
        "ncray.report.writing.render", lambda _: dict.fromkeys(("png", "pdf"), b"%d" % next(numbers))
    )
    monkeypatch.setattr("ncray.tracking.tracker.has_mlflow", lambda: False)


def figures(out):
    return {path.name: path.read_bytes() for path in out.glob("report/figures/*")}


def shown(out):
    return (out / "report" / "index.html").read_text().count("<img ")


def test_tables_only_keeps_the_figures_that_are_still_right(tmp_path, command, quick_figures):
    folder = made_up.folder(tmp_path, SWEEP, scored(0.5))
    command("report", tmp_path)
    before = figures(tmp_path)
    command("report", tmp_path, "--tables-only")
    assert (figures(tmp_path), 2 * shown(tmp_path)) == (before, len(before))

    made_up.rewrite(folder.trial(folder.plan().cells[0].trials[0]), [made_up.record(1, scored(0.6)(0)[0])])
    command("report", tmp_path, "--tables-only")
    assert figures(tmp_path) == {name: content for name, content in before.items() if "5pct" in name} != {}
    assert 2 * shown(tmp_path) == len(figures(tmp_path))
    command("report", tmp_path, "--tables-only", "--select", "last")
    assert (figures(tmp_path), shown(tmp_path)) == ({}, 0)


def test_an_interrupted_run_with_a_new_plan_keeps_the_figures_that_are_still_right(
    tmp_path, monkeypatch, quick_figures
):
    entry = layouts.own(tmp_path / "data") | {"name": "csv", "positive": "carcinoma"}
    own = {"datasets": entry, "bias_ratios": "none", "train": {"model": "mlp", "image_size": 7, "epochs": 1}}
    helpers.run(small(blocks=[own, {}]), out := tmp_path / "out")
    before, during = figures(out), {}

    def interrupt(*_):
        during.update(figures(out))
        assert not (out / "report" / "table.md").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr("ncray.launch.monitor.Monitor.run_in_process", interrupt)
    with pytest.raises(KeyboardInterrupt):
        helpers.run(small(blocks=[own, {"seeds": 1}]), out)
    assert figures(out) == during == {name: content for name, content in before.items() if "csv" in name}
    assert any(name.startswith("roc") for name in during)
    assert 2 * shown(out) == len(during) < len(before)


def test_the_figure_of_a_search_follows_its_candidates(tmp_path, command, quick_figures):
    sweep = small(train={"lr": {"choice": [0.1, 0.01]}, "epochs": 1}, search={"scheduler": "none"})
    helpers.run(sweep, tmp_path)
    before = figures(tmp_path)
    command("report", tmp_path, "--tables-only")
    assert figures(tmp_path) == before
    folder = helpers.OutputFolder(tmp_path)
    candidate = folder.trial(next(folder.plan().candidates()).key)
    made_up.rewrite(candidate, [made_up.record(1, {"val/acc_unbiased": 0.001})])
    command("report", tmp_path, "--tables-only")
    assert {name.partition("-")[0] for name in before.keys() - figures(tmp_path).keys()} == {"search"}


def test_other_code_makes_every_derived_file_again_and_changes_no_record(
    tmp_path, command, monkeypatch, quick_figures
):
    helpers.fill(tmp_path, small())
    derived = ("trials/*/.reading", "trials/*/.scores", "history.csv", "report/figures/curves*")

    def after_a_report():
        command("report", tmp_path)
        return [times(tmp_path, pattern) for pattern in derived], times(tmp_path, "trials/*/[!.]*")

    saved, records = after_a_report()
    assert all(saved)
    assert after_a_report() == (saved, records)
    assert ReportFolder(helpers.OutputFolder(tmp_path)).saved_intervals()
    monkeypatch.setattr(memo, "_CODE", b"another release")
    assert ReportFolder(helpers.OutputFolder(tmp_path)).saved_intervals() == {}
    saved_again, records_again = after_a_report()
    assert records_again == records
    for before, after in zip(saved, saved_again, strict=True):
        assert all(after[name] != before[name] for name in before)


def test_saved_readings_follow_their_files(tmp_path, command):
    folder = made_up.folder(tmp_path, SWEEP, scored(0.5))
    first, second = (folder.trial(trial.key) for trial in folder.plan().trials())
    ncray.load(tmp_path)
    assert not first.saved_reading.exists()
    command("report", tmp_path, "--tables-only")
    before = times(tmp_path, "history.csv")
    command("report", tmp_path, "--tables-only")
    assert times(tmp_path, "history.csv") == before

    made_up.rewrite(first, [made_up.record(1, scored(0.7)(0)[0])])
    second.saved_reading.write_bytes(second.saved_reading.read_bytes()[:-8] + bytes(8))
    command("report", tmp_path, "--tables-only")
    assert pd.read_csv(folder.table("history"))["train/nc1"].tolist() == [0.7, 0.5]
    folder.table("history").write_text("edited")
    command("report", tmp_path, "--tables-only")
    assert len(pd.read_csv(folder.table("history"))) == 2

    status = first.history_file.stat()
    first.history_file.write_text(first.history_file.read_text().replace("0.7", "0.9"))
    os.utime(first.history_file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.warns(UserWarning, match="damaged"):
        assert ncray.load(tmp_path).results["status"].tolist() == ["pending", "done"]


def test_saved_intervals_follow_the_predictions(tmp_path, command):
    folder = helpers.fill(tmp_path, small(methods=["vanilla", "etf_debias"], select="last"))

    def intervals():
        command("report", tmp_path, "--tables-only")
        return made_up.table(tmp_path, "intervals").iloc[0, -2:].tolist()

    plain, debiased = intervals()
    assert intervals() == [plain, debiased] != [plain, plain]
    shutil.copy(*(folder.trial(trial.key).predictions for trial in folder.plan().trials()))
    assert intervals() == [plain, plain]


@pytest.mark.slow
def test_the_files_are_written_although_the_reader_of_the_tables_has_left(tmp_path):
    made_up.folder(tmp_path, SWEEP, scored(0.5))
    with started("report", tmp_path, "--tables-only") as report:
        report.stdout.close()
        assert report.wait(120) == 0
    assert "50.0" in (tmp_path / "report" / "table.md").read_text()

import json
import re
import shutil

import pandas as pd
import pytest

import ncray
from ncray.analysis.layout import layouts
from ncray.cli.final_tables import print_tables
from ncray.store.output_folder import OutputFolder
from ncray.store.result import TrialResult
from tests.support import helpers, made_up
from tests.support.helpers import small


def epoch(number, val, test):
    metrics = {"val/acc_unbiased": val, "test/acc_unbiased": test, "train/nc1": test, "train/nc2": None}
    metrics |= {"time/train_s": 40.0, "time/eval_s": 20.0}
    return {"epoch": number, "phase": "main", "last_phase": True, "timestamp": 0.0, "metrics": metrics}


@pytest.fixture
def by_hand(tmp_path):
    """Vanilla scores 0.5, 0.6 and 1.0 where validation is best. ETF-Debias has one seed of three."""
    folder = helpers.fill(
        tmp_path / "out", small(methods=["vanilla", "etf_debias"], seeds=[0, 1, 2]), lambda _: False
    )
    trials = [folder.trial(trial.key) for trial in folder.plan().trials()]
    for trial, score in zip(trials, [0.5, 0.6, 1.0, 0.8, 0.1, 0.1], strict=True):
        with trial.claim():
            trial.write_history([epoch(1, 0.1, 0.99), epoch(2, 0.3, score), epoch(3, 0.2, 0.0)])
    for trial in trials[:4]:
        trial.finish(TrialResult(status="done", stop_reason="epochs"))
    trials[4].fail("the [red]cause", "its traceback")
    trials[5].write_history([epoch(1, 0.9, 0.1)])
    return folder


def test_frames_hold_numbers_worked_out_by_hand(by_hand):
    loaded = ncray.load(by_hand.path)
    named = "trial dataset model bias_ratio method seed workers status epoch epochs_run stop_reason"
    assert list(loaded.results.columns[:11]) == named.split()
    assert loaded.results["status"].tolist() == ["done"] * 4 + ["failed", "pending"]
    assert loaded.results["epoch"].tolist() == [2] * 4 + [pd.NA] * 2
    assert (list(loaded.history.columns[:2]), len(loaded.history)) == (["trial", "epoch"], 16)

    summary = loaded.summary.set_index(["method", "metric"])[["n", "mean", "std", "ci95"]]
    std = 0.07**0.5
    assert summary.loc["vanilla", "test/acc_unbiased"].tolist() == pytest.approx(
        [3, 0.7, std, 4.302653 * std / 3**0.5]
    )
    nan = float("nan")
    assert summary.loc["etf_debias", "test/acc_unbiased"].tolist() == pytest.approx(
        [1, 0.8, nan, nan], nan_ok=True
    )
    assert summary.loc["vanilla", "train/nc2"].tolist() == pytest.approx([0, nan, nan, nan], nan_ok=True)


def test_tables_show_every_seed_that_is_missing(by_hand, command):
    status, output, _ = command("report", by_hand.path, "--tables-only")
    assert status == 0
    assert re.search(
        r"colored_digits +mlp +5% +acc_unbiased +70.0 ± 26.5 \(n=3\) +80.0 \(n=1, 1 failed, 1 pending\)",
        output,
    )
    assert re.search(r"NC2 on train +– \(n=0, 3 no value\)", output)
    assert "highest val/acc_unbiased (unbiased validation data, with its bias labels)" in output


def test_a_moved_folder_gives_the_same_files(by_hand, command, tmp_path):
    command("report", by_hand.path, "--tables-only")
    moved = OutputFolder(
        shutil.copytree(by_hand.path, tmp_path / "moved", ignore=shutil.ignore_patterns("*.csv"))
    )
    command("report", moved.path, "--tables-only")
    for name in ("results", "history", "summary"):
        assert moved.table(name).read_text() == by_hand.table(name).read_text()
    for name in ("table.md", "table.tex", "table.csv", "index.html"):
        assert (moved.path / "report" / name).read_text() == (by_hand.path / "report" / name).read_text()


def test_the_csv_files_hold_the_frames_to_the_last_digit(by_hand, command):
    first, *_, failed, _ = (by_hand.trial(trial.key) for trial in by_hand.plan().trials())
    made_up.rewrite(first, [epoch(1, 0.1 + 0.2, 1e-300), epoch(2, 1.0, -1.5e22) | {"phase": 'a,"b"\r\nc'}])
    failed.fail("=cmd()", "")
    command("report", by_hand.path, "--tables-only")
    loaded = ncray.load(by_hand.path)
    history = pd.read_csv(by_hand.table("history"))
    pd.testing.assert_frame_equal(history, loaded.history, check_exact=True)
    assert pd.read_csv(by_hand.table("results"))["stop_reason"][4] == "'=cmd()"


def test_status(by_hand, command):
    status, output, _ = command("status", by_hand.path)
    assert status == 0
    assert "4/6 done, 1 pending, 1 failed, about 0:02:00 left" in output
    assert "etf_debias seed 1 failed: the [red]cause" in output
    assert "It is not running" in output

    with by_hand.locked(), by_hand.trial(list(by_hand.plan().trials())[-1].key).claim():
        _, output, _ = command("status", by_hand.path)
    assert "1 running" in output
    assert "seed 2: epoch 1/3" in output
    assert "It is not running" not in output


def test_status_says_which_variant_has_failed(tmp_path, command):
    sweep = small(methods=["vanilla", {"name": "etf_debias", "alpha": [0.4, 0.8]}])
    folder = helpers.fill(tmp_path, sweep, lambda _: False)
    for trial in folder.plan().trials():
        with folder.trial(trial.key).claim():
            folder.trial(trial.key).fail("the cause", "")
    output = command("status", tmp_path)[1]
    for name in ("vanilla seed 0", "etf_debias seed 0 alpha=0.4", "etf_debias seed 0 alpha=0.8"):
        assert f"{name} failed: the cause" in output


def test_a_sweep_that_has_not_begun_has_tables_too(tmp_path, command):
    helpers.fill(tmp_path, small(), lambda _: False)
    assert "– (n=0, 1 pending)" in command("report", tmp_path)[1]
    assert ncray.load(tmp_path).summary["n"].tolist() == [0]


def test_variants_are_never_pooled(tmp_path):
    methods = ["vanilla", {"name": "etf_debias", "alpha": [0.4, 0.8]}]
    blocks = [{}, {"name": "50% [b]", "train": {"lr": 0.1}}]
    folder = helpers.fill(
        tmp_path, small(methods=methods, train={"lr": [0.1, 0.2]}, blocks=blocks), lambda _: False
    )
    main, named = layouts(folder.plan())
    assert main.columns == ["vanilla", "etf_debias† alpha=0.4", "etf_debias† alpha=0.8"]
    assert (main.headings[-1], [row[-1] for row in main.rows]) == ("train.lr", ["0.1", "0.2"])
    assert (named.title, len(named.rows)) == ("50% [b]", 1)
    summary = ncray.load(tmp_path).summary
    assert len(summary.drop_duplicates(["method", "method.alpha", "train.lr"])) == len(summary) == 6


@pytest.mark.parametrize(
    "axis",
    [
        {"validation": ["unbiased", "none"]},
        {"early_stopping": [None, {"patience": [1, 2]}]},
        {"train": {"schedule": [None, "step", "plateau"]}},
        {"train": {"optimizer": ["adam", "sgd"], "momentum": [0, 0.5]}},
        {"train": {"model": ["mlp", {"name": "resnet18", "small_stem": [True, False]}]}},
        {"train": {"model": "resnet20"}, "resources": {"workers": [1, 2]}},
    ],
    ids=str,
)
def test_every_cell_has_a_spot_of_its_own(axis):
    plan = helpers.plan(small(**axis))
    (layout,) = layouts(plan)
    assert len(plan.cells) > 1
    assert sorted(number for row in layout.rows.values() for number in row.values()) == list(
        range(len(plan.cells))
    )


def test_methods_trained_on_unequal_terms_are_pointed_out():
    (layout,) = layouts(helpers.plan(small(blocks=[{}, {"methods": "etf_debias", "train": {"epochs": 9}}])))
    assert (len(layout.rows), layout.unequal) == (1, ["train.epochs"])


@pytest.mark.parametrize("name", ["status", "report", "sync", "ui"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no sweep.json"),
        ("{", "cannot read"),
        ("[]", "damaged"),
        (json.dumps({"format": 99}), "Upgrade"),
    ],
)
def test_a_folder_that_is_no_sweep(tmp_path, command, name, content, cause):
    if content:
        (tmp_path / "sweep.json").write_text(content)
    status, _, error = command(name, tmp_path)
    assert status == 2
    assert cause in error


def test_a_narrow_terminal_gets_panels_and_no_folded_numbers(tmp_path, capsys, monkeypatch):
    folder = helpers.fill(tmp_path, small(methods=["vanilla", "lff", "end", "sd", "jtt"]), lambda _: False)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    print_tables(folder.plan(), ncray.load(tmp_path))
    assert capsys.readouterr().out.count("– (n=0, 1 pending)") == 5

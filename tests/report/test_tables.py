"""The tables, against numbers worked out by hand."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import ncray
from ncray.report.scores import Scores
from ncray.scoring.names import EPOCH_RULES, direction
from ncray.store.history import selected_epoch
from tests.support import helpers, made_up
from tests.support.helpers import small
from tests.support.made_up import table

AT_BEST_VALIDATION = {"vanilla": [0.5, 0.6, 0.7], "lff": [0.6, 0.8, 1.0], "etf_debias": [0.7, 0.75, 0.8]}


@pytest.fixture
def report(command):
    def run(out, *arguments):
        status, output, error = command("report", out, "--tables-only", *arguments)
        assert status == 0, error
        return output

    return run


@pytest.fixture
def out(tmp_path):
    """Validation prefers epoch 2. Epoch 1 has the best test score, and epoch 3 is 10 points below epoch 2."""

    def epochs(trial):
        score, slow = AT_BEST_VALIDATION[trial.cell.method][trial.seed], trial.cell.method == "lff"
        return [
            {"val/acc_unbiased": val, "val/loss": val, "test/acc_unbiased": test, "train/nc1": test}
            | {"time/train_s": seconds * (1 + trial.seed) * (2 if slow else 1)}
            for val, test, seconds in [(0.2, 1.0, 10), (0.9, score, 1), (0.1, score - 0.1, 1)]
        ]

    return made_up.folder(tmp_path, small(methods=list(AT_BEST_VALIDATION), seeds=[0, 1, 2]), epochs).path


def test_the_table_in_every_format(out, report):
    assert re.search(
        r"60.0 ± 10.0 \(n=3\) +80.0 ± 20.0 \(n=3\) +75.0 ± 5.0 \(n=3\) +\+5.0 \(lff\)", report(out)
    )
    markdown, latex = ((out / "report" / name).read_text() for name in ("table.md", "table.tex"))
    assert "| 60.0 ± 10.0 (n=3) | **80.0 ± 20.0** (n=3) | 75.0 ± 5.0 (n=3) | +5.0 (LfF) |" in markdown
    assert r"\sd{\textbf{80.0}}{$\pm$20.0} & \sd{\underline{75.0}}{$\pm$5.0} \\" in latex
    for text in (markdown, latex, (out / "report" / "tables" / "scores.csv").read_text()):
        for statement in ("sample standard deviation", "unbiased validation data", "Trains on the training"):
            assert statement in text
    entries = pd.read_csv(out / "report" / "table.csv").query("table == 'scores' and column == 'lff'")
    assert entries[["n", "mean", "std", "bold"]].to_numpy().tolist() == [pytest.approx([3, 0.8, 0.2, True])]


def test_less_collapse_is_not_better_and_the_epoch_shows(out, report):
    report(out)
    lines = table(out, "collapse").set_index("metric")
    assert (lines.loc["NC1 on train", "margin"], lines.loc["epoch", "lff"]) == ("'-0.150 (vanilla)", "2")


def test_three_ways_to_choose_the_epoch(out, report):
    report(out)
    lines = table(out, "selection").set_index("epoch")
    assert lines["vanilla"].str[:5].to_dict() == {
        "validation": "60.0 ",
        "last": "50.0 ",
        "test (oracle)": "100.0",
    }
    assert lines.loc["test (oracle)", "margin"] == "tie"


@pytest.mark.parametrize(
    ("rule", "mean"),
    [("last", "50.0"), ("val/loss", "50.0"), ("early_stop", "50.0"), ("test/acc_unbiased", "100.0")],
)
def test_select_changes_the_report_and_not_the_sweeps_own_files(out, report, rule, mean):
    output = report(out, "--select", rule)
    assert table(out, "scores")["vanilla"][0].startswith(mean)
    assert ("test scores (%), at an oracle's epoch" in output) == rule.startswith("test/")
    assert set(pd.read_csv(out / "results.csv")["epoch"]) == {2}


def test_choosing_after_the_fact_agrees_with_choosing_in_training(tmp_path):
    random = np.random.default_rng(0)

    def epochs(_):
        return [{name: random.choice([None, 0.1, 0.2, 0.3]) for name in EPOCH_RULES} for _ in range(7)]

    folder = made_up.folder(tmp_path, small(seeds=list(range(8)), select="last"), epochs, stop_epoch=5)
    (cell,) = folder.plan().cells
    histories = {seed: folder.trial(key).history() for seed, key in cell.trials.items()}
    for seed, history in histories.items():
        for record in history[: seed % 4]:
            record["last_phase"] = False
        made_up.rewrite(folder.trial(cell.trials[seed]), history)
    scores = Scores(ncray.load(tmp_path))
    for rule in (*EPOCH_RULES, "early_stop"):
        wanted = {seed: selected_epoch(history, rule, 5) for seed, history in histories.items()}
        assert scores.epochs(cell, rule) == {seed: epoch for seed, epoch in wanted.items() if epoch}


def test_comparisons_pair_by_seed_and_three_seeds_are_too_few(out, report):
    """lff less vanilla is 10, 20 and 30 points: t = 2√3, and on 2 degrees of freedom p = 1 − t/√(t² + 2).

    etf_debias less vanilla is 20, 15 and 10, so t = 3√3 and p = 0.0351, which Holm doubles.
    """
    report(out)
    lff, etf = table(out, "comparisons").iloc[:, 5:].to_numpy().tolist()
    assert lff[:4] == ["'+20.0 (n=3)", "[-4.8, +44.8]", "0.0742 (0.0742)", "0.5 (0.25)"]
    assert (etf[2], etf[-1]) == ("0.0702 (0.0351)", "too few seeds to tell")
    assert "against etf_debias" in report(out, "--baseline", "ETF-Debias")
    assert table(out, "comparisons")["difference"].tolist() == ["'-15.0 (n=3)", "'+5.0 (n=3)"]


def test_a_missing_seed_shifts_no_pair(tmp_path, report):
    def epochs(trial):
        gain = (trial.cell.method == "lff") * (0.01 + trial.seed % 2 / 1000)
        return [{"test/acc_unbiased": trial.seed / 10 + gain}] * (
            (trial.cell.method, trial.seed) != ("vanilla", 0)
        )

    made_up.folder(tmp_path, small(methods=["vanilla", "lff"], seeds=list(range(7))), epochs)
    report(tmp_path)
    line = table(tmp_path, "comparisons").iloc[0]
    assert re.fullmatch(r"'\+1\.[01] \(n=6, 1 without a pair\)", line["difference"])
    assert (line["sign-flip"], line["verdict"]) == ("0.0312 (0.0312)", "higher")


def test_time_is_relative_to_vanilla_on_the_same_seed(out, report):
    report(out)
    assert table(out, "time")["lff"].tolist() == ["2.00 ± 0.00 (4.00 s, n=3)", "2.00 ± 0.00 (48.0 s, n=3)"]


def test_the_margin_passes_over_a_methods_own_variants(tmp_path, report, command):
    def epochs(trial):
        return [{"test/acc_unbiased": trial.cell.details.get("method.alpha", 0.1)}]

    made_up.folder(tmp_path, small(methods=["vanilla", {"name": "etf_debias", "alpha": [0.7, 0.8]}]), epochs)
    assert "+70.0 (etf_debias† alpha=0.8)" in report(tmp_path, "--baseline", "etf_debias alpha=0.7")
    assert table(tmp_path, "comparisons")["difference"].tolist() == ["'-60.0 (n=1)", "'+10.0 (n=1)"]
    status, _, error = command("report", tmp_path, "--baseline", "etf_debias")
    assert status == 2
    assert "several variants" in error


def test_a_search_under_way_is_reported_and_shows_no_value_as_chosen(tmp_path, report):
    helpers.fill(
        tmp_path, small(train={"lr": {"loguniform": [1e-5, 1e-2]}}, search={"samples": 2}), lambda _: False
    )
    output = report(tmp_path)
    assert "no winner" in output
    assert "A search on validation data chose train.lr" in output
    assert re.search(r"train.lr</td>\s*<td>loguniform", (tmp_path / "report" / "index.html").read_text())


def test_any_metric_can_be_shown(out, report):
    report(out, "--metric", "nc1", "--metric", "acc_unbiased")
    lines = table(out, "scores")[["metric", "margin"]].to_numpy().tolist()
    assert lines == [["train/nc1", "'-0.150 (vanilla)"], ["test/acc_unbiased", "'+5.0 (lff)"]]


def test_every_recorded_metric_has_the_right_direction(tmp_path):
    names = {
        name.partition("/")[2] for name in helpers.numbers(helpers.train(tmp_path, train={"epochs": 1}))[0]
    }
    higher = {name for name in names if direction(f"test/{name}/acc") == 1}
    unranked = {name for name in names if direction(f"test/{name}") == 0}
    kinds = ("", "_balanced", "_unbiased", "_aligned", "_conflicting", "_worst_group")
    assert higher == {"auroc", "f1", *(f"acc{kind}" for kind in kinds)}
    assert unranked == {"lr", "nc1_bias", "nc_classes", "nc_rank", "worst_group_size", "classes_predicted"}


@pytest.mark.parametrize(
    ("flag", "value", "hint"),
    [
        ("--metric", "test/acc_unbaised", "Did you mean test/acc_unbiased"),
        ("--metric", "", "Valid: test/acc_unbiased"),
        ("--select", "time/train_s", "unknown rule"),
        ("--select", "val/los", "Did you mean val/loss"),
        ("--baseline", "jtt", "Valid: etf_debias, lff, vanilla"),
        ("--data-root", "nowhere", "not a folder"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(out, command, flag, value, hint):
    status, output, error = command("report", out, flag, value)
    assert (status, output, error.count("\n"), (out / "report").exists()) == (2, "", 1, False)
    assert hint in error


AWKWARD = '=a_b & 5% <i>{x}</i> $1 #2 ~^\\ | [é 中 "*'


@pytest.fixture
def awkward(tmp_path, report):
    """Also too wide and too long for one page."""
    methods = {"name": "etf_debias", "alpha": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]}
    sweep = small(methods=methods, train={"lr": [number / 100 for number in range(1, 8)]})
    folder = made_up.folder(tmp_path, sweep, lambda trial: [{"test/acc_unbiased": 0.5}], tables=[AWKWARD])
    plan = folder.plan()
    plan.notes.append(AWKWARD)
    for cell in plan.cells:
        cell.settings["dataset"]["name"] = AWKWARD
    folder.write_plan(plan)
    assert AWKWARD in report(tmp_path)
    return tmp_path / "report"


def test_names_stay_text_in_csv_html_and_markdown(awkward):
    for path in [*awkward.rglob("*.csv"), *awkward.parent.glob("*.csv")]:
        fields = {field for row in csv.reader(path.read_text().splitlines()) for field in row}
        assert not [field for field in fields if field.startswith(("=", "+", "@")) if field != "+0.0"]
        assert any(field.startswith(f"'{AWKWARD}") for field in fields)
    page = (awkward / "index.html").read_text()
    assert "<i>" not in page
    assert "=a_b &amp; 5% &lt;i&gt;" in page
    assert r"=a_b \& 5% \<i\>{x}\</i\> \$1 \#2 \~^\\ \| \[é" in (awkward / "table.md").read_text()


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
def test_the_latex_compiles_alone_and_inside_a_paper(awkward):
    (scores,) = awkward.glob("tables/scores*.tex")
    body = rf"\input{{tables/{scores.name}}} \input{{table}} The end."
    (awkward / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    for name in ("table", "paper"):
        compiled = subprocess.run(
            ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name], cwd=awkward, capture_output=True
        )
        assert compiled.returncode == 0, compiled.stdout[-2000:]
        assert b"Float too large" not in compiled.stdout or name == "paper"
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=awkward, text=True)
    assert "& 5% <i>{x}</i> $1 #2" in text
    assert "The end." in text

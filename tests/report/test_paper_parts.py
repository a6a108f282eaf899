"""The ablation table, the sensitivity figures, the table of costs and the order of columns."""

import shutil

import numpy as np
import pandas as pd
import pytest

from ncray import InputError
from ncray.analysis.display import DisplayNames
from ncray.analysis.frames import collect
from ncray.analysis.layout import baseline_column, layouts
from ncray.core.locations import Locations
from ncray.report.contents import Report
from ncray.report.figures.sensitivity import suits_a_log_axis
from ncray.report.scores import Scores
from ncray.report.tables.study import families
from ncray.store.result import TrialResult
from tests.support import helpers, made_up

ODD = r"=1+$x^2$ <b>_&"


def by_options(trial):
    """A score that tells the trial's options, rate and seed."""
    method, lr = trial.cell.settings["method"], trial.cell.settings["train"]["lr"]
    score = 0.3 + 0.1 * (method.get("alpha", 0) + method.get("length", 1)) * (1 + trial.seed) + lr
    return [{"test/acc_unbiased": score, "val/acc_unbiased": score, "train/nc1": 1 / score}]


def made(out, **changes):
    return made_up.folder(out, helpers.small(**{"seeds": [0, 1]} | changes), by_options)


def figures(folder):
    plan = folder.plan()
    report = Report(
        plan, folder, Scores(collect(plan, folder)), Locations.choose(), names=DisplayNames.in_print({})
    )
    (section,) = (each for each in report.sections if each.title == "Sensitivity")
    return {figure.name.split()[1]: figure for figure in section.figures}


def curves(axes):
    return [np.array(each.lines[0].get_data(), float).round(6).tolist() for each in axes.containers]


def test_an_ablation_is_paired_by_seed_and_stays_out_of_the_main_table(tmp_path, command):
    method = {"name": "etf_debias", "alpha": 0.8, "ablate": {"alpha": 0}}
    for name, seeds in (("a", [0]), ("b", [1])):
        made(tmp_path / name, methods=["vanilla", method], seeds=seeds, names={"alpha=0": ODD})
    command("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both" / "report", "--tables-only")
    ablation = made_up.table(tmp_path / "both", "ablation")
    assert ablation[["variant", "score", "difference"]].values.tolist() == [
        ["full", "57.1 ± 12.7 (n=2)", ""],
        ["alpha=0", "45.1 ± 7.1 (n=2)", "'-12.0 (n=2)"],  # The quote keeps it from a spreadsheet's formulas.
    ]
    assert list(made_up.table(tmp_path / "both", "scores"))[4:] == ["vanilla", "etf_debias†", "margin"]
    assert pd.read_csv(tmp_path / "both" / "report" / "results.csv")["ablation"].count() == 2
    report = tmp_path / "both" / "report"
    assert "&lt;b&gt;" in (report / "index.html").read_text()
    assert r"\$x" in (report / "tables" / "ablation.tex").read_text()


def test_each_numeric_setting_gets_a_figure_with_the_others_held_fixed(tmp_path):
    methods = ["vanilla", {"name": "etf_debias", "alpha": [0.2, 0.4, 0.6]}, {"name": "end", "length": [1, 2]}]
    drawn = figures(made(tmp_path, methods=methods, train={"lr": [0.001, 0.01]}))
    assert set(drawn) == {"method.alpha", "method.length", "train.lr"}
    slow, fast = drawn["method.alpha"].draw().axes
    assert (slow.get_xscale(), fast.get_title()) == ("linear", "train.lr 0.01")
    assert curves(slow) == [[[0.2, 0.4, 0.6], [48.1, 51.1, 54.1]]]
    assert slow.lines[-1].get_ydata()[0] == pytest.approx(45.1)  # Vanilla's level.
    # A length of 1 is left out of the key, and must still have its point.
    assert [xs for xs, _ in curves(drawn["method.length"].draw().axes[0])] == [[1, 2]]
    (axes,) = drawn["train.lr"].draw().axes
    assert (axes.get_xscale(), len(curves(axes))) == ("log", 6)


def test_a_list_under_ablate_gets_a_figure_and_one_value_does_not(tmp_path):
    methods = [
        {"name": "etf_debias", "alpha": 0.1, "ablate": {"alpha": [0, 0.01, 1]}},
        {"name": "end", "ablate": {"length": 2}},
    ]
    (figure,) = figures(made(tmp_path, methods=methods)).values()
    (axes,) = figure.draw().axes
    assert (axes.get_xscale(), curves(axes)[0][0]) == ("symlog", [0, 0.01, 0.1, 1])


def test_settings_that_change_together_are_named(tmp_path):
    train = [{"lr": 0.001, "batch_size": 32}, {"lr": 0.01, "batch_size": 64}]
    assert (
        "These change with it: train.batch_size." in figures(made(tmp_path, train=train))["train.lr"].caption
    )


@pytest.mark.parametrize(
    ("values", "is_log"),
    [
        ([1e-4, 1e-3, 1e-2], True),
        ([0, 0.25, 0.5, 1, 2], True),
        ([*range(1, 21)], False),
        ([0.1, 0.5, 0.9], False),
        ([-1, 1, 100], False),
        ([0, 1], False),
    ],
)
def test_an_axis_is_logarithmic_where_that_fits(values, is_log):
    assert suits_a_log_axis(values) == is_log


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    methods = ["vanilla", {"name": "etf_debias", "alpha": [0.2, 0.4]}, "lff"]
    changes = {"bias_ratios": ["5%", "20%"], "names": {"alpha": ODD, "lff": "Theirs"}}
    return made(tmp_path_factory.mktemp("swept"), methods=methods, **changes).path


@pytest.mark.parametrize(
    ("x", "to", "start"),
    [("method.alpha", "a.svg", b"<?xml"), ("bias_ratio", "a.PDF", b"%PDF"), ("nc1", "a.png", b"\x89PNG")],
)
def test_plot_draws_a_setting_or_a_metric(swept, tmp_path, command, x, to, start):
    status, caption, _ = command("plot", swept, "--x", x, "--y", "val/acc_unbiased", "--to", tmp_path / to)
    assert (status, caption.startswith("Validation unbiased accuracy against")) == (0, True)
    assert (tmp_path / to).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"--x": "method.alfa"}, "Did you mean method.alpha"),
        ({"--y": "test/acc_unbaised"}, "Did you mean test/acc_unbiased"),
        ({"--x": "train.lr"}, "no method has finished trials at two values"),
        ({"--to": "a.jpg"}, "should end in"),
        ({"--to": "absent/a.png"}, "cannot write"),
        ({"--to": "mine.png"}, "was not written by ncray"),
    ],
)
def test_plot_names_the_cause_of_a_refusal(swept, tmp_path, monkeypatch, command, changes, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.png").write_text("mine")
    flags = {"--x": "alpha", "--to": "a.png"} | changes
    status, _, error = command("plot", swept, *(word for pair in flags.items() for word in pair))
    assert (status, cause in error, (tmp_path / "mine.png").read_text()) == (2, True, "mine")


def test_columns_take_the_order_of_the_flag_or_of_the_sweep(swept, tmp_path, command):
    def columns(*arguments):
        assert command("report", *arguments, "--out", tmp_path / "o" / "report", "--tables-only")[0] == 0
        return [name.replace("etf_debias† ", "") for name in made_up.table(tmp_path / "o", "scores")][4:-1]

    assert columns(swept, "--order", "Theirs, ETF-Debias alpha=0.4") == [
        "lff",
        "alpha=0.4",
        "vanilla",
        "alpha=0.2",
    ]
    other = made(tmp_path / "other", methods=["jtt", "sd"], order=["sd", "...", "vanilla", "lff"]).path
    assert columns(swept, other) == ["sd†", "alpha=0.2", "alpha=0.4", "jtt", "vanilla", "lff"]
    status, _, error = command("report", swept, "--order", "vanila")
    assert (status, "Did you mean vanilla" in error) == (2, True)
    with pytest.raises(InputError, match="order: unknown method 'vanila'"):
        helpers.plan(helpers.small(order=["vanila"]))


def test_costs_count_the_guesser_of_a_method_that_needs_it(tmp_path, command):
    folder = made(tmp_path, methods=["vanilla", "dpr"], guesser=True, validation="biased", select="last")
    for trial in folder.plan().trials():
        folder.trial(trial.key).finish(
            TrialResult(status="done", stop_reason="epochs", parameters=21_340_000)
        )
        with (guesser := folder.guesser(trial.guesser)).claim():
            guesser.write_history([made_up.record(epoch, {}) for epoch in (1, 2)])
        guesser.finish(TrialResult(status="done", parameters=999_900))
    command("report", tmp_path, "--tables-only")
    assert made_up.table(tmp_path, "costs").values[:, 3:].tolist() == [
        ["vanilla", "21.3M", "1.00 ± 0.00 (1.00 s, n=2)", "none", "nowhere"],
        ["dpr", "21.3M (+1M)", "3.00 ± 0.00 (3.00 s, n=2)", "none", "nowhere"],
    ]
    shutil.rmtree(tmp_path / "guessers")
    command("report", tmp_path, "--tables-only")
    assert made_up.table(tmp_path, "costs")["time"].iloc[1].startswith("–")


def test_a_trial_counts_the_parameters_of_all_its_networks():
    vanilla, lff = (helpers.loop(methods=name) for name in ("vanilla", "lff"))
    assert lff.parameters == 2 * vanilla.parameters == 2 * sum(p.numel() for p in vanilla.method.parameters())


def test_status_shows_the_scores_so_far(tmp_path, command):
    sweep = helpers.small(methods=["vanilla", "lff"], seeds=[0, 1])
    made_up.folder(tmp_path, sweep, lambda trial: by_options(trial) * (str(trial).endswith("vanilla seed 0")))
    status, output, _ = command("status", tmp_path)
    assert (status, "40.1 (n=1, 1 pending)" in output, "lff" in output) == (0, True, False)


def test_the_order_does_not_choose_the_baseline():
    (layout,) = layouts(helpers.plan(helpers.small(methods=["lff", "jtt"], order=["jtt", "lff"])))
    assert (layout.columns, baseline_column(layout)) == (["jtt", "lff"], "lff")


def test_variants_stay_out_of_the_fairness_study():
    sweep = {"datasets": "ham10000", "methods": {"name": "lff", "ablate": {"q": 0.1}}}
    assert [family.setup for family in families(helpers.plan(sweep))] == ["lff"]

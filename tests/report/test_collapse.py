"""Which split's collapse leads, its rank correlation, and the figures of the bias and of depth."""

import numpy as np
import pytest
from scipy.stats import spearmanr

import ncray
from ncray.analysis.layout import layouts
from ncray.analysis.statistics import rank_correlation
from ncray.report.figures import class_and_bias, curves
from ncray.report.figures.canvas import Looks
from ncray.report.measures import full_name
from ncray.report.scores import Scores
from ncray.report.tables import collapse
from tests.support import made_up
from tests.support.helpers import small

SHORTCUT = {"test/acc_conflicting": 0.5}
ON_TRAIN = {"test/acc_unbiased": 0.5, "train/nc1": 1.0, "train/nc_classes": 10}
ON_TEST = {"test/nc1": 2.0, "test/nc1_bias": 300.0, "test/nc_classes": 10}


def shown(out, epochs_of, **changes):
    plan = made_up.folder(out, small(select="last", **changes), epochs_of).plan()
    return layouts(plan)[0], Scores(ncray.load(out)), Looks(plan)


@pytest.mark.parametrize(
    ("metrics", "split", "value"),
    [(SHORTCUT | ON_TEST, "test", "2.00"), (ON_TEST, "train", "1.00"), (SHORTCUT, "train", "1.00")],
    ids=["shortcut", "no shortcut", "an earlier release's"],
)
def test_the_test_split_leads_only_under_a_shortcut_and_is_named(tmp_path, metrics, split, value):
    layout, scores, looks = shown(tmp_path, lambda _: [ON_TRAIN | metrics] * 3)
    table, brief = collapse.collapse_table(layout, scores), collapse.brief_collapse(layout, scores)
    assert (table.lines[0].names[-1], table.lines[0].entries["vanilla"].value) == (f"NC1 on {split}", value)
    assert (f"on the {split}" in brief.title, brief.lines[0].entries["NC1"].value) == (True, value)
    assert any("ncray measure" in note for note in table.notes) == ("test/nc1" not in metrics)
    first = next(curves.collapse_curves(layout, scores, looks)).draw().axes[0]
    assert (first.get_title(), first.lines[0].get_ydata()[0]) == (f"NC1 on {split}", float(value))


def test_values_of_one_epoch_lead_the_table_and_make_no_curve(tmp_path):
    layout, scores, looks = shown(
        tmp_path, lambda _: [ON_TRAIN | SHORTCUT] * 4 + [ON_TRAIN | SHORTCUT | ON_TEST]
    )
    assert collapse.collapse_table(layout, scores).lines[0].names[-1] == "NC1 on test"
    (figure,) = curves.collapse_curves(layout, scores, looks)
    assert "training split" in figure.caption
    assert not list(class_and_bias.by_epoch(layout, scores, looks))


def test_a_bare_nc1_is_of_the_training_split():
    recorded = ["train/nc1", "test/nc1", "test/nc1_bias", "train/acc", "test/acc"]
    assert [full_name(name, recorded) for name in ("nc1", "nc1_bias", "acc")] == recorded[:1] + recorded[2::2]


def test_the_rank_correlation_is_taken_within_a_ratio(tmp_path):
    def epochs(trial):  # The larger ratio has higher scores and higher NC1, whatever happens within it.
        level, sign = {0.02: (0.2, 1), 0.05: (0.6, -1)}[trial.cell.bias_ratio]
        score, nc1 = level + trial.seed / 100, level + sign * trial.seed / 100
        return [ON_TRAIN | SHORTCUT | ON_TEST | {"test/acc_unbiased": score, "test/nc1": nc1}]

    layout, scores, _ = shown(tmp_path, epochs, bias_ratios=["2%", "5%"], seeds=[0, 1, 2, 3])
    lines = collapse.correlation_table(layout, scores).lines
    assert [(line.names[2], line.names[-1], str(line.entries["NC1"])) for line in lines] == [
        ("2%", "test", "+1.00 (n=4)"),
        ("5%", "test", "-1.00 (n=4)"),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_the_rank_correlation_is_scipys(seed):
    first, second = np.random.default_rng(seed).integers(5, size=(2, 12)).tolist()
    assert rank_correlation(first, second) == pytest.approx(spearmanr(first, second).statistic)


def test_bias_and_class_are_drawn_on_one_scale_by_epoch_and_by_layer(tmp_path):
    def epochs(trial):
        layers = {f"test/nc1{kind}_layer{n}": n * size + trial.seed for n in (1, 2) for kind, size in sizes}
        return [ON_TRAIN | SHORTCUT | ON_TEST | layers] * 3

    sizes = (("", 1), ("_bias", 100))
    shown_ = shown(tmp_path, epochs, seeds=[0, 2])
    wanted = {class_and_bias.by_epoch: [[300] * 3, [2] * 3], class_and_bias.by_layer: [[101, 201], [2, 3]]}
    for kind, lines in wanted.items():
        (figure,) = kind(*shown_)
        bias, of_class = (drawn := figure.draw()).axes
        assert [list(axes.lines[0].get_ydata()) for axes in (bias, of_class)] == lines
        assert (bias.get_ylim(), bias.get_yscale()) == (of_class.get_ylim(), "log")
        assert drawn.get_figwidth() <= 5

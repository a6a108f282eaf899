"""The fairness study's tables, against numbers worked out by hand."""

import pytest

from ncray.report.tables import study
from tests.support import helpers, made_up
from tests.support.helpers import small
from tests.support.made_up import table

LABEL_BIAS = {
    "relabelled_group": "non white",
    "group_names": ["white", "non white"],
    "class_names": ["no", "yes"],
}


def scores(trial, epoch):
    """Only the relabelled group loses F1: 10 points at the stop epoch, which is 2, and 20 at the last."""
    loss = bool(trial.cell.bias_ratio) * {1: 0.5, 2: 0.1, 3: 0.5, 4: 0.2}[epoch]
    return {
        "val/acc_unbiased": 0.5,
        "test/f1/white": 0.8 + trial.seed / 100,
        "test/f1/non_white": 0.7 + trial.seed / 100 - loss,
        "test/tpr/non_white": None,
        "test/positives/white": 30,
        "test/positives/non_white": 12,
        "test/probe_auroc": {2: 0.6, 4: 0.9}.get(epoch),
        "test/classes_predicted": 1 if (trial.seed, epoch) == (0, 4) and loss else 2,
    }


@pytest.fixture
def report(tmp_path, command):
    def run(seeds, stop_epoch=2, ratios=(0, "25%")):
        sweep = small(bias_ratios=list(ratios), seeds=list(range(seeds)))
        made_up.folder(
            tmp_path, sweep, lambda trial: [scores(trial, n) for n in (1, 2, 3, 4)], stop_epoch, **LABEL_BIAS
        )
        return command("report", tmp_path, "--tables-only")[1]

    return run


def test_the_change_for_each_group_and_stage(report, tmp_path):
    """Five seeds wholly below five others give p = 2/252, and Holm's correction over four tests 8/252."""
    output = report(seeds=5)
    lines = table(tmp_path, "study-f1")[["stage", "group", "test positives", "change", "p", "verdict"]]
    assert lines.to_numpy().tolist() == [
        ["early", "white", "30", "+0.0", "1 (1)", "no clear change"],
        ["early", "non white*", "12", "-10.0", "0.0317 (0.00794)", "lower"],
        ["final", "white", "30", "+0.0", "1 (1)", "no clear change"],
        ["final", "non white*", "12", "-20.0", "0.0317 (0.00794)", "lower"],
    ]
    assert set(table(tmp_path, "study-tpr")[["change", "verdict"]].itertuples(index=False)) == {
        ("–", "no value")
    }
    stages = table(tmp_path, "study-stages")
    assert (stages["epoch"].tolist(), stages["probe AUROC"].str[:4].tolist()) == (
        ["2", "4"] * 2,
        ["60.0", "90.0"] * 2,
    )
    assert "ratio 25%, stage final: 1 of 5 models predict one class only" in output
    assert "takes the supplied labels as true" in output


def test_seeds_that_could_not_pass_holms_correction_are_too_few(report, tmp_path):
    report(seeds=4)
    assert set(table(tmp_path, "study-f1")["verdict"]) == {"too few seeds to tell"}


def test_stages_that_are_one_model_are_tested_once(report, tmp_path):
    assert "the two are one model" in report(seeds=4, stop_epoch=None)
    lines = table(tmp_path, "study-f1")
    assert (lines["stage"].tolist(), lines["p"][1]) == (["both", "both"], "0.0571 (0.0286)")


def test_without_a_clean_run_nothing_is_compared(report):
    output = report(seeds=1, ratios=["25%"])
    assert "no clean run" in output
    assert "Change in test" not in output


def test_only_cells_that_differ_in_the_ratio_alone_are_paired():
    plan = helpers.plan(
        small(bias_ratios=["10%", 0, "25%"], methods=["vanilla", "lff"], train={"lr": [0.1, 0.2]})
    )
    assert study.families(plan) == []
    plan.cells = [cell.model_copy(update=LABEL_BIAS) for cell in plan.cells]
    pairs = study.pairs(study.families(plan))
    assert len({(str(family), biased.bias_ratio) for family, _, biased in pairs}) == len(pairs) == 8
    for _, clean, biased in pairs:
        assert clean.identity == biased.identity | {"bias_ratio": 0}

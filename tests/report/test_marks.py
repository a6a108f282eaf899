"""The letters and notes of a table: caveats, the positive class, and scores that rest on few images."""

import re

import numpy as np
import pytest

import ncray
from ncray.cli.final_tables import print_tables
from ncray.report.measures import written
from ncray.store.result import TrialResult
from tests.support import helpers, made_up, study
from tests.support.helpers import small
from tests.support.made_up import table

EMPTY = "2 of its (label, error) cells are empty. Try other guesser.train settings."


@pytest.fixture
def report(tmp_path, command):
    """Gives the screen's text, and a reader of the report's files."""

    def run(*arguments, out=tmp_path):
        status, output, error = command("report", out, "--tables-only", *arguments)
        assert status == 0, error
        return output, lambda name: (out / "report" / name).read_text()

    return run


def scored(trial):
    return [{"test/acc_unbiased": 0.5 + len(trial.cell.method) / 100, "val/acc_unbiased": 0.5}]


def with_caveats(folder, caveat_of):
    for trial in folder.plan().trials():
        folder.trial(trial.key).finish(TrialResult(status="done", caveat=caveat_of(trial)))


def test_a_methods_caveat_gets_a_letter_and_a_note_in_every_format(tmp_path, report):
    rebuilt = "this is a reconstruction, as the authors published no code."
    folder = made_up.folder(tmp_path, small(methods=["vanilla", "sd", "lff"], seeds=[0, 1]), scored)
    with_caveats(folder, lambda own: {"sd": rebuilt, "lff": EMPTY * own.seed}.get(own.cell.method))
    screen, read = report()
    note = "LfF: in 1 of 2 seeds, 2 of its (label, error) cells are empty."
    for name in ("scores", "comparisons", "selection"):
        assert f"$^{{a}}${note}" in read(f"tables/{name}.tex")
    source = read("tables/scores.tex")
    assert source.count("$^{") == 2
    assert "Try other" not in source
    assert source.count("econstruct") == 1
    assert f"<sup>a</sup>{note}" in read("index.html")
    assert ("53.0 ± 0.0 (n=2) \\[a\\] |" in read("table.md"), f"\\[a\\] {note}" in read("table.md")) == (1, 1)
    assert "53.0 ± 0.0 (n=2) [a]" in screen
    assert "[a] lff: in 1 of 2 seeds" in screen


def test_the_datas_caveat_is_one_note_unless_some_entries_lack_it(tmp_path, report):
    sweep = small(methods=["vanilla", "lff"], bias_ratios=["2%", "5%"])
    folder = made_up.folder(tmp_path, sweep, scored, caveats=["3 test images are copies"])
    source = report()[1]("tables/scores.tex")
    assert source.count("3 test images are copies") == 1
    assert "$^{" not in source
    plan = folder.plan()
    plan.cells[0].caveats = []
    folder.write_plan(plan)
    assert report()[1]("tables/scores.tex").count("$^{a}$") == 3 + 1


def test_a_caveat_names_no_file_of_private_data(tmp_path, report):
    folder = made_up.folder(tmp_path, small(), scored, private=True)
    with_caveats(folder, lambda _: "it reads /ward7/smith, masks/Pat-17.png, which is in no key.")
    read = report()[1]
    assert "which is in no key" in read("tables/scores.tex")
    assert not re.findall("ward7|Pat-17", read("table.tex") + read("table.md") + read("index.html"))


def test_scores_of_the_positive_class_name_it_and_few_positives_are_not_ranked(tmp_path, report):
    helpers.fill(out := tmp_path / "out", study.sweep(tmp_path, seeds=0, train={"epochs": 1}))
    read = report("--metric", "auprc", "--metric", "test/sensitivity_gap/sex_age", out=out)[1]
    for name in ("scores", "comparisons", "intervals", "groups", "operating-point"):
        assert "positive class is malignant" in read(f"tables/{name}.tex")
    lines = table(out, "scores")
    assert lines["vanilla"].str.contains("few positives").tolist() == [False, True]
    assert [bool(margin) for margin in lines["margin"]] == [True, False]
    assert "positive class" not in report("--metric", "acc", out=out)[1]("tables/scores.tex")


def test_the_study_names_its_positive_class(tmp_path, report):
    fields = {"relabelled_group": "a", "group_names": ["a"], "class_names": ["well", "ill"]}
    made_up.folder(tmp_path, small(bias_ratios=["0%", "5%"]), lambda _: [{"test/f1/a": 0.5}], **fields)
    assert "The positive class is ill." in report()[1]("tables/study-f1.tex")


@pytest.mark.parametrize(("images", "is_ranked"), [(4, False), (10, True)])
def test_a_worst_group_of_a_few_images_is_marked_and_has_no_winner(tmp_path, report, images, is_ranked):
    def epochs(trial):
        is_lff = trial.cell.method == "lff"
        return [
            {"test/acc_worst_group": 0.25 + is_lff / 2, "test/worst_group_size": images if is_lff else 50}
        ]

    made_up.folder(tmp_path, small(methods=["vanilla", "lff"], headline="acc_worst_group"), epochs)
    screen, read = report()
    source = read("tables/scores.tex")
    assert [r"\textbf" in source, "margin" in screen, " beats " in read("index.html")] == [is_ranked] * 3
    assert ["$^{a}$few images" in source, "too few samples to tell" in screen] == [not is_ranked] * 2


def test_one_difference_is_rounded_one_way(tmp_path, report):
    scores = {"vanilla": [0.7, 0.6], "lff": [0.687, 0.586]}

    def epochs(trial):
        return [{"test/acc_unbiased": scores[trial.cell.method][trial.seed]}]

    made_up.folder(tmp_path, small(methods=list(scores), seeds=[0, 1]), epochs)
    read = report()[1]
    assert table(tmp_path, "scores")["margin"][0] == "'+1.4 (vanilla)"
    assert table(tmp_path, "comparisons")["difference"][0] == "'-1.4 (n=2)"
    assert "trails Vanilla by 1.4 points" in read("index.html")


@pytest.mark.parametrize("metric", ["test/acc", "train/nc1"])
def test_the_order_of_a_sum_never_changes_a_digit(metric):
    for first, second in np.random.default_rng(0).integers(0, 1000, (500, 2, 2)) / 1000:
        ways = (first.mean() - second.mean(), (first - second).mean())
        assert len({written(metric, way, signed=True) for way in ways}) == 1 or abs(ways[0]) < 1e-9


def test_a_blocks_notes_stay_with_its_table(tmp_path, capsys):
    blocks = [{"name": "plain"}, {"name": "told", "methods": "etf_debias", "select": "last"}]
    folder = made_up.folder(tmp_path, small(blocks=blocks), scored)
    print_tables(folder.plan(), ncray.load(tmp_path))
    plain, told, shared = re.split("told: test scores|\nNotes\n", capsys.readouterr().out)
    notes = ("No method trains", "† Trains", "Shown at the last", "Mean ±")
    found = [[note for note in notes if note in text] for text in (plain, told, shared)]
    assert found == [["No method trains"], ["† Trains", "Shown at the last"], ["Mean ±"]]


def test_notes_that_differ_within_a_row_name_their_columns(tmp_path, report):
    made_up.folder(tmp_path, small(blocks=[{}, {"methods": "lff", "select": "last"}]), scored)
    notes = report()[1]("tables/scores.csv")
    assert "vanilla: shown at the epoch with the highest" in notes
    assert "lff: shown at the last epoch" in notes

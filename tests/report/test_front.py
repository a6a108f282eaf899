"""What the page and the terminal say first."""

import pytest

import ncray
from ncray.analysis.display import DisplayNames
from ncray.cli.final_tables import print_tables
from ncray.core.locations import Locations
from ncray.report.contents import Report
from ncray.report.scores import Scores
from tests.support import made_up
from tests.support.helpers import small

WHERE = ", in both rows, on the 2 to 3 seeds that they share."
GAINS = {"vanilla": (0, 0), "lff": (-0.01, 0.02), "end": (-0.05, -0.03), "etf_debias": (0.2, 0.1)}


def front(folder, select=None, **options):
    scores = Scores(ncray.load(folder.path), select)
    return Report(
        folder.plan(), folder, scores, Locations.choose(), names=DisplayNames.in_print({}), **options
    ).front


@pytest.fixture
def folder(tmp_path):
    """Seeds differ by far more than methods, and vanilla's best seed has failed at 2%."""

    def epochs(trial):
        score = 0.2 + trial.seed / 4 + GAINS[trial.cell.method][trial.cell.bias_ratio == 0.05]
        classes = 1 if (trial.cell.method, trial.seed) == ("end", 0) else 10
        return [{"test/acc_unbiased": score, "train/nc1": score, "test/classes_predicted": classes}]

    made = made_up.folder(
        tmp_path, small(methods=list(GAINS), bias_ratios=["2%", "5%"], seeds=[0, 1, 2]), epochs
    )
    made.trial(made.plan().cells[0].trials[2]).fail("the cause", "")
    return made


def test_findings_are_paired_by_seed_and_ranked(folder):
    assert front(folder).findings == [
        f"ETF-Debias† beats Vanilla by 10.0 to 20.0 points of unbiased accuracy{WHERE}",
        f"LfF gains -1.0 to +2.0 points of unbiased accuracy over Vanilla{WHERE}",
        f"EnD† trails Vanilla by 3.0 to 5.0 points of unbiased accuracy{WHERE}",
        "With 2 to 3 seeds, no exact test can tell such a difference from chance.",
    ]


def test_where_lower_is_better_the_lower_method_wins(folder):
    (first, *_) = front(folder, metrics=("train/nc1",)).findings
    assert first == f"EnD† beats Vanilla by 0.0300 to 0.0500 in training NC1{WHERE}"


def test_a_tie_and_a_row_without_a_pair_are_said_to_be_so(tmp_path):
    def epochs(trial):
        return [{"test/acc_unbiased": 0.5}] * ((trial.cell.method, trial.cell.bias_ratio) != ("lff", 0.02))

    made = made_up.folder(tmp_path, small(methods=["vanilla", "lff"], bias_ratios=["2%", "5%"]), epochs)
    assert front(made).findings[0] == "LfF ties with Vanilla, in the 1 row with both."


def test_the_studys_finding_comes_with_a_warning_of_one_class_at_its_epoch(tmp_path):
    def epochs(trial):
        best = {"val/acc_unbiased": 1, "test/classes_predicted": 2}
        return [
            best,
            {"val/acc_unbiased": 0, "test/classes_predicted": 1, "test/f1/a": trial.cell.bias_ratio},
        ]

    study = {"relabelled_group": "a", "group_names": ["a"]}
    made = made_up.folder(tmp_path, small(bias_ratios=["0%", "5%"]), epochs, **study)
    assert "changes by +5.0 for a*, in points over 1 seed" in front(made).findings[0]
    assert "predict one class only" in front(made).attention[0]


def test_an_oracle_a_failed_seed_and_a_one_class_model_need_attention(folder):
    assert front(folder, "test/acc_unbiased").attention == [
        "Test data chose the epoch (--select test/acc_unbiased), so the scores are optimistic.",
        "1 trial failed, which no mean counts: vanilla on colored_digits at 2%.",
        "end on colored_digits, in 2 trials: the model predicts one class only.",
    ]


def test_a_run_ends_with_the_scores_and_collapse_and_says_each_note_once(folder, capsys):
    print_tables(folder.plan(), ncray.load(folder.path), folder)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.strip("─ ")]
    assert len(lines) == len(set(lines))
    assert [line.split()[-4:] for line in lines if "NC1" in line] == [["NC1", "NC2", "NC3", "NC4"]]
    assert sum("one class only" in line for line in lines) == 1

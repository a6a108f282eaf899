"""The shared bias guesser, and choosing an epoch by it."""

import dataclasses
import threading

import numpy as np
import pytest
import torch

import ncray
from ncray.analysis.layout import layouts
from ncray.guessers import GUESSERS
from ncray.models.weights.reads import weights_read
from ncray.report.scores import Scores
from ncray.report.tables import notes
from ncray.store import integrity
from ncray.store.trial_folder import TrialFolder
from ncray.sweep.search.best import best_sweep
from ncray.sweep.yaml_text import parse
from ncray.training import checkpoints, guessing
from tests.support import helpers
from tests.support.helpers import small

GUESSED = "val/acc_guessed"
each_guesser = pytest.mark.parametrize("name", [guesser.name for guesser in GUESSERS])


def guessed_in(path, data=None, should_stop=lambda: False, **changes):
    settings = helpers.settings(**changes)
    return guessing.guessed_bias(
        settings, 0, data or helpers.digits(), TrialFolder(path), helpers.worker(should_stop=should_stop)
    )


def arrays(guessed):
    return {split: vars(guess) for split, guess in guessed.by_split.items()}


@pytest.fixture
def trainings(monkeypatch):
    """Lists the folder of each guesser as it starts to train."""
    started, run = [], guessing._GuesserTrainer.run
    monkeypatch.setattr(
        guessing._GuesserTrainer, "run", lambda self, *rest: started.append(self.folder) or run(self, *rest)
    )
    return started


def test_the_guessers_errors_are_the_conflicting_samples(tmp_path):
    folder = helpers.train(tmp_path, guesser={"train": {"epochs": 15}}, train={"epochs": 1})
    (row,) = helpers.numbers(folder)
    assert row["train/guessed_precision"] > 0.9
    assert row["train/guessed_recall"] > 0.5
    assert 0.025 < row["train/guessed_share"] < 0.06
    assert row["val/guessed_least_cell"] >= 1


@each_guesser
def test_a_guesser_resumes_exactly_and_reads_neither_bias_labels_nor_test_data(tmp_path, name):
    section = {"guesser": {"name": name, "train": {"epochs": 2, "batch_size": 300}}}
    straight, data = guessed_in(tmp_path / "a", **section), helpers.digits()
    for split, own in data.splits.items():
        data.splits[split] = own.with_groups(np.random.RandomState(0).permutation(own.groups))
    data.splits["test"] = dataclasses.replace(data.splits["test"], inputs=None)
    stops = 0
    while (resumed := guessed_in(tmp_path / "b", data, lambda: True, **section)) is None:
        stops += 1
    assert stops == (8 if name == "subset" else 2)
    torch.testing.assert_close(arrays(resumed), arrays(straight), rtol=0, atol=0)


def test_trials_share_one_for_each_seed_and_train_it_again_if_it_is_damaged(tmp_path, trainings):
    sweep = small(methods=["dpr", {"name": "end", "groups": "guessed"}, "lff"], seeds=[0, 1], select=GUESSED)
    folder = helpers.fill(tmp_path, sweep, only=lambda trial: trial.cell.method != "lff")
    assert len(trainings) == len(set(trainings)) == 2
    saved = trainings[0].guesses.read_bytes()
    trainings[0].guesses.write_bytes(saved[:500] + b"damage" + saved[506:])
    helpers.fill(tmp_path, sweep)
    assert trainings[2:] == trainings[:1]
    results = ncray.load(folder.path).results
    assert (
        results.groupby("seed")["train/guessed_share"].agg(["nunique", "count"]).to_numpy().tolist()
        == [[1, 3]] * 2
    )


def test_a_trial_waits_for_the_one_that_trains_it_and_can_be_stopped_meanwhile(tmp_path, trainings):
    held, release = threading.Event(), threading.Event()

    def hold():
        with TrialFolder(tmp_path).claim():
            held.set()
            release.wait(30)

    threading.Thread(target=hold).start()
    held.wait(30)
    assert guessed_in(tmp_path, should_stop=lambda: True, methods="dpr") is None
    assert trainings == []
    release.set()
    assert guessed_in(tmp_path, methods="dpr")


def test_a_guesser_that_diverges_names_its_own_rate(tmp_path):
    folder = helpers.train(
        tmp_path, methods="dpr", guesser={"name": "gce", "train": {"optimizer": "sgd", "lr": 1e30}}
    )
    assert "guesser.train.lr" in folder.result().reason


def key(**changes):
    return helpers.resolve(small(**changes))[0].trials[0]


def test_the_guesser_is_in_the_key_only_where_it_changes_the_training():
    longer, stopping = {"train": {"epochs": 2}}, {"monitor": GUESSED}
    assert key() == key(select=GUESSED) == key(guesser=longer) == key(guesser=False)
    assert key(methods="dpr") == key(methods="dpr", guesser=True) == key(methods="dpr", guesser="twins")
    assert key(methods="dpr") != key(methods="dpr", guesser=longer)
    of_its_own = {"methods": "dpr", "guesser": {"train": {"optimizer": "sgd"}}}
    first, second = (
        helpers.resolve(small(train={"optimizer": ["adam", "sgd"], "momentum": each}, **of_its_own))[0]
        for each in (0.5, 0.9)
    )
    assert first.trials != second.trials
    assert helpers.settings(select=GUESSED, validation="none").guesser is None
    assert key(early_stopping=stopping) != key(early_stopping=stopping, guesser=longer)


def test_a_method_that_only_is_measured_by_it_trains_as_without(tmp_path):
    plain, measured = (helpers.numbers(helpers.train(tmp_path / str(on), guesser=on)) for on in (False, True))
    assert [{name: row[name] for name in plain[0]} for row in measured] == plain
    assert GUESSED in measured[0].keys() - plain[0].keys()


@pytest.mark.parametrize("before", [{}, {"guesser": "early"}], ids=["no guesser", "another guesser"])
def test_a_finished_trial_that_lacks_the_score_says_so_and_is_not_trained_again(tmp_path, trainings, before):
    helpers.fill(tmp_path, small(**before))
    trainings.clear()
    folder = helpers.fill(tmp_path, small(select=GUESSED))
    results, plan = ncray.load(tmp_path), folder.plan()
    assert trainings == []
    assert (results.results["status"][0], results.results["epoch"].isna()[0]) == ("done", True)
    assert GUESSED not in results.history
    assert "1 trial finished without" in str(notes.warnings(plan, Scores(results)))
    assert list(integrity.flawed_trials(plan, folder)) == results.results["trial"].tolist()


@pytest.mark.parametrize(
    ("name", "changes", "caveat"),
    [
        ("dpr", {"bias_ratios": 0, "guesser": {"train": {"epochs": 20}}}, "the method has not taken effect"),
        ("dpr", {"guesser": {"train": {"lr": 1}}}, "gives every sample one class"),
        (
            "mat",
            {"bias_ratios": "2%", "validation": "biased", "guesser": {"train": {"epochs": 9}}},
            "cell empty",
        ),
        ("dpr", {"guesser": {"train": {"epochs": 9}}}, None),
    ],
)
def test_a_method_whose_guesser_has_failed_says_so(tmp_path, name, changes, caveat):
    found = helpers.train(tmp_path, methods=name, **changes).result().caveat
    assert caveat in found if caveat else found is None


def test_a_huge_grid_of_guessers_is_refused_at_once():
    axis = [number / 1000 for number in range(1, 1000)]
    with pytest.raises(ncray.InputError, match="more than 100,000 trials"):
        helpers.plan(small(guesser={"train": {"lr": axis, "weight_decay": axis, "clip": axis}}))


def test_a_trial_is_not_selected_among_only_its_later_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    helpers.train_until(2, tmp_path / "a")
    assert all(GUESSED in row for row in helpers.numbers(helpers.train(tmp_path / "a", select=GUESSED)))
    helpers.train_until(2, tmp_path / "b")
    assert helpers.train(tmp_path / "b", guesser=True).result().guesser is None


def test_without_a_marked_sample_the_last_epoch_is_shown(tmp_path):
    rules = {"select": GUESSED, "early_stopping": {"monitor": GUESSED, "patience": 1}}
    helpers.fill(
        tmp_path, small(bias_ratios=0, validation="biased", guesser={"train": {"epochs": 20}}, **rules)
    )
    (row,) = ncray.load(tmp_path).results.to_dict("records")
    assert (row["epoch"], row["epochs_run"]) == (3, 3)
    assert "gets every validation sample right" in row["caveat"]


def test_a_searchs_candidates_and_its_winner_share_one(tmp_path):
    drawn = {"lr": {"loguniform": [1e-3, 1e-2]}, "augment": {"pad": {"choice": [0, 1]}}}
    sweep = small(
        methods=["dpr", "dfr"], train=drawn, search={"samples": 2, "metric": GUESSED, "scheduler": "none"}
    )
    sweep["methods"][1] = {"name": "dfr", "draws": 1, "c": 1}
    candidates = list(helpers.plan(sweep, tmp_path).candidates())
    assert (len(candidates), len({trial.guesser for trial in candidates})) == (4, 1)
    assert "share a bias guesser with augment.pad=0" in (notes := str(helpers.plan(sweep).notes))
    assert "lr=0.00316" in notes
    helpers.run_trials(candidates, helpers.OutputFolder(tmp_path))
    plan = helpers.plan(sweep, tmp_path)
    again = helpers.plan(parse(best_sweep(plan, []), "best.yaml"))
    assert [(trial.key, trial.guesser) for trial in again.trials()] == [
        (each.key, each.guesser) for each in plan.trials()
    ]
    other = helpers.plan(sweep | {"guesser": {"q": 0.5}}).candidates()
    assert {trial.key for trial in other}.isdisjoint(trial.key for trial in candidates)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"guesser": "gec"}, "guesser.name"),
        ({"guesser": {"epochs": 3}}, "unknown key 'epochs'"),
        ({"guesser": {"name": "early", "q": 0.5}}, "would be ignored"),
        ({"guesser": {"train": {"lr": -1}}}, "guesser.train"),
        ({"guesser": {"train": 3}}, "guesser.train"),
        ({"guesser": {"train": {"model": "cnn"}}}, "model cannot be set"),
        ({"guesser": {"train": {"lr": {"uniform": [1, 2]}}}}, "cannot be searched"),
        ({"guesser": {"train": {"average": 0.9}}}, "never averaged"),
        ({"guesser": {"train": {"momentum": 0.5}}}, "guesser.train.momentum would be ignored"),
        ({"guesser": {"train": {"schedule": {"name": "cosine", "warmup": 5}}}}, "guesser: train.schedule"),
        ({"blocks": [{"seeds": 0, "guesser": "gce"}, {"seeds": 1}]}, "two bias guessers"),
        ({"search": {}, "train": {"lrr": {"uniform": [1, 2]}}}, "unknown key 'lrr'"),
        ({"guesser": ["gce", "early"]}, "two bias guessers"),
        ({"methods": "dpr", "search": {}, "train": {"crop": {"uniform": [0.8, 1]}}}, "must share one"),
        ({"early_stopping": {"monitor": GUESSED}, "validation": "none"}, "no validation split"),
    ],
)
def test_wrong_settings(changes, words):
    with pytest.raises(ncray.InputError, match=words):
        helpers.plan(small(**changes))


def test_variants_of_the_guesser_are_columns():
    methods = ["end", {"name": "end", "groups": "guessed"}]
    blocks = [{"methods": methods[0]}, {"methods": methods[1], "guesser": ["gce", "twins"]}]
    (layout,) = layouts(helpers.plan(small(blocks=blocks, train={"epochs": 8})))
    assert layout.columns == ["end†", "end groups=guessed guesser=gce", "end groups=guessed guesser=twins"]
    assert (len(layout.rows), layout.unequal) == (1, [])


def test_the_plan_says_where_a_method_has_its_own_kind():
    notes = helpers.plan(small(methods=["vanilla", "dpr"], guesser="twins")).notes
    assert [note for note in notes if "guesser" in note] == [
        f"dpr always has the guesser gce, for {GUESSED} too."
    ]


def test_the_guessers_weights_are_not_taken_for_a_file_that_no_key_covers(tmp_path):
    guessed = guessed_in(tmp_path, methods="dpr")
    with weights_read() as files:
        guessed.weights()
    assert files == []

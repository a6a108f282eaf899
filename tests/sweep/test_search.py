"""Searches. `search` runs the candidates directly, where the runner is not the point."""

import math
import random
from dataclasses import replace

import pandas as pd
import pytest
import yaml

import ncray
from ncray import InputError
from ncray.analysis.csv_files import candidates
from ncray.analysis.layout import layouts
from ncray.data.datasets.colored import ColoredDigits
from ncray.runner.specs import SchedulerSpec
from ncray.store.history import Epoch
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Rule
from ncray.store.ranking import CandidateResult, winner
from ncray.sweep.planning import remaining_work
from ncray.sweep.search.best import best_sweep
from ncray.sweep.search.distributions import Distribution
from ncray.training.trainer import Trainer
from tests.support import helpers
from tests.support.commands import sweep_file, without_timings
from tests.support.helpers import small

LR = {"lr": {"loguniform": [1e-5, 1e-2]}}


def searching(samples=3, **changes):
    return small(train=LR, search={"samples": samples, "scheduler": "none"}, **changes)


def search(out, sweep):
    folder = OutputFolder(out)
    helpers.run_trials(remaining_work(helpers.plan(sweep, out), folder).candidates, folder)
    return helpers.plan(sweep, out), folder


def drawn(sweep):
    return [[cell.drawn for cell in each.candidates] for each in helpers.plan(sweep).searches]


@pytest.mark.parametrize("seed", range(10))
def test_draws_lie_within_their_bounds_and_spread_over_them(seed):
    draw = random.Random(seed)
    low = 10 ** draw.uniform(-8, 2)
    high = low * (1 + 10 ** draw.uniform(-4, 4))
    for kind, middle in (("uniform", (low + high) / 2), ("loguniform", math.sqrt(low * high))):
        values = [Distribution(kind, (low, high)).draw(seed, "x", number) for number in range(400)]
        assert low <= min(values) < max(values) <= high
        assert sum(value < middle for value in values) == pytest.approx(200, abs=45)
    assert {Distribution("randint", (-1, 2)).draw(seed, "x", number) for number in range(99)} == {-1, 0, 1}


def test_every_method_meets_the_same_training_settings_and_a_larger_budget_keeps_them():
    methods = ["vanilla", {"name": "etf_debias", "alpha": {"uniform": [0, 1]}}]
    plain, with_own = drawn(searching(4, methods=methods))
    assert [each["train.lr"] for each in with_own] == [each["train.lr"] for each in plain]
    assert len({each["method.alpha"] for each in with_own}) == 4
    assert drawn(searching(6))[0][:4] == plain
    assert drawn(searching(4) | {"search": {"samples": 4, "seed": 7}})[0] != plain


def test_a_choice_takes_any_setting_and_repeats_count_once():
    train = {"schedule": {"choice": [None, "step"]}, "betas": {"choice": [[0.9, 0.99], [0.5, 0.9]]}}
    (each,) = helpers.plan(small(train=train, search={"samples": 30})).searches
    assert len({trial.key for trial in each.trials()}) == len(each.candidates) == 4


def test_a_choice_keeps_the_recipes_options_as_a_list_does():
    sweep = small(datasets="papila", bias_ratios=0, train={"schedule": {"choice": ["plateau"]}}, search={})
    assert helpers.plan(sweep).cells[0].settings["train"]["schedule"]["min_lr"] == 5e-7


def test_which_optimiser_wins_does_not_move_a_cell_in_its_table():
    (each,) = helpers.plan(small(train={"optimizer": {"choice": ["adam", "sgd"]}}, search={})).searches
    adam, sgd = each.candidates
    assert adam.details == sgd.details


def test_a_candidate_does_not_train_on_past_the_epoch_that_scores_it():
    plan = helpers.plan(searching(early_stopping={"train_on": True}, select="early_stop"))
    cells = (plan.searches[0].candidates[0], plan.cells[0])
    assert [cell.settings["early_stopping"]["train_on"] for cell in cells] == [False, True]


@pytest.mark.parametrize(("select", "best"), [("val/acc_unbiased", 1), ("last", 0)])
def test_a_cut_candidate_wins_only_where_its_score_could_not_have_fallen(select, best):
    (each,) = helpers.plan(searching(select=select)).searches
    found = [
        CandidateResult(None, "complete", 0.2),
        CandidateResult(None, "pruned", 0.8),
        CandidateResult(None, "diverged", None),
    ]
    assert winner(each, found) == best


def test_a_method_that_trains_on_validation_data_is_scored_on_other_samples():
    loop = Trainer(
        helpers.settings(methods="dfr"), 0, helpers.digits(), None, helpers.worker(), candidate=True
    )
    fitted, scored = (
        {image.numpy().tobytes() for image in source.inputs(slice(None))}
        for source in (loop.method.setup.val, loop.sources["val"])
    )
    assert (len(fitted), len(scored), fitted & scored) == (150, 150, set())


def test_set_replaces_a_distribution_whole():
    (cell,) = helpers.plan(searching(), "unused", "train.lr={uniform: [0.1, 0.2]}").cells
    assert cell.searched == {"train.lr": "uniform(0.1, 0.2)"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"search": {"metric": "test/acc"}}, "would let test data steer"),
        ({"search": {"metric": "train/objective"}}, "Use a val/ metric"),
        ({"early_stopping": {"monitor": "test/loss"}}, "would let test data steer"),
        ({"search": None}, "train.lr is a distribution, which needs a section such as search"),
        ({"train": {"lr": {"uniform": [1, 0.1]}}}, "reversed"),
        ({"train": {"lr": {"loguniform": [0, 1]}}}, "bounds above zero"),
        ({"train": {"lr": {"uniform": [1]}}}, "takes two numbers"),
        ({"train": {"epochs": {"randint": [1, 2.5]}}}, "two whole numbers"),
        ({"train": {"lr": {"choice": []}}}, "is empty"),
        ({"train": {"lr": {"choice": [[1, 2], 3]}}}, "single value"),
        ({"train": {"lr": {"uniform": [-2, -1]}}}, "train.lr: should be greater than 0"),
        ({"train": {"lr": 0.1}}, "nothing to tune"),
        ({"bias_ratios": {"uniform": [0, 0.1]}}, "only a setting under train"),
        ({"early_stopping": {"patience": {"randint": [1, 5]}}}, "only a setting under train"),
        ({"seeds": [0, 1000]}, "among the seeds"),
        ({"validation": "none"}, "has no validation split"),
        ({"search": {"tune_at": 5}}, "search.tune_at: a bare 5"),
        ({"search": {"scheduler": "hyperband"}}, "'asha', 'median' or 'none'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_searches_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        helpers.plan(helpers.sweep_file.merge(searching(), changes))


def test_each_cell_gets_its_own_best_candidate_and_variants_stay_one_column(tmp_path):
    methods = ["vanilla", {"name": "etf_debias", "alpha": {"uniform": [0, 1]}}]
    plan, folder = search(tmp_path, searching(methods=methods, bias_ratios=["2%", "20%"]))
    table = candidates(plan, folder)
    best = table.loc[table.groupby(["bias_ratio", "method"])["score"].idxmax()]
    assert (
        best["trial"].tolist()
        == table.sort_values(["bias_ratio", "method"]).query("winner")["trial"].tolist()
    )
    chosen = {(cell.bias_ratio, cell.method): cell.settings["train"]["lr"] for cell in plan.cells}
    assert chosen == dict(
        zip(zip(best["bias_ratio"], best["method"], strict=True), best["train.lr"], strict=True)
    )
    assert set(table["seed"]) == {1000}
    assert layouts(plan)[0].columns == ["vanilla", "etf_debias†"]


def test_one_ratios_winner_can_serve_the_others(tmp_path):
    sweep = searching(bias_ratios=["2%", "20%"])
    sweep["search"]["tune_at"] = "5%"
    plan, _ = search(tmp_path, sweep)
    (only,) = plan.searches
    assert {cell.bias_ratio for cell in only.candidates} == {0.05}
    assert [(cell.bias_ratio, cell.drawn) for cell in plan.cells] == [
        (ratio, only.candidates[only.winner].drawn) for ratio in (0.02, 0.2)
    ]


def test_scrambled_test_labels_change_no_score_and_no_winner(tmp_path, monkeypatch):
    honest, load = candidates(*search(tmp_path / "a", searching())), ColoredDigits.load

    def scrambled(self, *arguments, **options):
        data = load(self, *arguments, **options)
        test = data.splits["test"]
        return replace(data, splits=data.splits | {"test": replace(test, labels=test.labels[::-1].copy())})

    monkeypatch.setattr(ColoredDigits, "load", scrambled)
    plan, folder = search(tmp_path / "b", searching())
    pd.testing.assert_frame_equal(candidates(plan, folder), honest)
    measured = {name for trial in plan.candidates() for name in helpers.numbers(folder.trial(trial.key))[-1]}
    assert not [name for name in measured if name.startswith("test/")]


def test_a_diverged_candidate_is_the_worst_and_a_crashed_one_is_tried_again(tmp_path):
    sweep = small(train={"lr": {"choice": [1e30, 1e-3, 1e-2]}}, search={"scheduler": "none"})
    plan, folder = search(tmp_path, sweep)
    statuses = dict(candidates(plan, folder)[["train.lr", "status"]].to_numpy().tolist())
    assert statuses == {1e30: "diverged", 1e-3: "complete", 1e-2: "complete"}
    assert (plan.cells[0].drawn, remaining_work(plan, folder).candidates) == ({"train.lr": 1e-2}, [])

    (best,) = (trial for trial in plan.candidates() if trial.cell.drawn == {"train.lr": 1e-2})
    folder.trial(best.key).fail("killed", "in full")
    again = helpers.plan(sweep, tmp_path)
    assert [trial.key for trial in remaining_work(again, folder).candidates] == [best.key]
    assert again.cells[0].undecided


def test_a_larger_budget_trains_only_the_new_candidates(tmp_path):
    _, folder = search(tmp_path, searching(2))
    assert len(remaining_work(helpers.plan(searching(5), tmp_path), folder).candidates) == 3


def test_best_yaml_plans_the_very_trials_of_the_table(tmp_path):
    blocks = [
        {"methods": ["vanilla", {"name": "lff", "q": {"uniform": [0.1, 1]}}], "bias_ratios": ["0.5%", "5%"]},
        {"name": "sgd", "train": {"optimizer": "sgd", "schedule": "step"}, "validation": "biased"},
        {"search": None, "train": {"lr": 0.1}, "early_stopping": {"patience": 1}, "seeds": [4]},
    ]
    plan, _ = search(tmp_path, searching(2, seeds=[0, 1], blocks=blocks))
    (tmp_path / "best.yaml").write_text(best_sweep(plan, []))
    again = helpers.plan(tmp_path / "best.yaml")
    assert [(each.columns, each.rows) for each in layouts(again)] == [
        (each.columns, each.rows) for each in layouts(plan)
    ]
    assert again.searches == []
    assert "search" not in yaml.safe_load(best_sweep(plan, []))
    assert [(cell.trials, cell.tables, cell.settings) for cell in again.cells] == [
        (cell.trials, cell.tables, cell.settings) for cell in plan.cells
    ]


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["asha", "median"])
def test_candidates_are_cut_within_their_cell_in_their_last_phase_and_across_a_restart(tmp_path, scheduler):
    from ncray.runner.ray.schedulers import PerSearchScheduler

    folder, rule = OutputFolder(tmp_path), Rule(metric="val/acc", scheduler=scheduler, grace=2, reduction=2)
    scores = {"easy": [0.9, 0.91, 0.92, 0.8, 0.7], "hard": [0.1, 0.2, 0.3, 0.4, 0.05]}
    schedulers = [
        SchedulerSpec(rule=rule, keys=[f"{cell}{n}" for n in range(5)], epochs=9) for cell in scores
    ]
    cut_at = {}
    for number in range(5):
        for cell, own in scores.items():
            key, scheduler = (
                f"{cell}{number}",
                PerSearchScheduler(schedulers, tmp_path),
            )  # anew, as after a restart
            trial = folder.trial(key)
            trial.path.mkdir(parents=True)
            for epoch in range(1, 10):
                metrics, last = {"val/acc": own[number]}, epoch > 3
                trial.append(
                    Epoch(
                        epoch=epoch, phase="", last_phase=last, timestamp=number + epoch / 10, metrics=metrics
                    )
                )
                verdict = scheduler.on_trial_result(None, key, metrics | {"epoch": epoch, "last_phase": last})
                assert verdict == "CONTINUE"
                if trial.is_asked_to_end(epoch):
                    cut_at[key] = epoch
                    break
    assert cut_at == {"easy3": 5, "easy4": 5, "hard4": 5}


@pytest.mark.slow
def test_a_search_through_the_command_and_again_from_best_yaml(tmp_path, command):
    sweep = small(train=LR | {"epochs": 12}, seeds=[0, 1], search={"samples": 8, "grace": 2})
    folder = OutputFolder(tmp_path / "out")
    status, output, _ = command("run", sweep_file(tmp_path, sweep), "--out", folder.path, "--in-process")
    assert status == 0
    table, results = pd.read_csv(folder.table("search")), ncray.load(folder.path)
    pruned, (best,) = table[table["status"] == "pruned"], table.loc[table["winner"], "train.lr"]
    assert len(table) == 8
    assert 0 < pruned["epochs_run"].max() < 12
    assert results.results[["seed", "train.lr", "epochs_run"]].to_numpy().tolist() == [
        [0, best, 12],
        [1, best, 12],
    ]
    assert all(text in output for text in ("The values chosen", str(best), "epochs saved"))
    assert list(folder.path.glob("report/figures/search-*.png"))
    runs = helpers.mlflow_runs(folder)[1]
    tagged = [run.data for run in runs if run.data.tags.get("ncray.kind") == "candidate"]
    assert sorted(float(each.params["train.lr"]) for each in tagged) == sorted(table["train.lr"])

    written = {path: path.read_text() for path in (folder.table("search"), folder.best_sweep)}
    for rebuild in (["report", "--tables-only"], ["sync"]):
        for path in written:
            path.unlink()
        assert command(*rebuild, folder.path)[0] == 0
        assert {path: path.read_text() for path in written} == written

    again = ncray.load(helpers.fill(tmp_path / "again", folder.path / "best.yaml").path).history
    pd.testing.assert_frame_equal(without_timings(again), without_timings(results.history), check_exact=True)

"""Trials under label bias: scores by group, the two stages, and methods that need a tie."""

import pandas as pd
import pytest
import torch

from ncray import InputError
from ncray.store.plan import group_keys
from ncray.store.trial_folder import TrialFolder
from tests.support import helpers, layouts
from tests.support.helpers import numbers

STOPS = {"monitor": "val/loss", "patience": 1}


def study(root, options=None, **changes):
    entry = layouts.OWN | {"name": "csv", "path": str(root / "table.csv"), "bias": "label"}
    entry |= {"positive": "carcinoma", "group": "Oslo"} | (options or {})
    train = {"model": "mlp", "image_size": 7, "epochs": 8, "batch_size": 16, "lr": 0.01}
    return helpers.small(datasets=entry, bias_ratios="25%", train=train, early_stopping=None) | changes


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    layouts.own(root, count=200)
    return root


def train(sweep, path, dist=helpers.ALONE):
    return helpers.train_sweep(sweep, path, helpers.worker(dist))


def test_every_epoch_has_each_groups_scores_and_they_add_up(root, tmp_path):
    folder = train(study(root), tmp_path)
    for row, record in zip(numbers(folder), folder.history(), strict=True):
        for split, name in [("test", "acc"), ("val", "acc"), ("train", "nc1"), ("train", "nc4")]:
            sizes, values = (
                [row[f"{split}/{each}/{site}"] for site in ("oslo", "zürich")] for each in ("n", name)
            )
            weighted = sum(size * value for size, value in zip(sizes, values, strict=True)) / sum(sizes)
            assert weighted == pytest.approx(row[f"{split}/{name}"])
        assert row["test/tpr_gap"] == pytest.approx(abs(row["test/tpr/oslo"] - row["test/tpr/zürich"]))
        assert record["test_right"][1][0] / folder.result().test_sizes[1][0] == row["test/tpr/oslo"]


def test_the_early_stage_of_training_on_is_the_run_that_stopped_probe_and_all(root, tmp_path):
    stopped = train(study(root, early_stopping=STOPS, select="last"), tmp_path / "a")
    changes = {"early_stopping": STOPS | {"train_on": True}, "select": "early_stop", "keep": "stages"}
    onwards = train(study(root, **changes), tmp_path / "b")
    stop = len(stopped.history())
    assert stop == onwards.result().stop_epoch < 8
    assert numbers(onwards)[:stop] == numbers(stopped)
    assert [epoch for epoch, row in enumerate(numbers(onwards), 1) if "test/probe_auroc" in row] == [stop, 8]
    early, last = torch.load(onwards.stop_weights), torch.load(onwards.weights)
    assert (early["epoch"], last["epoch"]) == (stop, 8)
    torch.testing.assert_close(early["weights"], helpers.weights(stopped), rtol=0, atol=0)


def train_in_float64(dist, scratch):
    with helpers.float64():
        train(study(scratch, methods="etf_debias"), scratch / f"on {dist.world_size}", dist)


@pytest.mark.slow
@helpers.several_workers
def test_two_workers_give_the_group_scores_of_one(tmp_path):
    layouts.own(tmp_path, count=200)
    train_in_float64(helpers.ALONE, tmp_path)
    helpers.on_workers(2, train_in_float64, tmp_path)
    one, two = (numbers(TrialFolder(tmp_path / f"on {size}")) for size in (1, 2))
    assert None not in [one[-1][name] for name in ("train/nc1_own/oslo", "test/probe_auroc")]
    for alone, together in zip(one, two, strict=True):
        pd.testing.assert_series_equal(pd.Series(together), pd.Series(alone), rtol=1e-6, atol=1e-9)


def test_a_group_without_positives_gets_null_scores_and_one_warning(root, tmp_path):
    sweep = study(root, bias_ratios="100%", seeds=[0, 1], methods=["vanilla", "lff"])
    (warning,) = [note for note in helpers.plan(sweep).notes if "no positives" in note]
    assert "the group oslo has no positives (carcinoma) in train and val" in warning
    last = numbers(train(study(root, bias_ratios="100%"), tmp_path))[-1]
    undefined = ("val/f1/oslo", "val/tpr/oslo", "val/auroc/oslo", "val/tpr_gap", "train/nc1_own/oslo")
    assert [last[name] for name in undefined] == [None] * 5
    assert last["test/tpr/oslo"] is not None


def test_an_attribute_that_the_data_lacks_lists_those_it_has(root):
    with pytest.raises(InputError, match="attribute: should be 'sex' or 'age', got 'race'"):
        helpers.plan(helpers.small(datasets={"name": "ham10000", "attribute": "race"}))
    with pytest.raises(InputError, match=r"ethnicity.*Valid: age, .*site"):
        helpers.plan(study(root, {"attribute": "ethnicity"}))


@pytest.mark.parametrize(
    "method", [{"name": "etf_debias", "target": "tie"}, {"name": "sd", "enhance": "bias"}], ids=str
)
def test_the_tie_is_inferred_and_printed_or_else_given(root, tmp_path, method):
    def outcome(name, **tie):
        return numbers(train(study(root, methods=method | tie), tmp_path / name))

    notes = helpers.plan(study(root, methods=method)).notes
    assert any("it takes tie: {oslo: carcinoma, zürich: naevus}" in note for note in notes)
    inferred = outcome("a")
    assert outcome("b", tie={"Zürich": "Naevus", "Oslo": "carcinoma"}) == inferred
    assert outcome("c", tie={"Zürich": "carcinoma", "Oslo": "naevus"}) != inferred


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ({"name": "etf_debias", "tie": {"oslo": "naevus"}}, "It lacks zürich"),
        ({"name": "etf_debias", "tie": {"olso": "naevus"}}, "unknown group 'olso'. Did you mean oslo"),
        ({"name": "etf_debias", "tie": {"oslo": "mole"}}, "unknown class 'mole'"),
        ({"name": "sd", "tie": {"oslo": "naevus"}}, "tie would be ignored"),
        ({"name": "etf_debias", "target": "label", "tie": {"oslo": "naevus"}}, "tie would be ignored"),
    ],
)
def test_a_tie_that_does_not_fit_is_refused(root, method, cause):
    with pytest.raises(InputError, match=cause):
        helpers.plan(study(root, methods=method))


def test_groups_whose_names_clash_once_cleaned_keep_their_own_scores():
    assert group_keys(["non white", "60+", "Zürich"]) == ["non_white", "60", "Zürich"]
    assert group_keys(["<60", ">60", "a/b"]) == ["0_60", "1_60", "2_a_b"]


def test_the_shipped_study_has_the_papers_grid_and_recipe():
    cells = helpers.plan("nc_fairness").cells
    assert (len(cells), {len(cell.trials) for cell in cells}) == (14, {10})
    for cell in cells:
        wanted = {"optimizer": "adam", "betas": [0.9, 0.999], "lr": 5e-4, "weight_decay": 0, "epochs": 200}
        wanted["schedule"] = {"name": "plateau", "patience": 20, "factor": 0.1, "min_lr": 5e-7}
        wanted["batch_size"] = 32 if cell.dataset == "papila" else 256
        assert wanted.items() <= cell.settings["train"].items()
        assert cell.model == "resnet34"
        assert cell.settings["early_stopping"] == {"monitor": "val/loss", "patience": 10, "train_on": True}

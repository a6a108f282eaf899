import pytest
import torch

from ncray.store.history import selected_epoch
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints
from tests.support import helpers
from tests.support.helpers import numbers, outcome, train, train_until, weights

STOPS = {"train": {"epochs": 30, "lr": 0.02}, "early_stopping": {"monitor": "val/loss", "patience": 2}}


@pytest.fixture
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)


@pytest.mark.parametrize(
    "change",
    [
        {"lr": 0.01},
        {"weight_decay": 0.1},
        {"betas": [0.5, 0.9]},
        {"optimizer": "sgd"},
        {"batch_size": 50},
        {"image_size": 10},
        {"input_scale": 0.1},
        {"normalize": "cifar"},
        {"augment": {"pad": 1}},
        {"augment": {"flip": True}},
        {"precision": "bf16"},
        {"schedule": {"name": "step", "every": 1}},
        {"model": {"widths": [20]}},
    ],
    ids=str,
)
def test_every_training_setting_changes_the_outcome(tmp_path, change):
    plain, changed = train(tmp_path / "a"), train(tmp_path / "b", train=change)
    assert numbers(plain)[-1]["train/objective"] != numbers(changed)[-1]["train/objective"]


def test_a_seed_fixes_everything_whatever_ran_before(tmp_path):
    first = train(tmp_path / "a")
    other = train(tmp_path / "b", seed=1)
    assert numbers(train(tmp_path / "c")) == numbers(first) != numbers(other)


def test_the_early_stage_of_training_on_is_the_run_that_stopped(tmp_path):
    stopped = train(tmp_path / "a", select="last", **STOPS)
    rule = STOPS["early_stopping"] | {"train_on": True}
    onwards = train(tmp_path / "b", select="early_stop", train=STOPS["train"], early_stopping=rule)
    stop = stopped.result().stop_epoch
    assert (stopped.result().stop_reason, len(stopped.history())) == ("early_stopping", stop)
    assert (onwards.result().stop_reason, onwards.result().stop_epoch) == ("epochs", stop)
    assert stop < len(onwards.history()) == 30
    assert numbers(onwards)[:stop] == numbers(stopped)
    torch.testing.assert_close(weights(onwards), weights(stopped), rtol=0, atol=0)


def test_collapse_is_measured_at_the_selected_the_stop_and_the_last_epoch(tmp_path):
    changes = {"train": STOPS["train"], "early_stopping": STOPS["early_stopping"] | {"train_on": True}}
    dense = train(tmp_path / "a", select="val/loss", **changes)
    sparse = train(tmp_path / "b", select="val/loss", metrics={"every": 29}, **changes)
    wanted = {selected_epoch(dense.history(), "val/loss", None), dense.result().stop_epoch, 29, 30}
    assert len(wanted) == 4
    assert {epoch for epoch, row in enumerate(numbers(sparse), 1) if "train/nc1" in row} == wanted
    assert all(numbers(sparse)[epoch - 1] == numbers(dense)[epoch - 1] for epoch in wanted)


@pytest.mark.parametrize("keep", ["selected", "last", "none"])
def test_a_finished_trial_keeps_what_was_asked_for(tmp_path, keep, save_every_epoch):
    folder = train(tmp_path, keep=keep, select="val/loss", **STOPS)
    kept = [torch.load(path)["epoch"] for path in tmp_path.glob("*.pt")]
    last = len(folder.history())
    assert kept == {"selected": [last - 2], "last": [last], "none": []}[keep]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        STOPS | {"select": "val/loss", "metrics": {"every": 50}},
        {"train": {"epochs": 8, "lr": 0.3, "schedule": {"name": "plateau", "patience": 1}}},
        {"train": {"epochs": 5, "optimizer": "sgd", "schedule": {"name": "step", "every": 2}}},
        {"train": {"epochs": 3, "model": "resnet20", "batch_size": 256, "augment": {"pad": 1, "flip": True}}},
    ],
    ids=["stopping", "plateau", "sgd", "batch norm"],
)
def test_resuming_after_every_epoch_equals_a_straight_run(tmp_path, changes, save_every_epoch):
    straight = train(tmp_path / "a", **changes)
    for epoch in range(1, len(straight.history()) + 1):
        train_until(epoch, tmp_path / "b", **changes)
    trained = []
    resumed = train(tmp_path / "b", report=trained.append, **changes)
    assert trained == []
    assert (numbers(resumed), outcome(resumed)) == (numbers(straight), outcome(straight))
    torch.testing.assert_close(weights(resumed), weights(straight), rtol=0, atol=0)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda whole: whole[:5000], lambda whole: whole[:9000] + bytes(64) + whole[9064:]],
    ids=["empty", "cut", "zeroed"],
)
def test_a_torn_checkpoint_and_history_line_fall_back_to_the_last_whole_one(
    tmp_path, save_every_epoch, damage
):
    folder, epochs = train_until(2, tmp_path / "b"), []
    folder.checkpoint.write_bytes(damage(folder.checkpoint.read_bytes()))
    with (folder.path / "history.jsonl").open("a") as file:
        file.write('{"epoch": 3, "pha')
    assert len(folder.history()) == 2
    with pytest.warns(UserWarning, match="is damaged"):
        train(folder.path, report=lambda record: epochs.append(record["epoch"]))
    assert (epochs, numbers(folder)) == ([2, 3], numbers(train(tmp_path / "a")))


def test_a_pause_saves_the_epoch_that_has_just_ended(tmp_path):
    folder, epochs = TrialFolder(tmp_path / "b"), []
    worker = helpers.worker(on_epoch=epochs.append, should_stop=lambda: len(epochs) == 1)
    helpers.train_sweep(helpers.small(), folder.path, worker)
    assert (len(epochs), folder.result()) == (2, None)
    train(folder.path, report=epochs.append)
    assert [record["epoch"] for record in epochs] == [1, 2, 3]
    assert numbers(folder) == numbers(train(tmp_path / "a"))


def test_a_diverging_trial_fails_and_names_the_epoch(tmp_path):
    folder = train(
        tmp_path, train={"optimizer": "sgd", "schedule": {"name": "step", "every": 1, "factor": 1e30}}
    )
    assert folder.result().status == "failed"
    assert "non-finite in epoch 2" in folder.result().reason
    assert len(folder.history()) == 1


def test_a_last_step_that_ruins_the_weights_fails_the_trial_too(tmp_path):
    folder = train(tmp_path, train={"epochs": 1, "batch_size": 2000, "lr": 1e30})
    assert "outputs turned non-finite in epoch 1" in folder.result().reason


def test_batch_norm_never_meets_a_last_batch_of_one(tmp_path):
    assert train(
        tmp_path, train={"model": "resnet20", "image_size": 4, "epochs": 1, "batch_size": 1099}
    ).is_done()


def test_test_labels_steer_nothing(tmp_path):
    scrambled = helpers.digits()
    scrambled.splits["test"].labels.sort()
    loops = [helpers.loop(tmp_path / name, data, **STOPS) for name, data in (("a", None), ("b", scrambled))]
    for loop in loops:
        loop.run()
    torch.testing.assert_close(*(weights(loop.folder) for loop in loops), rtol=0, atol=0)
    assert numbers(loops[0].folder)[-1]["test/acc"] != numbers(loops[1].folder)[-1]["test/acc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"select": "last"}, {"select": "val/loss"}),
        ({"select": "val/loss"}, {"select": "last"}),
        ({"select": "val/acc_aligned"}, {"select": "val/loss"}),
        ({"select": "last"}, {"select": "early_stop"}),
        ({}, {"keep": "stages"}),
    ],
    ids=str,
)
def test_another_rule_after_an_interruption_keeps_the_weights_of_a_fresh_trial(
    tmp_path, monkeypatch, before, after
):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    shared = {"train": {"lr": 0.1, "epochs": 8}, "early_stopping": {"patience": 1, "train_on": True}}
    helpers.train_until(7, tmp_path / "resumed", **shared, **before)
    resumed, fresh = (helpers.train(tmp_path / name, **shared, **after) for name in ("resumed", "fresh"))
    assert fresh.result().stop_epoch < 6
    for path in fresh.path.glob("weights*.pt"):
        torch.testing.assert_close(torch.load(resumed.path / path.name), torch.load(path), rtol=0, atol=0)

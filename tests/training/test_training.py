import pytest
import torch

from ncray.core.locations import Locations
from ncray.optim.optimiser import Optimiser
from ncray.results.history import selected_epoch, stop_epoch
from ncray.results.trial_folder import TrialFolder
from ncray.training import checkpoints
from ncray.training.loop import run_trial
from tests.support import helpers
from tests.support.helpers import numbers, train, train_until, weights

STOPS = {"train": {"epochs": 30, "lr": 0.02}, "early_stopping": {"monitor": "val/loss", "patience": 2}}


@pytest.fixture
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)


def history(losses, early=0):
    return [
        {"epoch": epoch, "last_phase": epoch > early, "metrics": {"val/loss": loss, "val/acc": loss}}
        for epoch, loss in enumerate(losses, 1)
    ]


def test_patience_counts_epochs_without_a_strictly_better_value():
    assert stop_epoch(history([3, 2, 2, 5, 1]), "val/loss", 2) == 4
    assert stop_epoch(history([3, 2, 2, 5, 1]), "val/loss", 3) is None
    assert stop_epoch(history([3, 2, 2, 5, 1]), "val/acc", 2) == 3


def test_selection_rules():
    epochs = history([3, 1, 1, 5, 2])
    rules = ("val/loss", "val/acc", "last", "early_stop", "val/acc_aligned")
    assert [selected_epoch(epochs, rule, stopped_at=3) for rule in rules] == [2, 4, 5, 3, None]
    assert selected_epoch(epochs, "early_stop", stopped_at=None) == 5


def test_patience_and_selection_start_in_the_last_phase():
    epochs = history([0, 1, 2, 9, 8, 8.5], early=3)
    assert (stop_epoch(epochs, "val/loss", 1), selected_epoch(epochs, "val/loss", None)) == (6, 5)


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


def rates(objectives, **train):
    parameter = torch.zeros(1, requires_grad=True)
    optimiser = Optimiser(helpers.settings(train={"lr": 1, **train}).train, helpers.ALONE, parameter)
    for objective in objectives:
        yield optimiser.lr
        optimiser.minimise(parameter.sum())
        optimiser.end_epoch(objective)


def test_step_schedule():
    assert list(rates([0] * 5, schedule={"name": "step", "every": 2, "factor": 0.5})) == [
        1,
        1,
        0.5,
        0.5,
        0.25,
    ]


def test_plateau_cuts_after_exactly_its_patience_down_to_its_floor():
    schedule = {"name": "plateau", "patience": 2, "factor": 0.5, "min_lr": 0.3}
    assert list(rates([5, 6, 4.99999, 6, 6, 6, 6, 6], schedule=schedule)) == [1, 1, 1, 1, 1, 0.5, 0.5, 0.3]


@pytest.mark.parametrize(
    ("settings", "plain"),
    [
        ({"optimizer": "adam"}, lambda weights: torch.optim.Adam(weights, 0.01, weight_decay=0.1)),
        (
            {"optimizer": "sgd", "momentum": 0.5},
            lambda weights: torch.optim.SGD(weights, 0.01, 0.5, weight_decay=0.1),
        ),
    ],
)
def test_the_fast_path_steps_as_plain_torch_does(settings, plain):
    """Fused optimisers on channels-last weights, against the defaults."""
    with helpers.float64():
        method = helpers.loop(train={"model": "resnet20", "lr": 0.01, "weight_decay": 0.1, **settings}).method
        twin = torch.nn.Sequential(method.setup.encoder(), method.setup.linear(64, 10))
        optimizer = plain(twin.to(memory_format=torch.contiguous_format).parameters())
        for start in (0, 16, 32):
            batch = method.setup.train.training_batch(torch.arange(start, start + 16), torch.Generator())
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(twin(batch.own_images.contiguous()), batch.labels)
            loss.backward()
            optimizer.step()
            assert method.step(batch).item() == pytest.approx(loss.item(), rel=1e-6)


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
    assert (numbers(resumed), resumed.result()) == (numbers(straight), straight.result())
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
    arguments = (helpers.settings(), 0, folder, Locations.choose(), helpers.ALONE, epochs.append)
    run_trial(*arguments, should_pause=lambda: len(epochs) == 1)
    assert (len(epochs), folder.result()) == (2, None)
    run_trial(*arguments)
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
        loop.run(lambda record: None)
    torch.testing.assert_close(*(weights(loop.folder) for loop in loops), rtol=0, atol=0)
    assert numbers(loops[0].folder)[-1]["test/acc"] != numbers(loops[1].folder)[-1]["test/acc"]

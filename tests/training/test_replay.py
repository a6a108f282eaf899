"""Replayed steps, on the simulated GPU, where they must equal plain steps exactly."""

from functools import partial

import pytest
import torch

from ncray.core.errors import SpeedUpFailed
from ncray.methods import METHODS
from ncray.plugin import Vanilla
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints, cuda_graphs
from tests.support import helpers
from tests.support.helpers import GPU, numbers, weights
from tests.support.variants import MANY_STEPS, MODERN, VARIANTS, each_of

PLAIN = {"cuda_graphs": False}
train, train_until = partial(helpers.train, dist=GPU), partial(helpers.train_until, dist=GPU)


@pytest.fixture(autouse=True)
def recordings(simulated, monkeypatch):
    """How often each recording was replayed."""
    counts, record_graph = [], cuda_graphs.record

    def record(*arguments):
        again, place = record_graph(*arguments), len(counts)
        counts.append(0)

        def counted():
            counts[place] += 1
            again()

        return counted

    monkeypatch.setattr(cuda_graphs, "record", record)
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    return counts


def assert_same(one, other):
    assert numbers(one) == numbers(other)
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", each_of(VARIANTS, ["jtt"]))
def test_a_whole_trial_equals_the_plain_one_and_so_does_a_resumed_one(tmp_path, recordings, name):
    size = 36 if name.startswith("selecmix") else 72  # A step of SelecMix takes several batches.
    changes = {
        "methods": VARIANTS[name],
        "train": MANY_STEPS | {"epochs": 4, "batch_size": size},
        "keep": "last",
    }
    plain = train(tmp_path / "plain", resources=PLAIN, **changes)
    assert (plain.result().training_path, recordings) == ("plain", [])
    replayed = train(tmp_path / "replayed", **changes)
    assert_same(replayed, plain)
    assert replayed.result().training_path == "cuda_graphs"
    assert sum(recordings) >= 24

    if name == "vanilla" or len({record["phase"] for record in plain.history()}) > 1:
        train_until(len(plain.history()) - 3, tmp_path / "resumed", **changes)
        assert_same(train(tmp_path / "resumed", **changes), plain)


@pytest.mark.long
@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "sgd", "schedule": {"name": "plateau", "patience": 1}},
        {"optimizer": "sgd", "momentum": 0, "precision": "bf16"},
        {"model": "cnn", "image_size": 25, "epochs": 1},
        MODERN | {"batch_size": 150},
        {"model": {"name": "mlp", "freeze": True}, "augment": None},
        {"model": "resnet20", "image_size": 4, "epochs": 1},
    ],
)
def test_replayed_steps_equal_plain_ones_under_any_recipe(tmp_path, recipe):
    changes = {"methods": VARIANTS["jtt"], "train": MANY_STEPS | {"batch_size": 150} | recipe, "keep": "last"}
    assert_same(
        train(tmp_path / "replayed", **changes), train(tmp_path / "plain", resources=PLAIN, **changes)
    )


@pytest.mark.parametrize(
    ("method", "schedule", "replays"),
    [
        ("vanilla", None, [29 + 3 * 30]),
        ("vanilla", {"name": "step", "every": 3}, [29 + 2 * 30, 29]),
        ({"name": "disent", "swap_after": 0.25, "lr_every": 0.5}, None, [29, 29 + 30, 29]),
    ],
)
def test_a_step_is_recorded_once_for_each_phase_and_rate(tmp_path, recordings, method, schedule, replays):
    """An epoch has 30 full steps, and one that records takes the first of them plainly."""
    train(tmp_path, methods=method, train=MANY_STEPS | {"epochs": 4, "schedule": schedule})
    assert recordings == replays


class Logging(Vanilla):
    def loss(self, batch):
        self.log("label", batch.labels)
        return super().loss(batch)


def test_replayed_steps_log_too(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS.components, "vanilla", Logging)
    logged = [row["train/label"] for row in numbers(train(tmp_path, train=MANY_STEPS))]
    assert logged == pytest.approx([helpers.digits().splits["train"].labels.mean()] * 3)


class Counting(Vanilla):
    steps = 0

    def loss(self, batch):
        self.steps += 1
        return super().loss(batch) * min(self.steps / 100, 1)


class Reading(Vanilla):
    def loss(self, batch):
        loss = super().loss(batch)
        return loss / max(loss.item(), 1)


class Faulting(Vanilla):
    def begin_epoch(self, epochs_done):
        if epochs_done == 1:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (Counting, "replayed steps gave other values of the loss"),
        (Reading, "could not be recorded.*when stream is capturing"),
        (Faulting, "cuda_graphs met AcceleratorError: CUDA error"),
    ],
)
def test_a_step_that_cannot_be_replayed_is_caught(tmp_path, monkeypatch, method, cause):
    monkeypatch.setitem(METHODS.components, "vanilla", method)
    with pytest.raises(SpeedUpFailed, match=cause):
        train(tmp_path, train=MANY_STEPS)
    assert TrialFolder(tmp_path).result() is None


def test_a_cuda_error_on_the_plain_path_is_no_failed_speed_up(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS.components, "vanilla", Faulting)
    with pytest.raises(torch.AcceleratorError):
        train(tmp_path, resources=PLAIN)


def test_divergence_is_not_blamed_on_the_replay(tmp_path):
    assert train(tmp_path, train=MANY_STEPS | {"lr": 1e30}).result().diverged


@pytest.mark.slow
@pytest.mark.parametrize("name", each_of(["vanilla", "selecmix on lff", "jtt", "dpr"], ["vanilla"]))
def test_after_a_failed_check_a_trial_goes_on_from_its_checkpoint(tmp_path, monkeypatch, name):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS, "keep": "last"}
    plain = train(tmp_path / "plain", resources=PLAIN, **changes)
    folder = train_until(1, tmp_path / "fallen", **changes)
    monkeypatch.setattr(cuda_graphs, "recorder_for", lambda method: lambda *arguments: lambda: None)
    with pytest.raises(SpeedUpFailed, match="other values"):
        train(folder.path, **changes)

    trained = []
    worker = helpers.worker(GPU, on_epoch=trained.append, fallback="a check failed")
    helpers.train_sweep(helpers.small(**changes), folder.path, worker)
    assert trained[0]["epoch"] == 2
    assert_same(folder, plain)
    assert (folder.result().training_path, folder.result().fallback) == ("plain", "a check failed")

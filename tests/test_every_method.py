"""What holds for every registered method."""

import pytest
import torch

from ncray.methods import METHODS
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints
from tests import helpers
from tests.helpers import numbers, train, weights

NAMES = [method.name for method in METHODS]
each_method = pytest.mark.parametrize("name", NAMES)
# 1,100 images in batches of 157: shares are unequal, and the last batch of one leaves workers empty-handed.
UNEVEN = {"epochs": 3, "batch_size": 157, "augment": {"pad": 1, "flip": True}}


@each_method
def test_it_learns(tmp_path, name):
    folder = train(tmp_path, methods=name, bias_ratios="20%", train={"epochs": 25}, metrics={"every": 25})
    assert numbers(folder)[-1]["test/acc_unbiased"] > 0.6


@each_method
def test_it_starts_from_the_same_encoder_as_vanilla(name):
    images = torch.rand(4, 3, 8, 8)
    own, vanillas, other_seeds = (
        helpers.loop(methods=method, seed=seed).method.encoder(images)
        for method, seed in ((name, 0), ("vanilla", 0), ("vanilla", 1))
    )
    assert torch.equal(own, vanillas)
    assert not torch.equal(own, other_seeds)


@each_method
def test_resuming_after_every_epoch_equals_a_straight_run(tmp_path, monkeypatch, name):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    straight = train(tmp_path / "a", methods=name, train=UNEVEN)
    for epoch in range(1, len(straight.history())):
        helpers.train_until(epoch, tmp_path / "b", methods=name, train=UNEVEN)
    trained = []
    resumed = train(tmp_path / "b", report=trained.append, methods=name, train=UNEVEN)
    assert len(trained) == 1
    assert numbers(resumed) == numbers(straight)


@each_method
def test_it_reads_training_bias_labels_only_if_it_says_so(tmp_path, name):
    scrambled = helpers.digits()
    scrambled.splits["train"].groups.copy_(scrambled.splits["train"].groups.roll(1))
    loops = [
        helpers.loop(tmp_path / str(data is None), data, methods=name, select="last")
        for data in (None, scrambled)
    ]
    for loop in loops:
        loop.run(lambda record: None)
    first, second = (loop.method.head()[0] for loop in loops)
    assert torch.equal(first, second) == ("train" not in METHODS[name].bias_labels)


def train_all(team, scratch):
    with helpers.float64():
        for name in NAMES:
            train(scratch / name, team, methods=name, train=UNEVEN, keep="last")


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def trained_by_several(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("several")
    helpers.on_workers(request.param, train_all, scratch)
    return scratch


@each_method
def test_several_workers_give_the_numbers_of_one(tmp_path, trained_by_several, name):
    with helpers.float64():
        alone = train(tmp_path, methods=name, train=UNEVEN, keep="last")
    several = TrialFolder(trained_by_several / name)
    assert several.result().workers > 1
    torch.testing.assert_close(weights(several), weights(alone), rtol=1e-7, atol=1e-9)
    assert numbers(several) == [pytest.approx(row, rel=1e-6) for row in numbers(alone)]


def resume_with_batch_norm(team, scratch):
    checkpoints.Checkpoints.is_due = lambda self: True
    changes = {"team": team, "train": {"model": "resnet20", "image_size": 4, "epochs": 2, "batch_size": 549}}
    train(scratch / "straight", **changes)
    helpers.train_until(1, scratch / "resumed", **changes)
    train(scratch / "resumed", **changes)


@pytest.mark.slow
def test_several_workers_resume_exactly_with_batch_norm(tmp_path):
    helpers.on_workers(2, resume_with_batch_norm, tmp_path)
    straight, resumed = (numbers(TrialFolder(tmp_path / name)) for name in ("straight", "resumed"))
    assert len(straight) == 2
    assert resumed == straight

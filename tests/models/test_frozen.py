import pytest
import torch

import ncray
from ncray.methods import METHODS
from ncray.models.frozen import Frozen
from ncray.models.mlp import Mlp
from ncray.plugin import Vanilla
from tests.plugin.support import loaded, method
from tests.support import helpers
from tests.support.helpers import numbers, train, weights
from tests.support.variants import VARIANTS, each_method

FROZEN = {"model": {"name": "mlp", "freeze": True}, "epochs": 2}


@pytest.fixture
def encoded(monkeypatch, cache):
    """The size of each batch that the encoder has run on."""
    sizes, forward = [], Mlp.forward
    monkeypatch.setattr(
        Mlp, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images)
    )
    return sizes


def test_weights_and_statistics_hold_still_under_augmentation(tmp_path):
    model = {"name": "resnet20", "freeze": True}
    recipe = {"model": model, "image_size": 4, "epochs": 1, "augment": {"flip": True}, "average": 0.5}
    start = helpers.loop(train=recipe).method.state_dict()
    kept = weights(train(tmp_path, train=recipe | {"weight_decay": 0.1}))
    moved = {name for name in start if not torch.equal(start[name], kept[name])}
    assert moved == {"network.classifier.weight", "network.classifier.bias"}
    assert "workers" not in helpers.resolve(helpers.small(train=recipe))[0].identity


def test_features_are_computed_once_for_all_trials_and_again_for_other_inputs(tmp_path, encoded):
    once = sum(map(len, helpers.digits().splits.values()))
    train(tmp_path / "a", train=FROZEN)
    train(tmp_path / "b", train=FROZEN | {"lr": 0.1, "batch_size": 50}, methods="etf_debias")
    assert sum(encoded) == once
    train(tmp_path / "c", train=FROZEN | {"normalize": "cifar"})
    train(tmp_path / "d", train=FROZEN, seed=1)
    assert sum(encoded) == 3 * once
    train(tmp_path / "e", train=FROZEN, bias_ratios="20%")
    assert sum(encoded) >= 3 * once + 1100


def test_damaged_features_are_computed_again(tmp_path, cache):
    first = numbers(train(tmp_path / "a", train=FROZEN))
    for file in cache.glob("features/*/features"):
        file.write_bytes(bytes(file.stat().st_size))
    assert numbers(train(tmp_path / "b", train=FROZEN)) == first


def with_and_without_the_cache(tmp_path, monkeypatch, **changes):
    with helpers.float64():
        shared = train(tmp_path / "shared", train=FROZEN, keep="last", **changes)
        monkeypatch.setattr(Frozen, "_digest", lambda self: None)
        plain = train(tmp_path / "plain", train=FROZEN, keep="last", **changes)
    torch.testing.assert_close(weights(shared), weights(plain))
    assert numbers(shared)[-1]["test/loss"] == pytest.approx(numbers(plain)[-1]["test/loss"], rel=1e-9)


@pytest.mark.slow
@each_method
def test_shared_features_give_the_numbers_of_running_the_encoder(tmp_path, monkeypatch, name):
    with_and_without_the_cache(tmp_path, monkeypatch, methods=VARIANTS[name])


class Meddling(Vanilla):
    def features(self, images):
        images.mul_(0.5)
        return super().features(images).add_(1) + super().features(images.flip(3))


class Thawing(Vanilla):
    def begin_epoch(self, epochs_done):
        self.network.requires_grad_(epochs_done == 1)
        self.network.classifier.requires_grad_(True)


@pytest.mark.parametrize("own", [Meddling, Thawing])
def test_the_feature_cache_changes_no_number_of_a_method_that_changes_images_or_weights(
    tmp_path, monkeypatch, own
):
    monkeypatch.setitem(METHODS.components, "vanilla", own)
    with_and_without_the_cache(tmp_path, monkeypatch)


def test_a_change_that_the_features_cannot_follow_fails_the_trial(tmp_path):
    with loaded(tmp_path, method("def begin_epoch(self, epochs_done): next(self.parameters()).data.mul_(2)")):
        assert "through `.data`" in train(tmp_path / "a", methods="mine", train=FROZEN).result().reason


def test_a_frozen_model_loads_again(tmp_path):
    folder = helpers.fill(tmp_path, helpers.small(train=FROZEN, select="last"))
    (trial,), test = folder.plan().trials(), helpers.digits().splits["test"]
    logits = ncray.load_model(tmp_path, trial.key).logits(helpers.pixels(test))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(test.labels))
    assert loss.item() == pytest.approx(numbers(folder.trial(trial.key))[-1]["test/loss"], rel=1e-5)


def test_the_plan_says_when_features_cannot_be_shared():
    for crop, notes in ((1, 0), (0.8, 1)):
        plan = helpers.plan(helpers.small(train=FROZEN | {"crop": crop}))
        assert sum("runs in every epoch" in note for note in plan.notes) == notes

"""A step never waits for the GPU, and measuring seldom does. The simulated GPU counts the waits."""

import numpy as np
import pytest
import torch

from ncray.config.inputs import InputSpec
from ncray.data.inputs import Inputs
from ncray.data.splits import GROUP, Attribute, Data, Split
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.plugin import Vanilla
from ncray.training import gpu
from ncray.training.epoch import train_epoch
from tests.support import helpers
from tests.support.helpers import GPU
from tests.support.variants import MODERN, UNEVEN, VARIANTS, each_method


def like_colored_mnist():
    random = np.random.default_rng(0)
    images = Inputs.in_memory(random.integers(256, size=(55_000, 28, 28, 3), dtype=np.uint8))

    def split(rows):
        labels, groups = random.integers(10, size=(2, rows))
        return Split(labels, {GROUP: groups}, lambda: images.subset(slice(rows)))

    names = tuple("0123456789")
    splits = {"train": split(55_000), "val": split(5_000), "test": split(10_000)}
    return Data(splits, names, {GROUP: Attribute(names, tuple(range(10)))}, InputSpec("image", 28), None)


def waits_of_steps(device, **changes):
    """Where a step of each phase waits."""
    loop, rows = helpers.loop(dist=GPU, **changes), torch.arange(64, device="cuda")
    device.waits.clear()
    for phase in loop.phases:
        loop.method.phase = phase
        loop.steps.take([rows])
    return dict(device.waits)


@each_method
def test_a_step_never_waits(simulated, name):
    guesser = (
        {"guesser": {"train": {"batch_size": 1100}}}
        if helpers.settings(methods=VARIANTS[name]).guesser
        else {}
    )
    assert waits_of_steps(simulated, methods=VARIANTS[name], train=UNEVEN, **guesser) == {}


def test_a_step_of_a_modern_recipe_never_waits(simulated):
    assert waits_of_steps(simulated, train=MODERN) == {}


class Waiting(Vanilla):
    def loss(self, batch):
        return super().loss(batch) / batch.labels.max().item()


class Misplaced(Vanilla):
    def loss(self, batch):
        return (super().loss(batch) * torch.ones(2)).mean()


def test_a_wait_and_a_misplaced_tensor_are_noticed(simulated, monkeypatch):
    monkeypatch.setitem(METHODS.components, "vanilla", Waiting)
    assert list(waits_of_steps(simulated).values()) == [1]
    monkeypatch.setitem(METHODS.components, "vanilla", Misplaced)
    with pytest.raises(RuntimeError, match="on the same device"):
        waits_of_steps(simulated)


def test_an_epoch_waits_as_often_whatever_the_number_of_tensors_that_its_replay_checks(simulated):
    def waits(widths):
        loop = helpers.loop(dist=GPU, train={"model": {"name": "mlp", "widths": widths}, "batch_size": 150})
        loop.method.phase = loop.phases[-1]
        simulated.waits.clear()
        train_epoch(loop.steps, 1)
        assert loop.steps.is_replayed
        return simulated.waits.total()

    assert waits([8]) == waits([8, 8, 8]) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("method", "waits"), [("vanilla", 9), ("disent", 11)])
def test_measuring_a_colored_mnist_epoch_takes_few_operations_and_waits(simulated, method, waits):
    train = {"image_size": 28, "batch_size": 256}
    loop = helpers.loop(data=like_colored_mnist(), dist=GPU, methods=method, train=train)
    simulated.waits.clear()
    before = simulated.operations
    measured = {split: loop.evaluator.measure(split, 1) for split in loop.sources}
    assert simulated.waits.total() == waits, simulated.waits
    assert simulated.operations - before <= 800
    loop.method.setup.inference_batch = 1000
    assert loop.evaluator.measure("test", 1).scores == pytest.approx(measured["test"].scores, rel=1e-4)


def test_large_images_and_plugins_keep_the_training_batch(monkeypatch):
    large = helpers.loop(train={"model": "resnet20", "image_size": 224, "batch_size": 64})
    assert gpu.measuring_batch(large.method) == 64
    small = helpers.loop(train={"batch_size": 64})
    assert gpu.measuring_batch(small.method) > 10_000
    monkeypatch.setattr(MODELS["mlp"], "plugins", ("plugins/mine",))
    assert gpu.measuring_batch(small.method) == 64

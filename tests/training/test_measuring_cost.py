"""Measuring an epoch is cheap on a GPU. It is counted here, on a CPU."""

import numpy as np
import pytest

from ncray.config.inputs import InputSpec
from ncray.data import batches
from ncray.data.inputs import Inputs
from ncray.data.splits import GROUP, Attribute, Data, Split
from ncray.models import MODELS
from ncray.training import gpu
from tests.support import helpers
from tests.support.operations import Operations, Transfers


def like_colored_mnist():
    random = np.random.default_rng(0)
    images = Inputs.in_memory(random.integers(256, size=(55_000, 28, 28, 3), dtype=np.uint8))

    def split(rows):
        labels, groups = random.integers(10, size=(2, rows))
        return Split(labels, {GROUP: groups}, lambda: images.subset(slice(rows)))

    names = tuple("0123456789")
    splits = {"train": split(55_000), "val": split(5_000), "test": split(10_000)}
    return Data(splits, names, {GROUP: Attribute(names, tuple(range(10)))}, InputSpec("image", 28), None)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["vanilla", "etf_debias", "disent"])
def test_a_colored_mnist_epoch_takes_few_operations_and_host_reads(monkeypatch, method):
    monkeypatch.setattr(batches, "fits_on", lambda device, images: True)
    loop = helpers.loop(
        data=like_colored_mnist(), methods=method, train={"image_size": 28, "batch_size": 256}
    )

    def measure():
        return [loop.evaluator.measure(split, 1) for split in loop.sources]

    by_training_batches = measure()
    loop.method.setup.inference_batch = gpu.measuring_batch(loop.method)
    with Operations() as seen, Transfers() as transfers:
        measured = measure()
    print(f"{seen.count} operations and {len(seen.host_reads) + transfers.count} host reads")
    assert seen.count <= 1_200
    assert 3 <= len(seen.host_reads) + transfers.count <= 12
    for new, old in zip(measured, by_training_batches, strict=True):
        assert new.scores == pytest.approx(old.scores, rel=1e-4)


def test_large_images_and_plugins_keep_the_training_batch(monkeypatch):
    large = helpers.loop(train={"model": "resnet20", "image_size": 224, "batch_size": 64})
    assert gpu.measuring_batch(large.method) == 64
    small = helpers.loop(train={"batch_size": 64})
    assert gpu.measuring_batch(small.method) > 10_000
    monkeypatch.setattr(MODELS["mlp"], "plugins", ("plugins/mine",))
    assert gpu.measuring_batch(small.method) == 64

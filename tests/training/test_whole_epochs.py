"""By default, the training split is measured seldom enough to cost little, and often enough for a curve."""

from collections import Counter

import pytest

from ncray.core.errors import InputError
from ncray.training import whole_epochs
from tests.support import helpers


def measured(history):
    return [record["epoch"] for record in history if "train/nc1" in record["metrics"]]


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [10, 21])
def test_measuring_is_at_most_a_quarter_of_the_arithmetic(tmp_path, monkeypatch, epochs):
    """The encoder's arithmetic is in proportion to its samples, and training on one takes three passes."""
    monkeypatch.setattr(whole_epochs, "_CHEAP_PASS", 0)
    data = helpers.digits()
    # These are the proportions of Corrupted CIFAR-10, which holds out a third as many images as it trains on.
    data.splits.update(val=data.splits["val"].subset(slice(122)), test=data.splits["test"].subset(slice(244)))
    loop, passes = helpers.loop(tmp_path, data, train={"epochs": epochs}), Counter()
    loop.method.network.encoder.register_forward_hook(
        lambda encoder, inputs, features: passes.update({encoder.training: len(features)})
    )
    loop.run()
    assert passes[False] / (passes[False] + 3 * passes[True]) <= 0.25
    selected = loop.state.selected["epoch"]
    assert measured(loop.history) == sorted({1, 2, *range(5, epochs, 5), selected, epochs})
    assert all({"val/loss", "test/nc1"} <= record["metrics"].keys() for record in loop.history)


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 200),
        ({"train": {"model": "resnet34"}}, 32),
        ({"train": {"model": "resnet34"}, "metrics": {"every": 1}}, 200),
        ({"metrics": {"every": 10}}, 20),
    ],
)
def test_the_points_of_a_curve_of_200_epochs(changes, count):
    settings, data = helpers.settings(**changes), helpers.digits()
    assert sum(whole_epochs.is_measured_whole(epoch, settings, data) for epoch in range(1, 201)) == count


@pytest.mark.parametrize("given", [0, 1.5, "often"])
def test_every_is_auto_or_a_whole_number(given):
    with pytest.raises(InputError, match="every: should be auto or a whole number from 1"):
        helpers.settings(metrics={"every": given})

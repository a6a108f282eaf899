import pytest
import torch

from ncray.optim.optimiser import Optimiser
from tests.support import helpers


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
            batch = helpers.batch(method.setup.train, torch.arange(start, start + 16))
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(twin(batch.own_inputs.contiguous()), batch.labels)
            loss.backward()
            optimizer.step()
            assert method.step(batch).item() == pytest.approx(loss.item(), rel=1e-6)

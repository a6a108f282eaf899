"""The GPU gives the CPU's numbers, and each of its speed-ups gives those of its plain path."""

import numpy as np
import pytest
import torch

import ncray
from ncray.core.distributed import DistributedContext
from ncray.data import batches
from ncray.methods import METHODS
from ncray.metrics.neural_collapse import NAMES
from ncray.models import MODELS
from ncray.results.trial_folder import TrialFolder
from ncray.training import checkpoints, gpu
from ncray.training.epoch import train_epoch
from ncray.training.loop import Trainer
from tests.support import helpers
from tests.support.golden import assert_golden, each_case, tensors
from tests.support.helpers import numbers, train, weights
from tests.support.variants import UNEVEN, VARIANTS, each_method

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = DistributedContext(torch.device("cuda"))
GRAPHS = {"cuda_graphs": True}
# Enough steps for SelecMix too to be replayed, and a short last one.
MANY_STEPS = UNEVEN | {"batch_size": 36, "augment": {"pad": 1, "flip": True, "rotate": 10}}


def assert_alike(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=1e-6, atol=1e-8)
    assert numbers(one) == [pytest.approx(row, rel=1e-5) for row in numbers(other)]


def on_gpu(data=None, path=None, **changes):
    loop = Trainer(helpers.settings(**changes), 0, data or helpers.digits(), TrialFolder(path), GPU)
    loop.method.phase = loop.phases[-1]
    return loop


@pytest.fixture
def replays(monkeypatch):
    counted, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: counted.append(replay(self)))
    return counted


@each_case
def test_golden_collapse(case):
    features, labels, weight, bias = (tensor.cuda() for tensor in tensors(case))
    assert_golden(case, ncray.metrics.collapse(features, labels, weight, bias), NAMES)


# These two draw within a step, and a GPU's generator gives other numbers.
@pytest.mark.parametrize("name", [name for name in VARIANTS if not name.startswith(("disent", "selecmix"))])
def test_it_gives_the_numbers_of_a_cpu(tmp_path, name):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS | {"augment": {}}, "keep": "last"}
    with helpers.float64():
        assert_alike(train(tmp_path / "gpu", GPU, **changes), train(tmp_path / "cpu", **changes))


@each_method
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_graphs_give_the_numbers_of_plain_steps(tmp_path, replays, name, optimizer):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS | {"optimizer": optimizer}, "keep": "last"}
    with helpers.float64():
        plain = train(tmp_path / "plain", GPU, **changes)
        assert not replays
        assert_alike(train(tmp_path / "replayed", GPU, resources=GRAPHS, **changes), plain)
    assert len(replays) >= 18


def test_graphs_keep_batch_norm_as_it_is(tmp_path, replays):
    changes = {"train": MANY_STEPS | {"model": "resnet20", "optimizer": "sgd", "epochs": 2}, "keep": "last"}
    with helpers.float64():
        plain = train(tmp_path / "plain", GPU, **changes)
        assert_alike(train(tmp_path / "replayed", GPU, resources=GRAPHS, **changes), plain)
    assert replays


@pytest.mark.parametrize("part", [METHODS["vanilla"], MODELS["mlp"]])
def test_a_plugin_is_never_replayed(monkeypatch, part):
    method = on_gpu().method
    assert gpu.suits_graphs(method)
    monkeypatch.setattr(part, "plugins", ("plugins/mine",))
    assert not gpu.suits_graphs(method)


@each_method
def test_resuming_equals_a_straight_run(tmp_path, monkeypatch, name):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    changes = {"dist": GPU, "methods": VARIANTS[name], "train": MANY_STEPS, "keep": "last"}
    changes["resources"] = GRAPHS
    with helpers.float64():
        straight = train(tmp_path / "a", **changes)
        helpers.train_until(len(straight.history()) - 2, tmp_path / "b", **changes)
        assert_alike(train(tmp_path / "b", **changes), straight)


@pytest.mark.parametrize("name", ["vanilla", "selecmix", "jtt"])
@pytest.mark.parametrize("pinned", [False, True])
def test_images_left_on_the_host_give_the_same_numbers(tmp_path, monkeypatch, replays, name, pinned):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS, "keep": "last"}
    changes["resources"] = GRAPHS | {"pinned_memory": pinned}
    with helpers.float64():
        resident = train(tmp_path / "resident", GPU, **changes)
        replays.clear()
        monkeypatch.setattr(batches, "fits_on", lambda device, images: False)
        assert_alike(train(tmp_path / "streamed", GPU, **changes), resident)
    assert not replays


@pytest.mark.parametrize("name", [method.name for method in METHODS])
@pytest.mark.parametrize("model", [model.name for model in MODELS])
def test_every_method_trains_every_model_in_bf16(tmp_path, name, model):
    recipe = {"model": model, "epochs": 1, "batch_size": 44, "precision": "bf16", "lr": 1e-4}
    folder = train(tmp_path, GPU, methods=VARIANTS[name], train=recipe, keep="none")
    assert numbers(folder)[-1]["train/nc4"] is not None


def gradient(precision, **resources):
    """Of one step from the first weights."""
    data = helpers.digits()
    data.splits["train"] = data.splits["train"].subset(np.arange(256))
    recipe = {"model": {"name": "resnet18", "zero_init_residual": True}, "image_size": 32, "batch_size": 256}
    loop = on_gpu(data, train=recipe | {"precision": precision}, resources=resources)
    train_epoch(loop.method, 1)
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    return torch.cat([parameter.grad.flatten() for parameter in loop.method.parameters()])


@pytest.mark.parametrize(
    ("precision", "compiled", "least", "most"),
    [("tf32", False, 1e-4, 0.05), ("bf16", False, 1e-3, 0.2), ("float32", True, 1e-9, 5e-3)],
)
def test_a_faster_step_differs_by_its_rounding(precision, compiled, least, most):
    plain = gradient("float32")
    error = (gradient(precision, compile=compiled) - plain).norm() / plain.norm()
    print(precision, compiled, error)
    assert least < error < most


def train_in_pairs(dist, scratch):
    with helpers.float64():
        for name in VARIANTS:
            on_one_gpu = DistributedContext(GPU.device, dist.rank, dist.world_size)
            train(scratch / name, on_one_gpu, methods=VARIANTS[name], train=UNEVEN, keep="last")


def test_two_workers_give_the_numbers_of_one(tmp_path):
    """Joined by gloo, since NCCL wants a GPU for each."""
    helpers.on_workers(2, train_in_pairs, tmp_path)
    for name, method in VARIANTS.items():
        with helpers.float64():
            alone = train(tmp_path / "alone" / name, GPU, methods=method, train=UNEVEN, keep="last")
        assert_alike(TrialFolder(tmp_path / name), alone)

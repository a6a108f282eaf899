"""The GPU gives the CPU's numbers, and each of its speed-ups gives those of its plain path.

Without a GPU these run on the simulated one, which is slow. So most cases are marked as long.
"""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import ncray
from ncray.core.distributed import DistributedContext
from ncray.data import batches
from ncray.methods import METHODS
from ncray.metrics.neural_collapse import NAMES
from ncray.models import MODELS
from ncray.store.output_folder import OutputFolder
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints, cuda_graphs
from ncray.training.epoch import train_epoch
from tests.support import helpers
from tests.support.commands import REPOSITORY, finish, sweep_file
from tests.support.golden import assert_golden, each_case, tensors
from tests.support.helpers import GPU, numbers, train, weights
from tests.support.simulated_gpu import simulated_gpu
from tests.support.variants import MANY_STEPS, MODERN, UNEVEN, VARIANTS, each_method, each_of

IS_REAL = torch.cuda.is_available()
needs_real_kernels = pytest.mark.skipif(not IS_REAL, reason="needs a real GPU")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gpu")]
PLAIN = {"cuda_graphs": False}


def any_gpu():
    return nullcontext() if IS_REAL else simulated_gpu()


@pytest.fixture
def gpu():
    with any_gpu():
        yield


def assert_alike(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=1e-6, atol=1e-8)
    assert numbers(one) == [pytest.approx(row, rel=1e-5) for row in numbers(other)]


def on_gpu(data=None, path=None, **changes):
    loop = helpers.loop(path, data, dist=GPU, **changes)
    loop.method.phase = loop.phases[-1]
    return loop


@pytest.fixture
def replays(gpu, monkeypatch):
    counted, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: counted.append(replay(self)))
    return counted


@each_case
def test_golden_collapse(case):
    features, labels, weight, bias = (tensor.cuda() for tensor in tensors(case))
    assert_golden(case, ncray.metrics.collapse(features, labels, weight, bias), NAMES)


# A GPU's generator gives other numbers than a CPU's.
DRAWS_IN_A_STEP = ("disent", "selecmix", "logit_correction", "xrm", "mat")  # The last two in their guesser.


@pytest.mark.parametrize(
    "name", each_of((name for name in VARIANTS if not name.startswith(DRAWS_IN_A_STEP)), ["etf_debias"])
)
def test_a_gpu_gives_the_numbers_of_a_cpu(tmp_path, name):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS | {"augment": {}}, "keep": "last"}
    with helpers.float64():
        assert_alike(train(tmp_path / "gpu", GPU, **changes), train(tmp_path / "cpu", **changes))


@pytest.mark.long
@each_method
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_graphs_give_the_numbers_of_plain_steps(tmp_path, replays, name, optimizer):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS | {"optimizer": optimizer}, "keep": "last"}
    with helpers.float64():
        plain = train(tmp_path / "plain", GPU, resources=PLAIN, **changes)
        assert not replays
        assert_alike(train(tmp_path / "replayed", GPU, **changes), plain)
    assert len(replays) >= 18


@pytest.mark.long
@pytest.mark.parametrize(
    "recipe",
    [
        MODERN,
        {"model": "cnn", "image_size": 28, "optimizer": "sgd"},
        {"model": {"name": "mlp", "freeze": True}},
    ],
    ids=["modern", "dropout", "frozen"],
)
def test_graphs_give_the_numbers_of_plain_steps_with_other_recipes(tmp_path, replays, recipe):
    changes = {"train": recipe | {"batch_size": 36}, "keep": "last"}
    with helpers.float64():
        plain = train(tmp_path / "plain", GPU, resources=PLAIN, **changes)
        assert_alike(train(tmp_path / "replayed", GPU, **changes), plain)
    assert replays


@pytest.mark.long
def test_graphs_keep_batch_norm_as_it_is(tmp_path, replays):
    changes = {"train": MANY_STEPS | {"model": "resnet20", "optimizer": "sgd", "epochs": 2}, "keep": "last"}
    with helpers.float64():
        plain = train(tmp_path / "plain", GPU, resources=PLAIN, **changes)
        assert_alike(train(tmp_path / "replayed", GPU, **changes), plain)
    assert replays


@pytest.mark.parametrize("part", [METHODS["vanilla"], MODELS["mlp"]])
def test_a_plugin_is_never_replayed(monkeypatch, part):
    method = on_gpu().method
    assert cuda_graphs.recorder_for(method)
    monkeypatch.setattr(part, "plugins", ("plugins/mine",))
    assert not cuda_graphs.recorder_for(method)


@pytest.mark.parametrize("name", each_of(VARIANTS, ["vanilla"]))
def test_resuming_equals_a_straight_run(tmp_path, monkeypatch, name):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    changes = {"dist": GPU, "methods": VARIANTS[name], "train": MANY_STEPS, "keep": "last"}
    with helpers.float64():
        straight = train(tmp_path / "a", **changes)
        helpers.train_until(len(straight.history()) - 2, tmp_path / "b", **changes)
        assert_alike(train(tmp_path / "b", **changes), straight)


@pytest.mark.parametrize("name", each_of(["vanilla", "selecmix", "jtt"], ["vanilla"]))
@pytest.mark.parametrize("pinned", [False, True])
def test_images_left_on_the_host_give_the_same_numbers(tmp_path, monkeypatch, replays, name, pinned):
    changes = {"methods": VARIANTS[name], "train": MANY_STEPS, "keep": "last"}
    changes["resources"] = {"pinned_memory": pinned}
    with helpers.float64():
        resident = train(tmp_path / "resident", GPU, **changes)
        replays.clear()
        monkeypatch.setattr(batches, "fits_on", lambda device, images: False)
        streamed = train(tmp_path / "streamed", GPU, **changes)
    assert_alike(streamed, resident)
    assert not replays
    assert streamed.result().training_path == ("pinned_memory" if pinned else "plain")


@pytest.mark.parametrize("name", [method.name for method in METHODS])
@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ("mlp", "auto"),
        *(
            pytest.param(*case, marks=needs_real_kernels)
            for case in [("resnet20", "auto"), ("resnet20", "bf16"), ("resnet18", "bf16")]
        ),
    ],
)
def test_every_method_passes_the_check_of_its_replay(tmp_path, name, model, precision):
    size = 44 if name in ("selecmix", "afr") else 150  # These take fewer steps, and a replay needs six.
    recipe = {"model": model, "epochs": 1, "batch_size": size, "precision": precision, "lr": 1e-4}
    folder = train(tmp_path, GPU, methods=VARIANTS[name], train=recipe, keep="none")
    assert numbers(folder)[-1]["train/nc4"] is not None
    assert folder.result().training_path == "cuda_graphs"


@needs_real_kernels
@pytest.mark.parametrize("name", [method.name for method in METHODS])
def test_a_deterministic_trial_repeats_exactly(tmp_path, name):
    recipe = MANY_STEPS | {"model": "resnet18", "image_size": 32, "epochs": 1, "lr": 1e-4}
    changes = {"methods": VARIANTS[name], "train": recipe}
    first = train(tmp_path / "first", GPU, resources={"deterministic": True}, **changes)
    plain = train(tmp_path / "plain", GPU, resources={"deterministic": True} | PLAIN, **changes)
    assert numbers(first) == numbers(plain)
    assert not torch.are_deterministic_algorithms_enabled()


def test_weights_are_saved_for_any_machine(tmp_path):
    assert {tensor.device.type for tensor in weights(train(tmp_path, GPU)).values()} == {"cpu"}


FAULT = """\
import torch
from ncray.plugin import Vanilla
from ncray.training import cuda_graphs

cuda_graphs.recorder_for = lambda method: cuda_graphs.record

class Mine(Vanilla):
    name = "mine"

    def loss(self, batch):
        if torch.cuda.is_current_stream_capturing():
            {statement}
        return super().loss(batch)
"""


@needs_real_kernels
@pytest.mark.parametrize("statement", ["batch.labels[0].item()", "batch.labels[batch.labels + 10**6]"])
def test_a_sweep_outlives_a_spoilt_recording_and_a_broken_context(tmp_path, statement):
    (tmp_path / "mine.py").write_text(FAULT.format(statement=statement))
    sweep = helpers.small(plugins="mine.py", methods=["mine", "vanilla"], train=MANY_STEPS)
    twice = "import ncray, sys; [ncray.run(sys.argv[1], out, in_process=True) for out in sys.argv[2:]]"
    ended = finish(
        sys.executable, "-c", twice, sweep_file(tmp_path, sweep), tmp_path / "first", tmp_path / "out"
    )
    assert ended.stderr.count("goes on by the slower, plain path") == 2
    folder = OutputFolder(tmp_path / "out")
    paths = [folder.trial(trial.key).result().training_path for trial in folder.plan().trials()]
    assert paths == ["plain", "cuda_graphs"]


def gradient(precision, **resources):
    """Of one step from the first weights."""
    data = helpers.digits()
    data.splits["train"] = data.splits["train"].subset(np.arange(256))
    recipe = {"model": {"name": "resnet18", "zero_init_residual": True}, "image_size": 32, "batch_size": 256}
    loop = on_gpu(data, train=recipe | {"precision": precision}, resources=resources)
    train_epoch(loop.steps, 1)
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    return torch.cat([parameter.grad.flatten() for parameter in loop.method.parameters()])


@needs_real_kernels
@pytest.mark.parametrize(
    ("precision", "compiled", "least", "most"),
    [
        ("auto", False, 1e-4, 0.05),
        ("tf32", False, 1e-4, 0.05),
        ("bf16", False, 1e-3, 0.2),
        ("float32", True, 1e-9, 5e-3),
    ],
)
def test_a_faster_step_differs_by_its_rounding(precision, compiled, least, most):
    plain = gradient("float32")
    error = (gradient(precision, compile=compiled) - plain).norm() / plain.norm()
    print(precision, compiled, error)
    assert least < error < most


def train_in_pairs(dist, scratch):
    with any_gpu(), helpers.float64():
        for name in VARIANTS:
            on_one_gpu = DistributedContext(GPU.device, dist.rank, dist.world_size)
            train(scratch / name, on_one_gpu, methods=VARIANTS[name], train=UNEVEN, keep="last")


@pytest.mark.long
@helpers.several_workers
def test_two_workers_give_the_numbers_of_one(tmp_path):
    """Joined by gloo, since NCCL wants a GPU for each."""
    helpers.on_workers(2, train_in_pairs, tmp_path)
    for name, method in VARIANTS.items():
        with helpers.float64():
            alone = train(tmp_path / "alone" / name, GPU, methods=method, train=UNEVEN, keep="last")
        assert_alike(TrialFolder(tmp_path / name), alone)


def test_kept_weights_predict_on_the_gpu_what_they_did_on_the_cpu(tmp_path, command):
    folder = helpers.fill(tmp_path, helpers.small(methods=["disent", "etf_debias"]))
    wanted = ncray.load(tmp_path).predictions().filter(regex=r"^p\d").to_numpy()
    for trial in folder.plan().trials():
        folder.trial(trial.key).predictions.unlink()
    assert command("predictions", tmp_path)[0] == 0
    assert ncray.load(tmp_path).predictions().filter(regex=r"^p\d").to_numpy() == pytest.approx(
        wanted, abs=1e-4
    )


@pytest.mark.long
def test_a_gpu_measures_layers_afterwards_as_the_cpu_did_in_training(tmp_path, command):
    sweep = helpers.small(methods=["disent", "etf_debias"], train={"model": "resnet20", "epochs": 1})
    helpers.fill(tmp_path / "during", sweep | {"metrics": {"layers": True, "gradients": True}})
    helpers.fill(tmp_path / "after", sweep)
    assert command("measure", tmp_path / "after", "--set", "metrics={layers: true, gradients: true}")[0] == 0
    during, after = (ncray.load(tmp_path / name) for name in ("during", "after"))
    got, wanted = (each.results.filter(regex="nc1.*layer|grad_").to_numpy() for each in (after, during))
    assert got == pytest.approx(wanted, rel=1e-2, nan_ok=True)
    assert after.features(after.results["trial"][0], layer=4).features.shape[1] == 128


@pytest.mark.long
def test_the_gpu_benchmark_runs_to_its_end(monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU", "1")
    parts = ["default", "mlp", "resnet34", "resnet20", "sharing", "tuning"]
    printed = finish(sys.executable, REPOSITORY / "benchmarks" / "gpu.py", *parts).stdout
    for ratio in ("a plain script / ncray's default", "auto, channels first / auto", "bf16 / autotuned"):
        assert ratio in printed

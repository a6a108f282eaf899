"""`train.precision`: where TF32 is allowed, how bf16 computes, and which trials each value finds again."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from ncray.core.errors import InputError
from ncray.core.precision import allow_tf32, bf16, tf32
from ncray.methods import METHODS
from ncray.plugin import Vanilla
from ncray.training.torch_state import torch_state_kept
from tests.support import helpers


@pytest.mark.parametrize(
    ("train", "in_a_step"),
    [({}, (True, False)), ({"precision": "float32"}, (False, False)), ({"precision": "tf32"}, (True, True))],
)
def test_only_a_step_uses_tf32_and_by_default_only_in_convolutions(
    simulated, tmp_path, monkeypatch, train, in_a_step
):
    seen = set()

    class Watching(Vanilla):
        def head(self):
            seen.add(("measuring", torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32))
            return super().head()

        def loss(self, batch):
            seen.add(("step", torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32))
            return super().loss(batch)

    monkeypatch.setitem(METHODS.components, "vanilla", Watching)
    helpers.train(tmp_path, helpers.GPU, train=train | {"epochs": 1, "batch_size": 1100})
    assert seen == {("step", *in_a_step), ("measuring", False, False)}


def test_float32_finds_no_trial_that_may_have_used_tf32_but_finds_those_of_format_1(tmp_path):
    def key(precision):
        return next(
            helpers.plan(helpers.small(train={"epochs": 1, "precision": precision}), tmp_path).trials()
        ).key

    trial = helpers.fill(tmp_path, helpers.small(train={"epochs": 1})).trial(key("auto"))
    assert trial.is_done()
    assert key("float32") != key("auto")
    settings = trial.settings()
    trial.write_settings(settings | {"train": settings["train"] | {"precision": "float32"}})
    assert key("float32") == key("auto")
    with pytest.raises(InputError, match="would count as both"):
        key(["auto", "float32"])


def test_a_callers_newer_switch_does_not_reach_measuring(monkeypatch):
    backends = torch.backends
    with torch_state_kept():
        monkeypatch.setattr(backends, "fp32_precision", "tf32")
        allow_tf32()
        with tf32(torch.device("cuda"), convolutions=True):
            assert (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision) == (
                "tf32",
                "ieee",
            )
        assert (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision) == ("ieee", "ieee")
        monkeypatch.undo()


@pytest.mark.parametrize("seed", range(3))
def test_a_processor_without_bf16_gives_its_results_and_gradients(monkeypatch, seed):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 50))
    images = torch.randn(8, 3, 5, 5)

    def under(context):
        with context:
            outputs = network(images)
        return outputs, *torch.autograd.grad(outputs.float().square().sum(), network[3].weight)

    emulated = under(bf16(torch.device("cpu"), enabled=True))
    for ours, torchs in zip(emulated, under(torch.autocast("cpu", torch.bfloat16)), strict=True):
        assert ours.dtype == torchs.dtype
        assert (ours == torchs).float().mean() > 0.9  # The order of a sum can change how it rounds.


@pytest.mark.parametrize(("has_bf16", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_only_a_processor_with_bf16_runs_its_kernels(monkeypatch, tmp_path, has_bf16, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    seen = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.convolution_backward.default:
                seen.add(args[0].dtype)
            return func(*args, **(kwargs or {}))

    class Watched(Vanilla):
        def step(self, batch):
            with Watching():
                return super().step(batch)

    monkeypatch.setitem(METHODS.components, "vanilla", Watched)
    train = {"model": "resnet20", "precision": "bf16", "epochs": 1, "batch_size": 1100}
    helpers.train(tmp_path, train=train)
    assert seen == {dtype}

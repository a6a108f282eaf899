"""`train.precision`: where TF32 is allowed, and which trials each value finds again."""

import pytest
import torch

from ncray.core.errors import InputError
from ncray.core.precision import allow_tf32, tf32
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

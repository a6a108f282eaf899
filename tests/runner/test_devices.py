"""A GPU that torch cannot use gets one line that names the mend."""

import os

import pytest
import torch

from ncray.core.errors import RunnerError
from ncray.core.locations import Locations
from ncray.runner.placement import devices
from ncray.runner.placement.packing import by_resources
from ncray.runner.placement.resources import ClusterResources, Node
from ncray.runner.ray import tuner
from ncray.runner.specs import make_experiment
from ncray.store.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import sweep_file
from tests.support.helpers import small


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA cannot start")
def test_a_gpu_that_cuda_cannot_start_on_is_refused_before_any_trial(tmp_path, monkeypatch, command):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # An old driver still counts its cards.
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    status, _, errors = command(
        "run", sweep_file(tmp_path, small()), "--in-process", "--out", tmp_path / "out"
    )
    assert status == 2
    assert "built for CUDA 13.0, which needs NVIDIA's driver 580 or later" in errors.splitlines()[-1]
    folder = OutputFolder(tmp_path / "out")
    assert [folder.trial(trial.key).history() for trial in folder.plan().trials()] == [[]]


def test_each_mismatch_has_its_own_mend():
    assert "built without CUDA" in devices.driver_mismatch("2.11.0+cpu", None)
    assert "an NVIDIA driver that supports it" in devices.driver_mismatch("3.0", "14.1")
    card = ("Tesla V100", (7, 0), ["sm_75", "sm_80"])
    too_old = RuntimeError("CUDA error: no kernel image is available for execution on the device\nand more")
    assert "sm_70, and this torch is built for sm_75, sm_80" in devices.kernel_fault(too_old, *card)
    broken = devices.kernel_fault(RuntimeError("CUDA error: uncorrectable ECC error\nand more"), *card)
    assert "ECC error" in broken
    assert "\n" not in broken


@pytest.mark.parametrize(("gpus", "visible"), [(0, ""), (1, "3")])
def test_a_ray_worker_without_a_gpu_sees_none(tmp_path, monkeypatch, gpus, visible):
    cluster = ClusterResources([Node(1, 1)])
    plan = helpers.plan(helpers.small(resources={"gpus_per_worker": gpus}))
    groups = by_resources(list(plan.trials()), cluster)
    (spec,) = make_experiment(plan, groups, cluster, OutputFolder(tmp_path), Locations.choose()).specs
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(RunnerError, match="cannot be seen"):  # This ends it before it trains.
        tuner.tune_trainable({"spec": spec.model_dump_json()})
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible

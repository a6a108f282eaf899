"""Packing, unpacking and falling back, on a GPU that exists only in Ray's settings."""

import json
from pathlib import Path

import pytest
import torch

from ncray.runner.placement.resources import ClusterResources, Node
from ncray.store.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import sweep_file
from tests.support.variants import MANY_STEPS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(torch.cuda.is_available(), reason="simulates its GPU")]
TROUBLED = """\
import json, os, pathlib, sys, time

import torch

from ncray.core.errors import SpeedUpFailed
from ncray.plugin import Vanilla

scratch = pathlib.Path({scratch!r})


def witness(method, event):
    ray = sys.modules.get("ray")
    held = ray.get_runtime_context().get_assigned_resources() if ray and ray.is_initialized() else {{}}
    share = max((amount for name, amount in held.items() if name.startswith("GPU")), default=0)
    row = {{"method": method.name, "seed": method.setup.seed, "event": event, "share": share}}
    with (scratch / "events").open("a") as file:
        print(json.dumps(row | {{"pid": os.getpid()}}), file=file)
    return share


class Greedy(Vanilla):
    '''Runs out of memory in its third epoch, once both of its trials are on the GPU together.'''
    name = "greedy"

    def begin_epoch(self, epochs_done):
        if 0 < witness(self, f"epoch {{epochs_done + 1}}") < 1 and epochs_done == 2:
            (scratch / f"waiting {{self.setup.seed}}").touch()
            deadline = time.monotonic() + 200
            while len(list(scratch.glob("waiting *"))) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")


class Counting(Vanilla):
    '''Fails once, as a replay does whose step counts in Python.'''
    name = "counting"

    def begin_epoch(self, epochs_done):
        witness(self, f"epoch {{epochs_done + 1}}")
        if not (scratch / "failed").exists():
            (scratch / "failed").touch()
            raise SpeedUpFailed("replayed steps gave other values")
"""
SWEEP = helpers.small(
    plugins="troubled.py",
    methods=["greedy", "counting"],
    seeds=[0, 1],
    train=MANY_STEPS,
    resources={"retries": 0},
)


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("NCRAY_CHECKPOINT_SECONDS", "1e-9")
    (tmp_path / "troubled.py").write_text(TROUBLED.format(scratch=str(tmp_path)))
    with helpers.bare():
        yield sweep_file(tmp_path, SWEEP)


def events(sweep, method):
    rows = map(json.loads, Path(sweep).with_name("events").read_text().splitlines())
    return [row for row in rows if row["method"] == method]


def assert_fell_back_once_and_lost_nothing(sweep, out, errors):
    assert errors.count("counting with mlp on colored_digits goes on by the slower, plain path") == 1
    first, *later = events(sweep, "counting")
    assert first["pid"] != later[-1]["pid"]

    folder, plain = OutputFolder(out), sweep.with_name("plain.yaml")
    plain.write_text(str(SWEEP | {"resources": {"cuda_graphs": False, "gpus_per_worker": 0}}))
    wanted = helpers.fill(sweep.with_name("plain"), plain)
    assert [trial.key for trial in folder.plan().trials()] == [trial.key for trial in wanted.plan().trials()]
    for key, _, cell in folder.plan().trials():
        assert helpers.numbers(folder.trial(key)) == helpers.numbers(wanted.trial(key))
        result = folder.trial(key).result()
        assert ("other values" in (result.fallback or "")) == (cell.method == "counting")
    assert not (out / ".ncray-ray").exists()


@pytest.mark.ray
@pytest.mark.long
def test_ray_packs_unpacks_and_falls_back_without_a_retry(sweep, tmp_path, monkeypatch, command):
    monkeypatch.setattr(ClusterResources, "local", lambda: ClusterResources([Node(2, 1)]))
    status, _, errors = command("run", sweep, "--out", tmp_path / "out")
    assert status == 0, errors
    assert "On GPUs: 4 trials, 2 at once on each GPU" in errors
    assert errors.count("ran out of GPU memory with 2 trials on each GPU, and goes on with 1") == 1
    for seed in (0, 1):
        own = [row for row in events(sweep, "greedy") if row["seed"] == seed]
        assert [(row["event"], row["share"]) for row in own[:3]] == [(f"epoch {n}", 0.5) for n in (1, 2, 3)]
        assert (own[-1]["event"], own[-1]["share"]) == ("epoch 3", 1)
        assert own[3]["event"] != "epoch 1"
    assert_fell_back_once_and_lost_nothing(sweep, tmp_path / "out", errors)


@pytest.mark.long
def test_in_process_a_child_takes_over_after_a_failed_check(sweep, tmp_path, command):
    status, _, errors = command("run", sweep, "--in-process", "--out", tmp_path / "out")
    assert status == 0, errors
    assert_fell_back_once_and_lost_nothing(sweep, tmp_path / "out", errors)

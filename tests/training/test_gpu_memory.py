"""What a trial and a kept model put on a GPU, and what follows when it is full."""

import gc

import pytest
import torch

from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.launch import predict
from ncray.runner import worker
from ncray.runner.placement import fallback
from ncray.runner.placement.packing import by_resources
from ncray.runner.placement.resources import ClusterResources, Node
from ncray.runner.specs import make_experiment
from ncray.store.output_folder import OutputFolder
from ncray.training.trainer import Trainer
from tests.support import helpers
from tests.support.helpers import GPU

ONE_STEP = {"epochs": 1, "batch_size": 1100}


def test_a_full_gpu_first_costs_the_data_its_place_and_then_names_the_batch_size(simulated, tmp_path):
    cluster, plan = ClusterResources([Node(1, 1)]), helpers.plan(helpers.small(train=ONE_STEP), prepare=True)
    groups = by_resources(list(plan.trials()), cluster)
    experiment = make_experiment(plan, groups, cluster, OutputFolder(tmp_path), Locations.choose())

    def train(spec):
        gc.collect()
        worker.train(spec, [], GPU, lambda record: None, lambda: False)

    simulated.memory, notes = 1_000_000, []
    with OutputFolder(tmp_path).locked(), experiment.fresh_storage():
        with pytest.raises(fallback.PutOff):
            train(experiment.specs[0])
        (spec,) = next(fallback.later_rounds(experiment, notes.append)).specs
        assert "goes on with its data in the host's memory" in notes[0]
        assert spec.fallback is None
        with pytest.raises(torch.OutOfMemoryError, match=r"a batch of 1100 .* Lower train.batch_size"):
            train(spec)
        simulated.memory = 2**30
        train(spec)
    assert spec.folder.result().training_path == "pinned_memory"


def test_a_guesser_leaves_the_gpu_before_its_trial_begins(simulated, tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(worker, "Trainer", lambda *given: used.append(simulated.used) or Trainer(*given))
    gc.disable()
    try:
        helpers.train(tmp_path, GPU, methods={"name": "etf_debias", "groups": "guessed"}, train=ONE_STEP)
    finally:
        gc.enable()
    assert used[0] < helpers.digits().splits["train"].inputs().nbytes


def kept(tmp_path, **changes):
    folder = helpers.fill(tmp_path, helpers.small(train=ONE_STEP, **changes))
    with predict.kept_model(folder, next(folder.plan().trials()), Locations.choose(), early=False) as model:
        return model.method.setup


def test_a_kept_model_uploads_no_split(simulated, tmp_path):
    setup = kept(tmp_path)
    assert (setup.device.type, setup.train.storage_device.type) == ("cuda", "cpu")


def test_a_kept_model_takes_no_gpu_that_its_sweep_has_declined(simulated, tmp_path):
    assert kept(tmp_path, resources={"gpus_per_worker": 0}).device.type == "cpu"


def test_a_kept_model_takes_no_broken_gpu(simulated, tmp_path, monkeypatch):
    def check_gpus(only_current):
        raise InputError("a test kernel failed")

    monkeypatch.setattr(predict, "check_gpus", check_gpus)
    with pytest.warns(UserWarning, match="the CPU is used, because a test kernel failed"):
        assert kept(tmp_path).device.type == "cpu"

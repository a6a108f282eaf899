"""One sweep under Ray with a block for each behaviour, because every start of Ray is slow."""

import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import pandas as pd
import pytest
import torch
import yaml

import ncray
from ncray.store.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import PLUGIN_EXAMPLE, PLUGIN_EXAMPLE_SWEEP, sweep_file, trials_by_block, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.ray, pytest.mark.xdist_group("one sweep under Ray")]
FAULTY = """\
import os, pathlib, threading

import psutil, torch

from ncray.plugin import Options, Vanilla


class Faulty(Vanilla):
    name = "faulty"

    class Options(Options):
        fault: str

    def loss(self, batch):
        dist = self.setup.dist
        if dist.world_size > 1:
            listening = [own.laddr.ip for own in psutil.Process().net_connections() if own.status == "LISTEN"]
            pathlib.Path({scratch!r}, f"listeners of {{dist.rank}}").write_text(" ".join(listening))
            torch.distributed.barrier()
        if dist.rank == dist.world_size - 1:
            attempts = pathlib.Path({scratch!r}, f"{{self.options.fault}} on {{dist.world_size}}")
            with attempts.open("a") as file:
                file.write("x")
            if self.options.fault == "hang":
                threading.Event().wait()
            if self.options.fault == "memory":
                raise MemoryError("none left")
            return los
        return super().loss(batch)


with open({scratch!r} + "/importers", "a") as file:
    print(os.getpid(), file=file)
"""
# Each of these trials takes every CPU, so nothing can start until the trial before has freed its workers.
TWO_WORKERS = {"workers": 2, "cpus_per_worker": joblib.cpu_count() // 2, "gpus_per_worker": 0, "retries": 0}
BLOCKS = {
    "example": {"methods": {"name": "logit_penalty", "strength": 0.1}},
    "search": {
        "methods": "vanilla",
        "train": {"model": "mlp", "lr": {"loguniform": [1e-5, 1e-2]}, "epochs": 12},
        "search": {"samples": 8, "grace": 2},
        "guesser": True,
    },
    "failures": {"methods": {"name": "faulty", "fault": ["typo", "memory"]}, "resources": {"retries": 1}},
    "hang": {
        "methods": {"name": "faulty", "fault": "hang"},
        "resources": {"retries": 1, "stall_seconds": 0.2},
    },
    "diverges": {"methods": "vanilla", "train": {"model": "mlp", "lr": 1e30}},
    "typo on two": {
        "methods": {"name": "faulty", "fault": "typo"},
        "train": {"epochs": 1},
        "resources": TWO_WORKERS | {"retries": 1},
    },
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The output folder, and the trial folders of each block."""
    scratch = tmp_path_factory.mktemp("ray")
    (scratch / "my_parts.py").write_text(PLUGIN_EXAMPLE)
    (scratch / "faulty.py").write_text(FAULTY.format(scratch=str(scratch)))
    sweep = yaml.safe_load(PLUGIN_EXAMPLE_SWEEP) | {"plugins": ["my_parts.py", "faulty.py"]}
    file = sweep_file(scratch, sweep | {"blocks": [{"name": name} | own for name, own in BLOCKS.items()]})
    folder = OutputFolder(scratch / "out")

    def edit_the_plugin():
        wait_for(folder.ray_log.exists)
        (scratch / "my_parts.py").write_text("raise RuntimeError('workers must not see this edit')")

    with ThreadPoolExecutor() as pool, helpers.bare():
        editing = pool.submit(edit_the_plugin)
        ncray.run(file, out=folder.path)
        editing.result()
    return folder, trials_by_block(folder, BLOCKS)


def attempts(folder, name):
    return len(folder.path.with_name(name).read_text())


def test_the_plugin_example_of_the_manual_runs_from_its_copy(ran):
    folder, trials = ran
    assert [trial.result().status for trial in trials["example"]] == ["done"]
    assert [path.read_text() for path in folder.path.glob("plugins/*/my_parts.py")] == [PLUGIN_EXAMPLE]


def test_in_process_gives_the_same_keys_files_and_numbers(ran, tmp_path):
    (tmp_path / "my_parts.py").write_text(PLUGIN_EXAMPLE)
    (tmp_path / "sweep.yaml").write_text(PLUGIN_EXAMPLE_SWEEP)
    results = helpers.run_bare(tmp_path / "sweep.yaml", tmp_path / "out").results
    assert results.query("method == 'logit_penalty'")["test/loss"].nunique() == 2
    for under_ray in ran[1]["example"]:
        own = OutputFolder(tmp_path / "out").trial(under_ray.path.name)
        assert helpers.numbers(own) == helpers.numbers(under_ray)
        torch.testing.assert_close(helpers.weights(own), helpers.weights(under_ray), rtol=0, atol=0)
        assert (own.settings(), own.names()) == (under_ray.settings(), under_ray.names())
        assert helpers.outcome(own) == helpers.outcome(under_ray)


def test_a_search_prunes_and_its_winner_is_trained(ran):
    folder, trials = ran
    table = pd.read_csv(folder.table("search"))
    assert 0 < table.query("status == 'pruned'")["epochs_run"].max() < 12
    assert helpers.numbers(trials["search"][0])[-1]["train/lr"] == table.query("winner")["train.lr"].item()


def test_candidates_that_run_side_by_side_share_one_guesser(ran):
    folder = ran[0]
    candidates = [folder.trial(trial.key) for trial in folder.plan().searches[0].trials()]
    (key,) = {trial.result().guesser for trial in candidates}
    assert len({helpers.numbers(trial)[0]["val/guessed_share"] for trial in candidates}) == 1
    assert folder.guesser(key).is_done()


@pytest.mark.parametrize(("block", "workers"), [("failures", 1), ("typo on two", 2)])
def test_a_bug_in_a_plugin_is_not_retried_and_says_where_it_is(ran, block, workers):
    folder, trials = ran
    reason = trials[block][0].result().reason
    assert reason.startswith("faulty.py, line 28: NameError: name 'los' is not defined. ")
    assert "--in-process" in reason
    assert "return los" in trials[block][0].error.read_text()
    assert attempts(folder, f"typo on {workers}") == 1


def test_any_other_error_is_retried_and_then_recorded(ran):
    folder, trials = ran
    assert trials["failures"][1].result().reason == "MemoryError: none left"
    assert "in loss" in trials["failures"][1].error.read_text()
    assert attempts(folder, "memory on 1") == 2
    assert "the loss turned non-finite in epoch 1" in trials["diverges"][0].result().reason


def test_a_hung_trial_is_given_up_and_says_where_it_hung(ran):
    (trial,) = ran[1]["hang"]
    assert trial.result().reason.startswith("stalled: no progress for 0:00:")
    assert "threading.Event().wait()" in trial.error.read_text()


def test_no_worker_goes_on_after_a_plugin(ran):
    importers = ran[0].path.with_name("importers").read_text().split()
    workers = [pid for pid in importers if int(pid) != os.getpid()]
    assert len(set(workers)) == len(workers) > 4


def test_two_workers_listen_on_loopback_alone(ran):
    first, second = (ran[0].path.with_name(f"listeners of {rank}").read_text().split() for rank in (0, 1))
    assert len(first) > len(second) > 0  # The first also serves the store in which they meet.
    assert {address.removeprefix("::ffff:") for address in first + second} == {"127.0.0.1"}

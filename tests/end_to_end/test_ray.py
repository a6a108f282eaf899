"""One sweep under Ray with a block for each behaviour, because every start of Ray is slow."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
import yaml

import ncray
from ncray.results.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import PLUGIN_EXAMPLE, PLUGIN_EXAMPLE_SWEEP, sweep_file, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.ray, pytest.mark.xdist_group("one sweep under Ray")]
FAULTY = """\
import pathlib

from ncray.plugin import Options, Vanilla


class Faulty(Vanilla):
    name = "faulty"

    class Options(Options):
        fault: str

    def loss(self, batch):
        dist = self.setup.dist
        if dist.rank == dist.world_size - 1:
            with pathlib.Path({attempts!r}, f"{{self.options.fault}} on {{dist.world_size}}").open("a") as file:
                file.write("x")
            if self.options.fault == "memory":
                raise MemoryError("none left")
            return los
        return super().loss(batch)
"""
UNEVEN = {"methods": "etf_debias", "train": {"model": "mlp", "epochs": 3, "batch_size": 157}}
TWO = {"workers": 2, "gpus_per_worker": 0, "retries": 1}
BLOCKS = {
    "example": {},
    "search": {
        "methods": "vanilla",
        "train": {"lr": {"loguniform": [1e-5, 1e-2]}, "epochs": 12},
        "search": {"samples": 8, "grace": 2},
    },
    "failures": {"methods": {"name": "faulty", "fault": ["typo", "memory"]}},
    "diverges": {"methods": "vanilla", "train": {"lr": 1e30}},
    "typo on two": {"methods": {"name": "faulty", "fault": "typo"}, "train": {"epochs": 1}, "resources": TWO},
    "crash on two": UNEVEN | {"seeds": 1, "train": {"epochs": 1}, "resources": TWO | {"retries": 0}},
    "two workers": UNEVEN | {"resources": TWO | {"retries": 0}},
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The output folder, and the trial folders of each block."""
    scratch = tmp_path_factory.mktemp("ray")
    (scratch / "my_parts.py").write_text(PLUGIN_EXAMPLE)
    (scratch / "faulty.py").write_text(FAULTY.format(attempts=str(scratch)))
    sweep = yaml.safe_load(PLUGIN_EXAMPLE_SWEEP) | {"plugins": ["my_parts.py", "faulty.py"]}
    file = sweep_file(scratch, sweep | {"blocks": [{"name": name} | own for name, own in BLOCKS.items()]})
    folder = OutputFolder(scratch / "out")

    def trials(plan, block):
        return [folder.trial(trial.key) for trial in plan.trials() if block in trial.cell.tables]

    def edit_the_plugin():
        wait_for(folder.ray_log.exists)
        (scratch / "my_parts.py").write_text("raise RuntimeError('workers must not see this edit')")

    trials(helpers.plan(file), "crash on two")[0].weights.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        editing = pool.submit(edit_the_plugin)
        ncray.run(file, out=folder.path)
        editing.result()
    return folder, {block: trials(folder.plan(), block) for block in BLOCKS}


def attempts(folder, name):
    return len(folder.path.with_name(name).read_text())


def test_the_plugin_example_of_the_manual_runs_from_its_copy(ran):
    folder, trials = ran
    assert [trial.result().status for trial in trials["example"]] == ["done"] * 3
    assert len({helpers.numbers(trial)[-1]["test/loss"] for trial in trials["example"]}) == 3
    assert [path.read_text() for path in folder.path.glob("plugins/*/my_parts.py")] == [PLUGIN_EXAMPLE]


def test_in_process_gives_the_same_keys_files_and_numbers(ran, tmp_path):
    (tmp_path / "my_parts.py").write_text(PLUGIN_EXAMPLE)
    (tmp_path / "sweep.yaml").write_text(PLUGIN_EXAMPLE_SWEEP)
    ncray.run(tmp_path / "sweep.yaml", out=tmp_path / "out", in_process=True)
    for under_ray in ran[1]["example"]:
        own = OutputFolder(tmp_path / "out").trial(under_ray.path.name)
        assert helpers.numbers(own) == helpers.numbers(under_ray)
        torch.testing.assert_close(helpers.weights(own), helpers.weights(under_ray), rtol=0, atol=0)
        for name in ("settings.json", "result.json"):
            assert (own.path / name).read_bytes() == (under_ray.path / name).read_bytes()


def test_a_search_prunes_and_its_winner_is_trained(ran):
    folder, trials = ran
    table = pd.read_csv(folder.table("search"))
    assert 0 < table.query("status == 'pruned'")["epochs_run"].max() < 12
    assert helpers.numbers(trials["search"][0])[-1]["train/lr"] == table.query("winner")["train.lr"].item()


@pytest.mark.parametrize(("block", "workers"), [("failures", 1), ("typo on two", 2)])
def test_a_bug_in_a_plugin_is_not_retried_and_says_where_it_is(ran, block, workers):
    folder, trials = ran
    reason = trials[block][0].result().reason
    assert reason.startswith("faulty.py, line 19: NameError: name 'los' is not defined. ")
    assert "--in-process" in reason
    assert "return los" in trials[block][0].error.read_text()
    assert attempts(folder, f"typo on {workers}") == 1


def test_any_other_error_is_retried_and_then_recorded(ran):
    folder, trials = ran
    assert trials["failures"][1].result().reason == "MemoryError: none left"
    assert "in loss" in trials["failures"][1].error.read_text()
    assert attempts(folder, "memory on 1") == 3
    assert "the loss turned non-finite in epoch 1" in trials["diverges"][0].result().reason


def test_ray_train_gives_the_weights_of_one_worker_and_goes_on_after_a_failure(ran, tmp_path):
    (failing,), (sound,) = ran[1]["crash on two"], ran[1]["two workers"]
    assert "IsADirectoryError" in failing.result().reason
    assert sound.result().workers == 2
    alone = helpers.train(tmp_path, **UNEVEN)
    torch.testing.assert_close(helpers.weights(sound), helpers.weights(alone), rtol=1e-4, atol=1e-5)

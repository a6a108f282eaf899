"""What a run decides before Ray starts."""

import subprocess
import sys

import pytest

from ncray.results.output_folder import OutputFolder
from ncray.runner.resources import ClusterResources, Node, TrialResources
from tests.support import helpers


def refused(command, *arguments):
    status, output, error = command("run", *arguments)
    assert (status, output, error.count("\n")) == (2, "", 1)
    return error


def test_an_unknown_sweep(command):
    assert "Did you mean quickstart?" in refused(command, "quikstart")
    assert "no sweep file" in refused(command, "absent.yaml")


def test_an_absent_data_root(command, tmp_path):
    assert "is not a folder" in refused(command, "--data-root", tmp_path / "absent", "--out", tmp_path)


def test_an_unwritable_folder(command, tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    assert "cannot write to the output folder" in refused(command, "--out", tmp_path / "file" / "out")


def test_a_second_driver(command, tmp_path):
    with OutputFolder(tmp_path).driving():
        assert "another ncray is running" in refused(command, "--out", tmp_path)


def test_other_peoples_results_are_not_overwritten(command, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "would be overwritten" in refused(command, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_trial_that_can_never_fit_is_refused_and_the_old_plan_kept(command, tmp_path):
    before = helpers.fill(tmp_path, helpers.small()).plan()
    arguments = ("--set", "resources.cpus_per_worker=9999", "--out", tmp_path)
    assert "needs 1 worker with 9,999 CPUs" in refused(command, *arguments)
    assert OutputFolder(tmp_path).plan() == before
    assert "would be refused" in command("run", "--dry-run", *arguments)[2]


@pytest.mark.parametrize(
    ("resources", "nodes", "gpus", "at_once"),
    [
        ({}, [(8, 0)], 0, 8),
        ({}, [(8, 1)], 1, 1),
        ({"workers": 2}, [(8, 1)], 0, 4),
        ({"workers": 2}, [(8, 5)], 1, 2),
        ({"workers": 3}, [(2, 0)], 0, 0),
        ({"gpus_per_worker": 1}, [(8, 0)], 1, 0),
        ({"gpus_per_worker": 0.4}, [(8, 3)], 0.4, 6),
        ({"workers": 2}, [(0, 0), (8, 1), (8, 1)], 1, 1),
        ({"cpus_per_worker": 4}, [(3, 0), (3, 0)], 0, 0),
    ],
)
def test_capacity(resources, nodes, gpus, at_once):
    pool = ClusterResources([Node(*sizes) for sizes in nodes])
    needs = TrialResources.of(helpers.settings(resources=resources).resources.model_dump(), pool)
    assert (needs.gpus_per_worker, needs.trials_at_once(pool)) == (gpus, at_once)


def test_a_dry_run_needs_no_data_and_lists_what_is_missing(command, tmp_path):
    status, output, error = command("run", "--dry-run", "--set", "datasets=colored_mnist", "--out", tmp_path)
    assert status == 0
    assert "colored_mnist" in output
    assert "MNIST is missing. Looked for train-images-idx3-ubyte" in error


def test_list(command):
    status, output, _ = command("list")
    assert status == 0
    for word in ("colored_mnist", "etf_debias", "alpha: 0.8", "small_stem", "published", "quickstart"):
        assert word in output


@pytest.mark.parametrize("arguments", [["--help"], ["status", "."]])
def test_help_and_status_load_nothing_heavy(tmp_path, arguments):
    helpers.fill(tmp_path, helpers.small())
    command = [sys.executable, "-X", "importtime", "-m", "ncray", *arguments]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "mlflow", "pandas"}

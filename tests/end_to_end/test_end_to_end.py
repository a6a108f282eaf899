"""The real command, with real Ray and real MLflow."""

import contextlib
import ipaddress
import os
import re
import shutil
import signal
import sys
import time
import urllib.request

import pandas as pd
import psutil
import pytest
import torch

import ncray
from ncray.results.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import (
    LONG,
    NCRAY,
    REPOSITORY,
    alive,
    assert_mlflow_mirrors,
    assert_same_history,
    finish,
    started,
    sweep_file,
    wait_for,
)
from tests.support.helpers import mlflow_runs, small

pytestmark = pytest.mark.slow
with_the_quickstart = pytest.mark.xdist_group("quickstart")  # which then runs once


def trace_connections(trace):
    strace = shutil.which("strace")
    return (
        [strace, "-f", "--seccomp-bpf", "-e", "trace=connect,sendto", "-s", "0", "-o", trace]
        if strace
        else []
    )


def assert_only_loopback(trace):
    if not trace.exists():
        pytest.skip("needs strace")
    calls = re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', trace.read_text())
    assert len(calls) > 10
    outside = [
        call for call in calls if not ipaddress.ip_address(call[1].removeprefix("::ffff:")).is_loopback
    ]
    assert outside + [call for call in calls if call[0] == "53"] == []


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    """The first command of the README, from a built wheel and outside the checkout."""
    scratch = tmp_path_factory.mktemp("quickstart")
    finish(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=REPOSITORY)
    shutil.unpack_archive(next(scratch.glob("*.whl")), scratch / "installed", "zip")
    (scratch / "home").mkdir()
    own = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "RES_"))
    }
    own |= {"PYTHONPATH": str(scratch / "installed"), "HOME": str(scratch / "home")}
    for switch in ("CI", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK"):  # each would silence MLflow for us
        own.pop(switch, None)
    where = finish(sys.executable, "-c", "import ncray; print(ncray.__file__)", cwd=scratch, env=own)
    assert where.stdout.startswith(str(scratch))
    shutil.copy(REPOSITORY / "sweeps" / "main.py", scratch)
    ended = finish(
        *trace_connections(scratch / "trace"), sys.executable, "main.py", "--local", cwd=scratch, env=own
    )
    return scratch, OutputFolder(scratch / "runs" / "quickstart"), ended


@with_the_quickstart
def test_quickstart_shows_etf_debias_above_vanilla(quickstart):
    _, folder, ended = quickstart
    results = pd.read_csv(folder.table("results"))
    assert set(results["status"]) == {"done"}
    assert set(zip(results["model"], results["workers"], strict=True)) == {("mlp", 1), ("resnet34", 2)}
    means = results[results["model"] == "mlp"].pivot_table("test/acc_unbiased", "bias_ratio", "method")
    assert (means["etf_debias"] > means["vanilla"]).tolist() == [True, True]
    assert f"{100 * means['etf_debias'].iloc[0]:.1f} ±" in ended.stdout
    assert not re.search(r"pid=|INFO|WARNING", ended.stdout + ended.stderr)


@with_the_quickstart
def test_quickstart_leaves_one_finished_run_for_each_trial(quickstart):
    assert_mlflow_mirrors(quickstart[1])


@with_the_quickstart
def test_quickstart_connects_to_nothing_but_loopback(quickstart):
    assert_only_loopback(quickstart[0] / "trace")


@with_the_quickstart
def test_quickstart_leaves_the_home_folder_alone(quickstart):
    assert [path for path in (quickstart[0] / "home").rglob("*") if "ray" in path.name] == []


@with_the_quickstart
def test_a_finished_sweep_does_not_start_ray(quickstart):
    scratch, folder, first = quickstart
    log = folder.ray_log.read_bytes()
    again = finish(*NCRAY, "run", "quickstart", cwd=scratch)
    assert "13 already done, 0 to run" in again.stderr
    assert (again.stdout, folder.ray_log.read_bytes()) == (first.stdout, log)


@with_the_quickstart
def test_the_ui_serves_the_sweep_on_loopback_and_is_a_server_to_track_to(quickstart, tmp_path, monkeypatch):
    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/health", timeout=5):
            return True

    with started("ui", quickstart[1].path) as ui:
        address = re.search(r"http://127\.0\.0\.1:\d+", ui.stdout.readline())[0]
        wait_for(answers)
        family = [psutil.Process(ui.pid), *psutil.Process(ui.pid).children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        assert len(mlflow_runs(quickstart[1])[1]) == 13
        other = helpers.fill(tmp_path, small())
        assert finish(*NCRAY, "sync", tmp_path).stdout == "MLflow is up to date.\n"
        assert_mlflow_mirrors(other)
    wait_for(lambda: not alive(family))


def test_a_sweep_broken_in_every_way_ends_with_the_numbers_of_an_unbroken_one(tmp_path, command, monkeypatch):
    """One sweep takes all the blows, since each start of Ray costs a quarter of a minute."""
    monkeypatch.setenv("NCRAY_CHECKPOINT_SECONDS", "0.2")
    folder = OutputFolder(tmp_path / "out")
    arguments = ("run", sweep_file(tmp_path, LONG), "--out", folder.path)

    def checkpoint_after(moment):
        with contextlib.suppress(FileNotFoundError):  # it is being replaced
            return [
                path for path in folder.path.glob("trials/*/checkpoint.pt") if path.stat().st_mtime > moment
            ]

    def curves_arrive():
        runs = mlflow_runs(folder)[1]
        return any(run.info.status == "RUNNING" and "train/nc1" in run.data.metrics for run in runs)

    def end(driver, blow):
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(blow)
        assert "Traceback" not in driver.communicate()[1]
        wait_for(lambda: not alive(family), seconds=30)
        assert "pending" in ncray.load(folder.path).results["status"].tolist()
        return driver.returncode

    with started(*arguments) as driver:
        checkpoint, *_ = wait_for(lambda: checkpoint_after(0))
        lock, family = str(checkpoint.with_name(".lock")), psutil.Process(driver.pid).children(recursive=True)
        (worker,) = (each for each in alive(family) if lock in [file.path for file in each.open_files()])
        worker.kill()
        killed = time.time() + 0.5
        wait_for(lambda: checkpoint in (checkpoint_after(killed) or []))  # it has been retried
        wait_for(lambda: (folder.path / "mlflow.db").exists() and curves_arrive())
        assert end(driver, signal.SIGINT) == 130

    with started(*arguments) as driver:
        restarted = time.time()
        wait_for(lambda: checkpoint_after(restarted))
        assert end(driver, signal.SIGKILL) == -9

    status, _, error = command(*arguments, "--max-hours", 1e-6)
    assert (status, "Stopped with checkpoints saved" in error) == (130, True)

    try:
        restarted = time.time()
        status, _, error = command(*arguments, "--detach")
        assert (status, f"ncray stop {folder.path}" in error) == (0, True)
        assert "another sweep is running" in command(*arguments, "--set", "seeds=5")[2]
        assert "cannot be given --max-hours" in command(*arguments, "--max-hours", 1)[2]
        wait_for(lambda: checkpoint_after(restarted))
    finally:
        assert "Asked to stop" in command("stop", folder.path)[1]
    assert command(*arguments)[0] == 130  # attached, it sees the end
    assert "It is not running" in command("status", folder.path)[1]

    before = ncray.load(folder.path).history
    assert command(*arguments)[0] == 0
    assert len(before.merge(ncray.load(folder.path).history)) == len(before)  # a stop repeats no epoch
    assert_same_history(folder.path, ncray.load(helpers.fill(tmp_path / "unbroken", LONG).path))
    assert_mlflow_mirrors(folder)


def test_from_python_adding_a_seed_trains_only_that_seed(tmp_path):
    first = ncray.load(helpers.fill(tmp_path, small()).path)
    both = ncray.run(small(seeds=[0, 1]), out=tmp_path)
    assert both.results["status"].tolist() == ["done", "done"]
    pd.testing.assert_frame_equal(both.history[:3], first.history, check_exact=True)  # the timings too
    assert_mlflow_mirrors(OutputFolder(tmp_path))


def test_failures_spare_the_sweep_and_are_tried_again(tmp_path, command):
    sweep = small(seeds=[0, 1], train={"lr": [1e-3, 1e30]})
    folder = helpers.fill(tmp_path / "out", sweep, lambda _: False)
    obstacle = folder.trial(next(folder.plan().trials()).key).weights
    obstacle.mkdir(parents=True)
    arguments = ("run", sweep_file(tmp_path, sweep), "--out", folder.path)

    status, output, error = command(*arguments)
    assert status == 1
    assert "(n=1, 1 failed)" in output
    assert "(n=0, 2 failed)" in output
    assert "failed: IsADirectoryError" in error
    assert "failed: the loss turned non-finite in epoch 1" in error
    assert "in _finish" in obstacle.with_name("error.txt").read_text()

    obstacle.rmdir()
    assert "(n=2)" in command(*arguments)[1]


def test_ray_train_gives_the_weights_of_one_worker_and_goes_on_after_a_failure(tmp_path):
    uneven = {"batch_size": 157}
    resources = {"workers": 2, "gpus_per_worker": 0, "retries": 0}
    sweep = small(methods="etf_debias", seeds=[1, 0], train=uneven, resources=resources)
    folder = helpers.fill(tmp_path / "out", sweep, lambda _: False)
    failing, sound = (folder.trial(trial.key) for trial in folder.plan().trials())
    failing.weights.mkdir(parents=True)

    assert ncray.run(sweep, out=folder.path).results["status"].tolist() == ["failed", "done"]
    assert "IsADirectoryError" in failing.result().reason
    assert sound.result().workers == 2
    alone = helpers.train(tmp_path / "alone", methods="etf_debias", train=uneven)
    torch.testing.assert_close(helpers.weights(sound), helpers.weights(alone), rtol=1e-4, atol=1e-5)

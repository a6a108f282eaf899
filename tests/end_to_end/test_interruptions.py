"""Kills, Ctrl-C and stop requests, with real Ray and real MLflow."""

import contextlib
import signal
import time
from functools import partial

import psutil
import pytest

import ncray
from ncray.store.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import (
    alive,
    assert_mlflow_mirrors,
    assert_same_history,
    slow_sweep,
    started,
    wait_for,
)
from tests.support.helpers import mlflow_runs

pytestmark = [pytest.mark.slow, pytest.mark.ray]


@pytest.fixture
def folder(tmp_path):
    return OutputFolder(tmp_path / "out")


@pytest.fixture
def arguments(tmp_path, folder, monkeypatch):
    """The command that runs a sweep of two slow trials."""
    monkeypatch.setenv("NCRAY_CHECKPOINT_SECONDS", "0.2")
    sweep = slow_sweep(tmp_path, seeds=[0, 1], resources={"gpus_per_worker": 0, "stall_seconds": 2})
    return ("run", sweep, "--out", folder.path)


def checkpoints_after(folder, moment):
    with contextlib.suppress(FileNotFoundError):  # it is being replaced
        return [path for path in folder.path.glob("trials/*/checkpoint.pt") if path.stat().st_mtime > moment]
    return []


def worker_of(checkpoint, driver_pid):
    lock, family = str(checkpoint.with_name(".lock")), psutil.Process(driver_pid).children(recursive=True)
    workers = (each for each in alive(family) if each.name().startswith("ray::"))
    return next(each for each in workers if lock in [file.path for file in each.open_files()])


def end(driver, blow, folder):
    """Signal the run, see that it leaves no process behind, and return its exit status."""
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(blow)
    assert "Traceback" not in driver.communicate()[1]
    wait_for(lambda: not alive(family), seconds=30)
    assert "pending" in ncray.load(folder.path).results["status"].tolist()
    return driver.returncode


def assert_ends_as_if_unbroken(command, arguments, folder):
    sweep = arguments[1]
    sweep.with_name("slow").unlink()
    with helpers.without_report():
        assert command(*arguments, "--in-process")[0] == 0
    assert_same_history(folder.path, ncray.load(helpers.fill(sweep.with_name("unbroken"), sweep).path))
    assert_mlflow_mirrors(folder)


def test_a_killed_worker_and_a_killed_run_change_no_number(command, arguments, folder):
    def curves_arrive():
        runs = mlflow_runs(folder)[1]
        return any(run.info.status == "RUNNING" and "train/nc1" in run.data.metrics for run in runs)

    with started(*arguments) as driver:
        checkpoint, *_ = wait_for(lambda: checkpoints_after(folder, 0))
        worker_of(checkpoint, driver.pid).kill()
        killed = time.time() + 0.5
        wait_for(lambda: checkpoint in checkpoints_after(folder, killed))  # it has been retried
        wait_for(lambda: (folder.path / "mlflow.db").exists() and curves_arrive())
        assert end(driver, signal.SIGKILL, folder) == -9

    folder.trial(next(folder.plan().trials()).key).fail("a failure that the next run tries again", "")
    assert_ends_as_if_unbroken(command, arguments, folder)


@pytest.mark.long
def test_every_way_to_stop_a_run_under_ray_changes_no_number(command, arguments, folder):
    for blow, status in {signal.SIGTERM: 130, signal.SIGKILL: -9}.items():
        with started(*arguments) as driver:
            wait_for(partial(checkpoints_after, folder, time.time()))
            assert end(driver, blow, folder) == status

    status, _, error = command(*arguments, "--max-hours", 1e-6)
    assert status == 130
    assert "Stopped with checkpoints saved" in error

    try:
        restarted = time.time()
        status, _, error = command(*arguments, "--detach")
        assert status == 0
        assert f"ncray stop {folder.path}" in error
        assert "another sweep is running" in command(*arguments, "--set", "seeds=5")[2]
        assert "cannot be given --max-hours" in command(*arguments, "--max-hours", 1)[2]
        checkpoint, *_ = wait_for(lambda: checkpoints_after(folder, restarted))
        (detached,) = (
            each for each in alive(psutil.Process().children()) if str(folder.path) in str(each.cmdline())
        )
        worker_of(checkpoint, detached.pid).suspend()  # The stop must not wait for it for ever.
        wait_for(lambda: "stalled" in command("status", folder.path)[1])
    finally:
        assert "Asked to stop" in command("stop", folder.path)[1]
    status, _, error = command(*arguments)  # attached, it sees the end
    assert status == 130
    assert "1 stalled trial had to be ended" in error
    assert "It is not running" in command("status", folder.path)[1]

    before = ncray.load(folder.path).history
    assert_ends_as_if_unbroken(command, arguments, folder)
    stopped = before[before["trial"] != checkpoint.parent.name]
    assert len(stopped.merge(ncray.load(folder.path).history)) == len(stopped)  # a stop repeats no epoch

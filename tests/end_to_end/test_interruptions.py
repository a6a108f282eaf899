"""Kills, Ctrl-C and stop requests, with real Ray and real MLflow."""

import contextlib
import signal
import time

import psutil
import pytest

import ncray
from ncray.results.output_folder import OutputFolder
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


def test_a_sweep_broken_in_every_way_ends_with_the_numbers_of_an_unbroken_one(tmp_path, command, monkeypatch):
    """One sweep meets every fault, because each start of Ray is slow."""
    monkeypatch.setenv("NCRAY_CHECKPOINT_SECONDS", "0.2")
    folder = OutputFolder(tmp_path / "out")
    sweep = slow_sweep(tmp_path, seeds=[0, 1], resources={"gpus_per_worker": 0, "stall_seconds": 2})
    arguments = ("run", sweep, "--out", folder.path)

    def checkpoint_after(moment):
        with contextlib.suppress(FileNotFoundError):  # it is being replaced
            return [
                path for path in folder.path.glob("trials/*/checkpoint.pt") if path.stat().st_mtime > moment
            ]

    def curves_arrive():
        runs = mlflow_runs(folder)[1]
        return any(run.info.status == "RUNNING" and "train/nc1" in run.data.metrics for run in runs)

    def worker_of(checkpoint, driver_pid):
        lock, family = str(checkpoint.with_name(".lock")), psutil.Process(driver_pid).children(recursive=True)
        workers = (each for each in alive(family) if each.name().startswith("ray::"))
        return next(each for each in workers if lock in [file.path for file in each.open_files()])

    def end(driver, blow):
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(blow)
        assert "Traceback" not in driver.communicate()[1]
        wait_for(lambda: not alive(family), seconds=30)
        assert "pending" in ncray.load(folder.path).results["status"].tolist()
        return driver.returncode

    with started(*arguments) as driver:
        checkpoint, *_ = wait_for(lambda: checkpoint_after(0))
        worker_of(checkpoint, driver.pid).kill()
        killed = time.time() + 0.5
        wait_for(lambda: checkpoint in (checkpoint_after(killed) or []))  # it has been retried
        wait_for(lambda: (folder.path / "mlflow.db").exists() and curves_arrive())
        assert end(driver, signal.SIGTERM) == 130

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
        checkpoint, *_ = wait_for(lambda: checkpoint_after(restarted))
        (detached,) = (
            each for each in alive(psutil.Process().children()) if str(folder.path) in str(each.cmdline())
        )
        worker_of(checkpoint, detached.pid).suspend()  # The stop must not wait for it for ever.
        wait_for(lambda: "stalled" in command("status", folder.path)[1])
    finally:
        assert "Asked to stop" in command("stop", folder.path)[1]
    status, _, error = command(*arguments)  # attached, it sees the end
    assert (status, "1 stalled trial had to be ended" in error) == (130, True)
    assert "It is not running" in command("status", folder.path)[1]

    (tmp_path / "slow").unlink()
    before = ncray.load(folder.path).history
    folder.trial(next(folder.plan().trials()).key).fail("a failure that the next run tries again", "")
    with helpers.without_figures():
        assert command(*arguments, "--in-process")[0] == 0
    stopped = before[before["trial"] != checkpoint.parent.name]
    assert len(stopped.merge(ncray.load(folder.path).history)) == len(stopped)  # a stop repeats no epoch
    assert_same_history(folder.path, ncray.load(helpers.fill(tmp_path / "unbroken", sweep).path))
    assert_mlflow_mirrors(folder)

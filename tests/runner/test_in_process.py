"""`--in-process`. `tests/end_to_end/test_ray.py` compares its numbers with Ray's."""

import os
import signal
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch

import ncray
from ncray.runner.torch_options import like_a_ray_worker
from ncray.store.output_folder import OutputFolder
from ncray.store.progress import describe_status
from tests.support import helpers
from tests.support.commands import (
    NCRAY,
    REPOSITORY,
    assert_mlflow_mirrors,
    assert_same_history,
    slow_sweep,
    started,
    sweep_file,
    wait_for,
)
from tests.support.helpers import small

PLUGIN = """\
from ncray.plugin import Vanilla


class Mine(Vanilla):
    name = "mine"

    def begin_epoch(self, epochs_done):
        {statement}
"""


@pytest.fixture(autouse=True)
def without_figures_or_mlflow():
    with helpers.tables_only():
        yield


@pytest.fixture
def mlflow(without_figures_or_mlflow):
    with mock.patch("ncray.tracking.tracker.has_mlflow", return_value=True):
        yield


def with_plugin(folder, statement, **changes):
    (folder / "mine.py").write_text(PLUGIN.format(statement=statement))
    return sweep_file(folder, small(plugins="mine.py", methods="mine") | changes)


@pytest.mark.slow
def test_from_python_adding_a_seed_trains_only_that_seed(tmp_path, mlflow):
    first = ncray.load(helpers.fill(tmp_path, small()).path)
    both = ncray.run(small(seeds=[0, 1]), out=tmp_path, in_process=True)
    assert both.results["status"].tolist() == ["done", "done"]
    pd.testing.assert_frame_equal(both.history[:3], first.history, check_exact=True)  # the timings too
    assert_mlflow_mirrors(OutputFolder(tmp_path))


@pytest.mark.slow
def test_failures_spare_the_sweep_and_are_tried_again(tmp_path, command):
    sweep = small(seeds=[0, 1], train={"lr": [1e-3, 1e30]})
    folder = helpers.fill(tmp_path / "out", sweep, lambda _: False)
    obstacle = folder.trial(next(folder.plan().trials()).key).weights
    obstacle.mkdir(parents=True)
    arguments = ("run", sweep_file(tmp_path, sweep), "--out", folder.path, "--in-process")

    status, output, error = command(*arguments)
    assert status == 1
    assert "(n=1, 1 failed)" in output
    assert "(n=0, 2 failed)" in output
    assert "failed: IsADirectoryError" in error
    assert "failed: the loss turned non-finite in epoch 1" in error
    assert "Traceback" in error
    assert "in _finish" in obstacle.with_name("error.txt").read_text()

    obstacle.rmdir()
    assert "(n=2)" in command(*arguments)[1]


@pytest.mark.slow
def test_a_typo_in_a_plugin_is_shown_in_its_own_file_and_tried_once(tmp_path, command):
    file = with_plugin(tmp_path, "print('once'); los", methods=["mine", "lff"])
    status, output, error = command("run", file, "--out", tmp_path / "out", "--in-process")
    assert (status, output.count("once")) == (1, 1)
    assert f'File "{tmp_path / "mine.py"}", line 8, in begin_epoch' in error
    assert "failed: mine.py, line 8: NameError: name 'los' is not defined" in error
    assert "lff seed 0: done after 3 epochs" in error


@pytest.mark.slow
def test_a_breakpoint_stops_and_quitting_there_fails_no_trial(tmp_path):
    file = with_plugin(tmp_path, "breakpoint()\n        return epochs_done")
    typed = "p 'epoch', epochs_done\ncontinue\np 'epoch', epochs_done\nquit\n"
    arguments = [*NCRAY, "run", file, "--local", "--in-process", "--out", tmp_path / "out"]
    ended = subprocess.run(arguments, input=typed, capture_output=True, text=True)
    assert f"> {tmp_path / 'mine.py'}(9)begin_epoch()" in ended.stdout
    assert "('epoch', 0)" in ended.stdout
    assert "('epoch', 1)" in ended.stdout
    assert "mine seed 0: epoch 1/3" in ended.stderr
    assert ended.returncode == 130, ended.stderr
    assert "Traceback" not in ended.stderr
    assert ncray.load(tmp_path / "out").results["status"].tolist() == ["pending"]


@pytest.mark.slow
def test_ctrl_c_the_time_limit_and_a_stop_all_leave_a_sweep_that_continues(
    tmp_path, command, monkeypatch, mlflow
):
    monkeypatch.setenv("NCRAY_CHECKPOINT_SECONDS", "0.2")
    sweep, folder = slow_sweep(tmp_path), OutputFolder(tmp_path / "out")
    arguments = ("run", sweep, "--out", folder.path, "--in-process")

    def epochs():
        return len(ncray.load(folder.path).history)

    with started(*arguments) as process:
        wait_for(lambda: list(folder.path.glob("trials/*/checkpoint.pt")))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130

    assert command(*arguments, "--max-hours", 2 / 3600)[0] == 130

    before = epochs()
    try:
        assert command(*arguments, "--detach")[0] == 0
        wait_for(lambda: epochs() > before)
    finally:
        assert "Asked to stop" in command("stop", folder.path)[1]
    assert command(*arguments)[0] == 130  # The command attaches, and sees the stop.
    (tmp_path / "slow").unlink()
    assert command(*arguments)[0] == 0
    assert not folder.ray_log.exists()
    assert_same_history(folder.path, ncray.load(helpers.fill(tmp_path / "unbroken", sweep).path))
    assert_mlflow_mirrors(folder)


@pytest.fixture
def hangup_handler():
    """Start from the default, which tests that run under `nohup` do not inherit."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


@pytest.mark.slow
def test_a_run_under_nohup_outlives_a_hangup(tmp_path, command, hangup_handler):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    file = with_plugin(tmp_path, "import signal; signal.raise_signal(signal.SIGHUP)")
    assert command("run", file, "--out", tmp_path / "out", "--in-process")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_end_leaves_the_tables_of_this_plan(tmp_path, command, name, hangup_handler):
    helpers.run(small(methods="lff"), out := tmp_path / "out")
    seen = f"print('left:', [*pathlib.Path('{out}').rglob('*.csv')])"
    file = with_plugin(tmp_path, f"import pathlib, signal; {seen}; signal.raise_signal(signal.{name})")
    status, output, _ = command("run", file, "--out", out, "--in-process")
    assert status == 130
    assert "left: []" in output  # A run that is killed leaves no old table either.
    assert pd.read_csv(out / "results.csv")["method"].tolist() == ["mine"]
    assert [word in (out / "report" / "table.md").read_text() for word in ("mine", "lff")] == [True, False]
    assert signal.getsignal(signal.Signals[name]) == signal.SIG_DFL


@pytest.mark.slow
def test_a_stall_is_told_and_a_stop_ends_it_but_waits_for_a_slow_epoch(tmp_path, command):
    out, quick = tmp_path / "out", {"resources": {"stall_seconds": 0.4}}
    hangs = with_plugin(tmp_path, "import time; time.sleep(999 * epochs_done)", **quick)

    def stop_once_stalled():
        try:
            wait_for(out.joinpath("sweep.json").exists)
            return wait_for(
                lambda: "epoch 1/3, stalled" in (text := describe_status(OutputFolder(out))) and text
            )
        finally:
            OutputFolder(out).ask_to_stop()

    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(stop_once_stalled)
        status, _, error = command("run", hangs, "--out", out, "--in-process")
    assert "time left not known" in stopping.result()
    assert status == 130
    assert "has stalled: no progress" in error
    assert "ended within its epoch" in error

    stop = f"open('{out}/.stop', 'w'); import time"
    slow = f"{stop}; [(time.sleep(0.05), self.setup.train.inputs(slice(1))) for _ in range(40)]"
    status, _, error = command("run", with_plugin(tmp_path, slow, **quick), "--out", out, "--in-process")
    assert status == 130
    assert "ended within" not in error
    assert len(ncray.load(out).history) == 1


@pytest.mark.slow
def test_a_folder_that_is_renamed_ends_the_run_with_a_message(tmp_path, command):
    out, moved = tmp_path / "out", tmp_path / "moved"
    rename = f"import os; os.path.exists('{out}') and epochs_done and os.rename('{out}', '{moved}')"
    file = with_plugin(tmp_path, rename, methods=["mine", "lff"], seeds=[0, 1])
    status, _, error = command("run", file, "--out", out, "--in-process")
    assert status == 1
    assert "Traceback" not in error
    assert not out.exists()
    assert f"{out} was moved or deleted during the run" in error
    assert "plug-ins' trials run last" in error
    assert "2 already done, 2 to run" in command("run", file, "--out", moved, "--in-process")[2]


@pytest.mark.slow
def test_curves_reach_mlflow_while_a_trial_trains(tmp_path, monkeypatch, mlflow):
    monkeypatch.setattr("ncray.tracking.tracker._SECONDS_APART_IN_PROCESS", 0)
    seen = []

    def look():
        seen.extend(helpers.mlflow_runs(OutputFolder(tmp_path))[1])

    monkeypatch.setattr("builtins.look", look, raising=False)
    statement = "epochs_done == 1 and look()"
    helpers.run(with_plugin(tmp_path, statement), tmp_path)
    assert [(run.info.status, "train/nc1" in run.data.metrics) for run in seen] == [("RUNNING", True)]


@pytest.mark.slow
def test_an_in_process_run_needs_neither_ray_nor_mlflow(tmp_path):
    """Python sees links to every installed package but those two."""
    (tmp_path / "packages").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("ray", "mlflow")):
            (tmp_path / "packages" / package.name).symlink_to(package)

    def run(sweep, *flags):
        arguments = [sys.executable, "-S", "-m", "ncray", "run", sweep_file(tmp_path, sweep), *flags]
        environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'packages'}:{REPOSITORY}"}
        return subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)

    refused = run(small())
    assert refused.returncode == 2, refused.stderr
    assert "run with --in-process" in refused.stderr
    refused = run(small(train={"lr": {"choice": [0.1, 0.2]}}, search={}), "--in-process")
    assert refused.returncode == 2, refused.stderr
    assert "search.scheduler=none" in refused.stderr
    assert not (tmp_path / "runs").exists()

    ended = run(small(), "--in-process")
    assert ended.returncode == 0, ended.stderr
    assert "(n=1)" in ended.stdout
    assert ended.stderr.count("MLflow") == 1
    assert (tmp_path / "runs" / "sweep" / "report" / "index.html").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "resources.workers=2"], "Add --set resources.workers=1"),
        (["--address", "auto"], "cannot go with --address or --cluster"),
        (["--cluster", "cluster.yaml"], "cannot go with --address or --cluster"),
    ],
)
def test_what_one_process_cannot_do_is_refused(tmp_path, command, flags, cause):
    file = sweep_file(tmp_path, small())
    status, _, error = command("run", file, "--in-process", "--out", tmp_path / "out", *flags)
    assert status == 2
    assert error.count("\n") == 1
    assert cause in error
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_plugin_that_exits_does_not_pass_for_success(tmp_path, command):
    file = with_plugin(tmp_path, "raise SystemExit")
    status, _, error = command("run", file, "--out", tmp_path / "out", "--in-process")
    assert status == 1
    assert "sys.exit() was called" in error


def denormals_kept():
    """Of enough numbers for every thread to compute some."""
    return int((torch.full((200_000,), 1e-30, dtype=torch.float32, device="cpu") * 1e-10).count_nonzero())


def torch_options():
    return {
        "threads": torch.get_num_threads(),
        "denormals": denormals_kept(),
        "dtype": torch.get_default_dtype(),
        "device": torch.get_default_device(),
        "matmul": [backend.matmul.fp32_precision for backend in (torch.backends.mkldnn, torch.backends.cuda)],
        "gradients": torch.is_grad_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "generator": torch.get_rng_state().tolist(),
    }


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(params=["older", "newer"])
def low_precision(request):
    """Through each of torch's two interfaces for it."""
    if request.param == "older":
        torch.set_float32_matmul_precision("medium")
    else:
        torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = (
            "tf32",
            "bf16",
        )
    yield
    torch.set_float32_matmul_precision("highest")


def test_the_callers_torch_options_change_no_number_and_are_restored(tmp_path, two_threads, low_precision):
    with helpers.float64(), torch.no_grad(), torch.autocast("cpu"), torch.device("meta"):
        before = torch_options()
        with like_a_ray_worker(1, torch.device("cpu")):
            loop = helpers.loop(tmp_path / "unusual")
            loop.run()
        assert torch_options() == before
    torch.set_float32_matmul_precision("highest")
    assert helpers.numbers(loop.folder) == helpers.numbers(helpers.train(tmp_path / "usual"))


def test_every_thread_flushes_denormals_in_a_trial_and_none_does_afterwards(two_threads):
    assert denormals_kept() == 200_000
    with like_a_ray_worker(2, torch.device("cpu")):
        assert denormals_kept() == 0
    assert denormals_kept() == 200_000


@pytest.mark.parametrize("callers_autocast", [False, True])
def test_bf16_gives_the_numbers_of_a_worker(tmp_path, callers_autocast):
    with torch.autocast("cpu", enabled=callers_autocast), like_a_ray_worker(1, torch.device("cpu")):
        in_process = helpers.train(tmp_path / "in process", train={"precision": "bf16"})
    worker = helpers.train(tmp_path / "worker", train={"precision": "bf16"})
    assert helpers.numbers(in_process) == helpers.numbers(worker)

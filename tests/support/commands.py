"""Running the real command, and checking what it leaves."""

import contextlib
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

import ncray
from tests.support import helpers
from tests.support.helpers import curve, mlflow_runs, small

REPOSITORY = Path(__file__).parents[2]
NCRAY = [sys.executable, "-m", "ncray"]
PLUGIN_EXAMPLE, PLUGIN_EXAMPLE_SWEEP = re.findall(
    r"```(?:python|yaml)\n(.*?)```", (REPOSITORY / "docs" / "how-to" / "own-method.md").read_text(), re.S
)[:2]
_SLOW_METHOD = """\
import os, time
from ncray.plugin import Vanilla

class Slow(Vanilla):
    name = "slow"

    def begin_epoch(self, epochs_done):
        time.sleep(0.4 if os.path.exists({switch!r}) else 0)
"""


def finish(*command, **options):
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert ended.returncode == 0, ended.stderr
    return ended


@contextlib.contextmanager
def started(*arguments, prefix=NCRAY, **options):
    def heed_ctrl_c():  # a shell's background jobs inherit it as ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*prefix, *map(str, arguments)], preexec_fn=heed_ctrl_c, **pipes, **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def alive(processes):
    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


def sweep_file(tmp_path, sweep):
    (tmp_path / "sweep.yaml").write_text(str(sweep))
    return tmp_path / "sweep.yaml"


def slow_sweep(folder, **changes):
    """A sweep whose epochs last long enough to interrupt, until the file `slow` is removed."""
    (folder / "slow").touch()
    (folder / "slow_method.py").write_text(_SLOW_METHOD.format(switch=str(folder / "slow")))
    return sweep_file(
        folder,
        small(plugins="slow_method.py", methods="slow", train={"epochs": 60, "batch_size": 550}, **changes),
    )


def without_timings(frame):
    return frame.drop(columns=["time/train_s", "time/eval_s"])


def assert_same_history(out, wanted):
    got = ncray.load(out).history
    pd.testing.assert_frame_equal(without_timings(got), without_timings(wanted.history), check_exact=True)


def assert_mlflow_mirrors(folder):
    client, runs = mlflow_runs(folder)
    assert sorted(run.data.tags["ncray.trial"] for run in runs) == sorted(
        trial.key for trial in folder.plan().trials()
    )
    for run in runs:
        assert run.info.status == "FINISHED"
        history = helpers.numbers(folder.trial(run.data.tags["ncray.trial"]))
        for name in ("train/nc1", "train/nc2", "train/nc3", "train/nc4", "test/acc_unbiased"):
            assert curve(client, run, name) == [(epoch, row[name]) for epoch, row in enumerate(history, 1)]


def trials_by_block(folder, blocks):
    """The trial folders of each of these named blocks."""
    trials = list(folder.plan().trials())
    return {
        block: [folder.trial(trial.key) for trial in trials if block in trial.cell.tables] for block in blocks
    }

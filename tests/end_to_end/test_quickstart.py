"""The README's first command, from a built wheel, with real Ray and real MLflow."""

import contextlib
import ipaddress
import math
import os
import re
import shutil
import sys
import urllib.request

import pandas as pd
import psutil
import pytest
import yaml

from ncray.results.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import (
    NCRAY,
    REPOSITORY,
    alive,
    assert_mlflow_mirrors,
    finish,
    started,
    wait_for,
)
from tests.support.helpers import mlflow_runs, small

# The group keeps these tests on one pytest worker, so that the quickstart runs once.
pytestmark = [pytest.mark.slow, pytest.mark.ray, pytest.mark.xdist_group("quickstart")]
MLP, RESNET = yaml.safe_load((REPOSITORY / "sweeps" / "quickstart.yaml").read_text())["blocks"]
SHORTER = ["--set", f"blocks={[MLP | {'seeds': [0]}, RESNET | {'train': RESNET['train'] | {'epochs': 1}}]}"]

PLAIN_TERMINAL = {"TTY_COMPATIBLE": "1", "TERM": "dumb", "COLUMNS": "100", "LINES": "50"}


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
    """It runs outside the checkout, with one seed of the MLP and one epoch of ResNet-34."""
    scratch = tmp_path_factory.mktemp("quickstart")
    finish(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=REPOSITORY)
    shutil.unpack_archive(next(scratch.glob("*.whl")), scratch / "installed", "zip")
    (scratch / "home").mkdir()
    own = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "RES_"))
    }
    own |= {"PYTHONPATH": str(scratch / "installed"), "HOME": str(scratch / "home")}
    own |= PLAIN_TERMINAL
    for switch in ("CI", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK"):  # each would silence MLflow for us
        own.pop(switch, None)
    where = finish(sys.executable, "-c", "import ncray; print(ncray.__file__)", cwd=scratch, env=own)
    assert where.stdout.startswith(str(scratch))
    shutil.copy(REPOSITORY / "sweeps" / "main.py", scratch)
    command = [*trace_connections(scratch / "trace"), sys.executable, "main.py", "--local", *SHORTER]
    ended = finish(*command, cwd=scratch, env=own)
    return scratch, OutputFolder(scratch / "runs" / "quickstart"), ended


def test_quickstart_shows_etf_debias_above_vanilla(quickstart):
    _, folder, ended = quickstart
    results = pd.read_csv(folder.table("results"))
    assert set(results["status"]) == {"done"}
    assert set(zip(results["model"], results["workers"], strict=True)) == {("mlp", 1), ("resnet34", 2)}
    means = results[results["model"] == "mlp"].pivot_table("test/acc_unbiased", "bias_ratio", "method")
    assert (means["etf_debias"] > means["vanilla"]).tolist() == [True, True]
    assert f"{100 * means['etf_debias'].iloc[0]:.1f} (n=1)" in ended.stdout
    ending = ended.stdout + ended.stderr[ended.stderr.rindex("\nThe numbers are in") :]
    assert sum(math.ceil(len(line) / 100) or 1 for line in ending.splitlines()) <= 45
    assert not re.search(r"pid=|INFO|WARNING", ended.stdout + ended.stderr)


def test_quickstart_leaves_one_finished_run_for_each_trial(quickstart):
    assert_mlflow_mirrors(quickstart[1])


def test_quickstart_connects_to_nothing_but_loopback(quickstart):
    assert_only_loopback(quickstart[0] / "trace")


def test_quickstart_leaves_the_home_folder_alone(quickstart):
    assert [path for path in (quickstart[0] / "home").rglob("*") if "ray" in path.name] == []


def test_a_finished_sweep_does_not_start_ray(quickstart, command, monkeypatch):
    _, folder, first = quickstart
    for name, value in PLAIN_TERMINAL.items():
        monkeypatch.setenv(name, value)
    log = folder.ray_log.read_bytes()
    with helpers.without_figures():
        status, output, error = command("run", *SHORTER, "--out", folder.path)
    assert (status, "5 already done, 0 to run" in error) == (0, True)
    assert (output, folder.ray_log.read_bytes()) == (first.stdout, log)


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
        assert len(mlflow_runs(quickstart[1])[1]) == 5
        other = helpers.fill(tmp_path, small())
        assert finish(*NCRAY, "sync", tmp_path).stdout == "MLflow is up to date.\n"
        assert_mlflow_mirrors(other)
    wait_for(lambda: not alive(family))

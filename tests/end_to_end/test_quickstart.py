"""The tutorial's commands and the README's first, from a built wheel, with real Ray and real MLflow."""

import compileall
import contextlib
import ipaddress
import math
import os
import re
import runpy
import shlex
import shutil
import sys
import urllib.request
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from ncray.store.output_folder import OutputFolder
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
TUTORIAL = (REPOSITORY / "docs" / "tutorial.md").read_text(encoding="utf-8")
QUICKSTART = yaml.safe_load((REPOSITORY / "sweeps" / "quickstart.yaml").read_text())
MLP, RESNET = QUICKSTART["blocks"]
# ResNet-34 is slow, and the tutorial quotes none of its numbers. So here it takes a single step.
BLOCKS = [MLP, RESNET | {"train": RESNET["train"] | {"epochs": 1, "batch_size": 1100}}]
DECIMAL = r"\d+\.\d+"
PLAIN_TERMINAL = {"TTY_COMPATIBLE": "1", "TERM": "dumb", "COLUMNS": "100", "LINES": "50"}


def fenced(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.S)


def arguments(line):
    program, *rest = shlex.split(line)
    assert program == "ncray"
    return rest


# A command or an output that the tutorial gains fails here, until a test below checks it.
RUN, ADD, RESUME, UI = map(arguments, fenced("sh"))
FIRST_PLAN, FIRST_TABLE, SECOND_PLAN, SECOND_TABLE, LAST_PLAN = fenced("text")
(MINE,) = fenced("yaml")


def assert_shows(table, output):
    """Each line of the tutorial's table is printed, but for spaces and a few points in its numbers."""

    def words(line):
        return re.sub(DECIMAL, "#", line).split()

    for line in table.splitlines():
        printed = [each for each in output.splitlines() if words(each) == words(line)]
        assert len(printed) == 1, output
        got, wanted = (list(map(float, re.findall(DECIMAL, each))) for each in (printed[0], line))
        assert got == pytest.approx(wanted, abs=6)


def trace_connections(trace):
    """strace stops a new thread at every system call until it has made one of those that are traced.

    That slows Ray's start badly, so also trace `set_robust_list`, which a thread calls first.
    """
    strace, calls = shutil.which("strace"), "trace=connect,sendto,set_robust_list"
    return [strace, "-f", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", trace] if strace else []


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
    """The tutorial's first command, outside the checkout."""
    scratch = tmp_path_factory.mktemp("quickstart")
    finish(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=REPOSITORY)
    shutil.unpack_archive(next(scratch.glob("*.whl")), scratch / "installed", "zip")
    shipped = scratch / "installed" / "ncray" / "_sweeps" / "quickstart.yaml"
    assert yaml.safe_load(shipped.read_text()) == QUICKSTART
    shipped.write_text(str(QUICKSTART | {"blocks": BLOCKS}))
    compileall.compile_dir(scratch / "installed", quiet=1)  # as pip does, or each worker may compile it anew
    (scratch / "home").mkdir()
    own = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "RES_"))
    }
    own |= {"PYTHONPATH": str(scratch / "installed"), "HOME": str(scratch / "home")}
    own |= PLAIN_TERMINAL
    own["RAY_worker_niceness"] = "0"  # or a test that runs beside them starves the workers
    for switch in ("CI", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK"):  # each would silence MLflow for us
        own.pop(switch, None)
    where = finish(sys.executable, "-c", "import ncray; print(ncray.__file__)", cwd=scratch, env=own)
    assert where.stdout.startswith(str(scratch))
    ended = finish(*trace_connections(scratch / "trace"), *NCRAY, *RUN, cwd=scratch, env=own)
    return scratch, OutputFolder(scratch / "runs" / "quickstart"), ended


@pytest.fixture
def in_a_copy(quickstart, tmp_path, monkeypatch):
    """The reader's folder after the first command. Later runs skip MLflow and the figures, to save time."""
    shutil.copytree(quickstart[0] / "runs", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    for name, value in PLAIN_TERMINAL.items():
        monkeypatch.setenv(name, value)
    with helpers.tables_only():
        yield OutputFolder(tmp_path / "runs" / "quickstart")


def test_quickstart_shows_etf_debias_above_vanilla(quickstart):
    _, folder, ended = quickstart
    results = pd.read_csv(folder.table("results"))
    assert set(results["status"]) == {"done"}
    assert set(zip(results["model"], results["workers"], strict=True)) == {("mlp", 1), ("resnet34", 2)}
    means = results[results["model"] == "mlp"].pivot_table("test/acc_unbiased", "bias_ratio", "method")
    assert (means["etf_debias"] > means["vanilla"]).tolist() == [True, True]
    assert f"{100 * means['etf_debias'].iloc[0]:.1f} (n=1)" in ended.stdout
    assert FIRST_PLAN in ended.stderr
    assert_shows(FIRST_TABLE, ended.stdout)
    assert re.search(r"NC1 +NC2 +NC3 +NC4", ended.stdout)
    assert "data:image/png" in (folder.path / "report" / "index.html").read_text(encoding="utf-8")
    ending = ended.stdout + ended.stderr[ended.stderr.rindex("\nThe numbers are in") :]
    assert sum(math.ceil(len(line) / 100) or 1 for line in ending.splitlines()) <= 45
    assert not re.search(r"pid=|INFO|WARNING", ended.stdout + ended.stderr)


def test_quickstart_leaves_one_finished_run_for_each_trial(quickstart):
    assert_mlflow_mirrors(quickstart[1])


def test_quickstart_connects_to_nothing_but_loopback(quickstart):
    assert_only_loopback(quickstart[0] / "trace")


def test_quickstart_leaves_the_home_folder_alone(quickstart):
    assert [path for path in (quickstart[0] / "home").rglob("*") if "ray" in path.name] == []


def test_the_readmes_command_is_the_same_sweep_and_starts_no_ray_once_finished(
    quickstart, in_a_copy, monkeypatch, capsys
):
    log = in_a_copy.ray_log.read_bytes()
    monkeypatch.setattr(sys, "argv", ["main.py", "--local", "--set", f"blocks={BLOCKS}", "--set", "seeds=0"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(REPOSITORY / "sweeps" / "main.py"), run_name="__main__")
    output, error = capsys.readouterr()
    assert ended.value.code == 0, error
    assert "5 already done, 0 to run" in error
    assert (output, in_a_copy.ray_log.read_bytes()) == (quickstart[2].stdout, log)


def test_the_tutorial_adds_a_method_resumes_and_finds_its_report(in_a_copy, command):
    Path("mine.yaml").write_text(MINE)
    for step, plan in ((ADD, SECOND_PLAN), (RESUME, LAST_PLAN)):
        status, output, error = command(*step)
        assert status == 0, error
        assert plan in error
        assert_shows(SECOND_TABLE, output)
        assert "resnet34" not in output
    assert len(list(in_a_copy.path.glob("trials/*/result.json"))) == 7
    _, page, latex, results = map(Path, re.findall(r"`(runs/\S+)`", TUTORIAL))
    assert "Logit adjustment† beats Vanilla" in page.read_text(encoding="utf-8")
    assert "Logit adjustment" in latex.read_text(encoding="utf-8")
    assert len(pd.read_csv(results)) == 6


def test_the_ui_serves_the_sweep_on_loopback_and_is_a_server_to_track_to(
    quickstart, tmp_path, monkeypatch, command
):
    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/health", timeout=5):
            return True

    with started(*UI, cwd=quickstart[0]) as ui:
        address = re.search(r"http://127\.0\.0\.1:\d+", ui.stdout.readline())[0]
        wait_for(answers)
        family = [psutil.Process(ui.pid), *psutil.Process(ui.pid).children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        assert len(mlflow_runs(quickstart[1])[1]) == 5
        other = helpers.fill(tmp_path, small())
        assert command("sync", tmp_path)[:2] == (0, "MLflow is up to date.\n")
        assert_mlflow_mirrors(other)
    wait_for(lambda: not alive(family))

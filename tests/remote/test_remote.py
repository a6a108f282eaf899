"""Choosing where to run, the cluster files and the mirror. None of it needs a cluster."""

import errno
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ncray.core.errors import InputError, RunnerError
from ncray.remote import transfer
from ncray.remote.link import Link, take_over
from ncray.remote.target import Target
from ncray.runner.placement.resources import Node
from ncray.runner.ray import cluster_file, nodes
from ncray.store.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import REPOSITORY

SHIPPED = (REPOSITORY / "cluster.yaml").read_text()
EDITED = re.sub(r"EDIT-\w+", "filled-in", SHIPPED)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        SHIPPED,
        SHIPPED.replace("\n", "\r\n"),
        "kind: Cluster\n---\n{{ of another tool }}",
    ],
    ids=len,
)
def test_an_unedited_cluster_file_means_this_machine(here, text):
    (here / "cluster.yaml").write_text(text)
    assert Target.choose(False, None, None).is_local


def test_an_edited_one_means_the_cluster_and_its_own_default_sweep(here, command):
    (here / "cluster.yaml").write_text(EDITED)
    status, _, error = command("run", "--dry-run")
    assert status == 0
    assert f"Sweep resnet34, on the cluster of {here}/cluster.yaml" in error
    assert "192 trials" in error
    assert "at most the head (r6i.xlarge) and 4 worker instances (g5.12xlarge)" in error
    assert "Sweep quickstart, on this machine" in command("run", "--dry-run", "--local")[2]
    assert "and 1 worker instances" in cluster_file.most_instances(yaml.safe_load(EDITED), workers=1)


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        (SHIPPED.replace("EDIT-REGION", "us-east-2"), [], "still has EDIT-EFS, EDIT-GROUP, EDIT-IMAGE"),
        (EDITED + "\n\toops", [], "is not valid YAML"),
        (EDITED.replace("max_workers: 4", "max_workers: many"), [], "max_workers is not valid"),
        (SHIPPED, ["--cluster", "cluster.yaml"], "still has EDIT-EFS"),
        (SHIPPED, ["--cluster", "absent.yaml"], "cannot read the cluster file"),
        (SHIPPED, ["--local", "--address", "auto"], "choose one of"),
        (SHIPPED, ["--address", "ray://127.0.0.1:10001"], "give the dashboard's address"),
        (SHIPPED, ["--address", "head:65536"], "give the dashboard's address"),
        (SHIPPED, ["--max-hours", "0"], "should be above 0"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_doubtful_choice_is_refused(here, command, text, arguments, cause):
    (here / "cluster.yaml").write_text(text)
    status, _, error = command("run", *arguments)
    assert status == 2
    assert cause in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("address", ["head:1", "head:65001", "10.0.0.1:65535", "[::1]:6379"])
def test_every_port_is_an_address(address):
    assert Target.choose(False, address, None).address == address


@pytest.mark.slow
def test_a_cluster_that_does_not_answer_is_an_error_and_nothing_trains(here):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="no Ray cluster can be joined"):
            nodes.cluster_at(address, print)
        arguments = [sys.executable, "-m", "ncray", "run", "quickstart", "--address", f"http://{address}"]
        ended = subprocess.run(arguments, capture_output=True, text=True)
    assert ended.returncode == 2, ended.stderr
    assert "no cluster answers" in ended.stderr
    assert list(here.iterdir()) == []


def test_the_census_counts_what_may_be_added_and_waits_for_what_is_promised():
    head = {"Alive": True, "Resources": {"node:__internal_head__": 1, "CPU": 2}}
    worker, dead = ({"Alive": alive, "Resources": {"CPU": 48, "GPU": 4}} for alive in (True, False))
    aws = yaml.safe_load(EDITED)
    aws["available_node_types"]["gpu"]["resources"] = worker["Resources"]
    assert nodes._count([head, worker], aws).nodes == [Node(2, 0), *[Node(48, 4)] * 4]
    lab = {"head_node_type": "node", "available_node_types": {"node": {"min_workers": 2, "max_workers": 2}}}
    counted = nodes._count([head, worker, dead], lab)
    assert (counted.nodes, counted.absent) == ([Node(2, 0), Node(48, 4)], 1)


def copy(out, mirror):
    """Gives the number of packs that it took."""
    after = ""
    for packs in range(1, 99):
        had = transfer.inventory(mirror)
        if not (after := transfer.unpack(transfer.pack(out, set(had), after), mirror, had)):
            return packs
    raise AssertionError("the copy never ends")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_mirror_gets_all_but_weights_in_packs_and_then_only_what_changed(here, monkeypatch):
    monkeypatch.setattr(transfer, "_MOST_BYTES", 1000)
    out, mirror = helpers.fill(here / "out", helpers.small(seeds=[0, 1])), OutputFolder(here / "mirror")
    assert copy(out.path, mirror.path) > 2
    wanted = {
        name: content for name, content in contents(out.path).items() if not name.endswith((".pt", ".lock"))
    }
    assert contents(mirror.path) == wanted | {transfer.CHANGED: b""}
    assert copy(out.path, mirror.path) == 1

    done, failing = (trial.key for trial in out.plan().trials())
    out.trial(failing).fail("a bug", "in full")
    copy(out.path, mirror.path)
    assert mirror.trial(failing).result().reason == "a bug"
    out.trial(failing).reopen()
    (out.trial(done).path / "result.json").unlink()
    copy(out.path, mirror.path)
    assert (mirror.trial(failing).result(), mirror.trial(done).is_done()) == (None, True)


def test_a_pack_cannot_write_outside_the_mirror(here, monkeypatch):
    (here / "out").mkdir()
    (here / "secret").write_text("x")
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "_walk", lambda out: [("../secret", (here / "secret").stat())])
        pack = transfer.pack(here / "out", set(), "")
    with pytest.raises(RunnerError, match="does not belong to the sweep"):
        transfer.unpack(pack, here / "deep" / "mirror", {})


def test_a_local_run_takes_a_mirror_over_only_once_its_sweep_has_ended(here):
    folder, link = OutputFolder(here), Link(target=Target(address="http://127.0.0.1:1"), out="runs/x")
    link.write(folder)
    with pytest.raises(InputError, match="may still be running"):
        take_over(folder)
    link.model_copy(update={"settled": True}).write(folder)
    take_over(folder)
    assert Link.of(folder) is None


def test_a_stale_nfs_handle_is_read_again(here, monkeypatch):
    trial = helpers.train(here)
    faults, read = [OSError(errno.ESTALE, "Stale file handle")] * 2, Path.read_bytes

    def flaky(path):
        if faults:
            raise faults.pop()
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", flaky)
    assert (len(trial.history()), faults) == (3, [])

"""The commands on a mirror. The head is a folder, and Ray's job API a stand-in that runs jobs in process."""

import contextlib
import shutil
import stat
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import psutil
import pytest

import ncray
from ncray.remote import agent, cluster
from ncray.remote.link import Link
from ncray.remote.request import OUTPUT_STARTS
from ncray.remote.target import Target
from ncray.report.document import CannotDraw
from ncray.store.output_folder import OutputFolder
from tests.support import helpers
from tests.support.commands import sweep_file
from tests.support.helpers import small

ADDRESS = "http://127.0.0.1:1"
SEARCH = small(
    train={"lr": {"choice": [1e-3, 1e-2]}, "epochs": 1}, search={"samples": 2, "scheduler": "none"}
)


class Jobs:
    """The sweep's own job does nothing, because each test has already trained on the head."""

    def __init__(self):
        self.jobs = []

    def running(self):
        return self.jobs

    def submit(self, command, folder, tags):
        log = OUTPUT_STARTS + "\n"
        if "agent" in command:
            request = agent.AgentRequest.model_validate_json((folder / agent.REQUEST).read_bytes())
            log = agent.RESPONSE + agent.respond(request).model_dump_json()
        return SimpleNamespace(exit_status=lambda: 0, log=lambda: log, delete=lambda: None)


@pytest.fixture
def jobs(monkeypatch):
    stand_in = Jobs()
    monkeypatch.setattr(cluster, "connect", lambda *_: contextlib.nullcontext(stand_in))
    return stand_in


@pytest.fixture
def head(tmp_path, monkeypatch, jobs):
    """OUT on a head that has no shared mount."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "head"))
    monkeypatch.delenv("NCRAY_SHARED", raising=False)
    mount_as("ext4", monkeypatch)
    with helpers.tables_only():
        yield OutputFolder(tmp_path / "head/ncray/runs/sweep")


@pytest.fixture
def mirror(tmp_path):
    folder = OutputFolder(tmp_path / "runs/sweep")
    folder.create()
    Link(target=Target(address=ADDRESS), out="runs/sweep").write(folder)
    return folder


def mount_as(kind, monkeypatch):
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype=kind)])


def test_ray_down_is_not_safe_until_the_weights_on_the_heads_own_disk_are_copied(head, mirror, command):
    helpers.fill(head.path, small())
    said = command("status", mirror.path)[1]
    assert "`ray down` is not safe" in said
    assert "is safe" not in said
    assert f"{head.path}/trials/ to {mirror.path}/trials/" in said

    shutil.copytree(head.path / "trials", mirror.path / "trials", dirs_exist_ok=True)
    assert "`ray down` is safe" in command("status", mirror.path)[1]


@pytest.mark.parametrize("kept_by", ["a network mount", "a lab's machine", "keep: none"])
def test_ray_down_is_safe_if_it_loses_nothing(head, mirror, jobs, command, monkeypatch, tmp_path, kept_by):
    helpers.fill(head.path, small(keep="none") if kept_by == "keep: none" else small())
    if kept_by == "a network mount":
        mount_as("nfs4", monkeypatch)
    if kept_by == "a lab's machine":
        (tmp_path / "head/ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    said = command("status", mirror.path)[1]
    assert "`ray down` is safe" in said
    assert (f"weights are only in the cluster's {head.path}" in said) == (kept_by != "keep: none")

    jobs.jobs.append(SimpleNamespace(tags={}))
    assert "`ray down` would end 1 other running job.\n" in command("status", mirror.path)[1]


def test_a_sweep_that_was_started_on_the_head_itself_counts_as_running(head, mirror, command):
    with helpers.fill(head.path, small(keep="none")).locked():
        assert "not safe yet" in command("status", mirror.path)[1]


def test_an_update_leaves_what_the_user_wrote_in_the_mirror(head, mirror, command):
    helpers.run(SEARCH, head.path)
    (head.path / "notes.txt").write_text("the head's")
    (head.path / ".written").write_text("a hidden record")
    command("status", mirror.path)
    assert mirror.best_sweep.read_text() == head.best_sweep.read_text()
    assert (mirror.path / "notes.txt").read_text() == "the head's"

    assert command("report", mirror.path, "--tables-only", "--select", "last")[0] == 0
    (mirror.path / "mine").mkdir()
    names = ["best.yaml", "results.csv", "search.csv", "report/references.bib", "notes.txt", "mine/error.txt"]
    for name in [*names, "mine/result.json"]:
        (mirror.path / name).write_text("{}")
    own = [*(mirror.path / "mine").iterdir(), *(mirror.path / "report").glob("*.*")]
    before = {path: path.read_bytes() for path in [*own, *(mirror.path / name for name in names)]}
    (head.path / "ray.log").write_text("a late line")
    (head.path / "sweep.json").touch()
    assert command("status", mirror.path)[0] == 0
    assert {path: path.exists() and path.read_bytes() for path in before} == before
    assert mirror.ray_log.read_text() == "a late line"
    assert not any(path.read_bytes() == b"a hidden record" for path in mirror.path.glob(".*"))


def test_the_mirrors_tables_follow_a_new_plan_at_once_and_its_results_at_the_end(head, mirror, jobs, command):
    def statuses():
        command("status", mirror.path)
        return pd.read_csv(mirror.table("results"))["status"].tolist()

    helpers.fill(head.path, small())
    assert statuses() == ["done"]
    jobs.jobs.append(SimpleNamespace(tags={"ncray.out": "runs/sweep"}))
    helpers.fill(head.path, small(seeds=[0, 1]), lambda _: False)
    assert statuses() == ["done", "pending"]
    helpers.fill(head.path, small(seeds=[0, 1]))
    jobs.jobs.clear()
    assert statuses() == ["done", "done"]
    assert (mirror.path / "report" / "index.html").exists()


def test_an_attached_run_ends_with_the_heads_tables_and_its_figures_of_models(
    head, mirror, command, tmp_path
):
    def without_rendering(draw):
        if "_planes" not in repr(draw):
            raise CannotDraw("this test draws no other")
        return {"png": str(len(draw().axes)).encode()}

    with mock.patch("ncray.report.writing.render", without_rendering):
        helpers.run(file := sweep_file(tmp_path, small()), head.path)
        command("status", mirror.path)
        assert command("run", file, "--address", ADDRESS)[0] == 0
    (figure,) = head.path.glob("report/figures/features*.png")
    for name in (figure.relative_to(head.path), "results.csv", "report/table.md"):
        assert (mirror.path / name).read_bytes() == (head.path / name).read_bytes()


def test_a_trial_that_the_head_trains_again_keeps_nothing_of_its_first_training(head, mirror, command):
    (trial,) = helpers.fill(head.path, small()).plan().trials()
    there, here = head.trial(trial.key), mirror.trial(trial.key)
    shutil.copy(there.predictions, there.outside_predictions("clinic"))
    command("status", mirror.path)
    shutil.rmtree(there.path)
    command("status", mirror.path)
    assert here.is_done()  # This is now the only copy.

    helpers.train_until(2, there.path)
    command("status", mirror.path)
    assert (here.result(), list(here.path.glob("predictions*"))) == (None, [])
    assert ncray.load(mirror.path).results["status"].tolist() == ["pending"]


def test_the_samples_are_no_more_open_than_on_the_head(head, mirror, command):
    def modes(folder):
        file = folder.path / "samples" / samples.name
        return [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)]

    (samples,) = helpers.fill(head.path, small()).path.glob("samples/*.npz")
    for folder_mode, file_mode in ((0o750, 0o640), (0o700, 0o600)):  # The second time, nothing else changes.
        samples.parent.chmod(folder_mode)
        samples.chmod(file_mode)
        command("status", mirror.path)
        assert [own & ~most for own, most in zip(modes(mirror), modes(head), strict=True)] == [0, 0]


def test_slices_follow_the_head_and_stay_private(head, mirror, command):
    page = helpers.fill(head.path, small()).path / "slices" / "key" / "index.html"
    page.parent.mkdir(parents=True)
    for text in ("first", "the second"):
        page.write_text(text)
        page.chmod(0o600)
        command("status", mirror.path)
        copy = mirror.path / page.relative_to(head.path)
        assert (copy.read_text(), copy.stat().st_mode & 0o077) == (text, 0)

"""Against real MLflow on SQLite."""

import json
import os
import re
import shutil
import socket
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import ncray
from ncray.core.errors import InputError
from ncray.core.pacing import Pace
from ncray.store.output_folder import OutputFolder
from ncray.tracking import database
from ncray.tracking.tracker import Tracker, sync
from tests.support import helpers, layouts, made_up
from tests.support.helpers import curve, small

pytestmark = pytest.mark.slow


def mlflow_runs(folder, kind="trial"):
    client = database.connect(folder, sweep_id := folder.plan().id)
    (experiment,) = client.search_experiments(filter_string=f"tags.`ncray.sweep` = '{sweep_id}'")
    return client, client.search_runs([experiment.experiment_id], f"tags.`ncray.kind` = '{kind}'")


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    folder = OutputFolder(tmp_path_factory.mktemp("template"))
    database.connect(folder, "0")
    return folder.path / "mlflow.db"


@pytest.fixture
def out(tmp_path, empty_database):
    """A copy opens faster than a new database. The folder's name is one that a URI must escape."""
    path = tmp_path / "50%25 #1?"
    path.mkdir()
    shutil.copy(empty_database, path)
    return path


def test_a_run_holds_its_trials_settings_curves_and_scores(out):
    folder = helpers.fill(out, small(methods="etf_debias"))
    sync(folder)
    sync(folder)
    client, (run,) = mlflow_runs(folder)
    (trial,) = folder.plan().trials()
    history = helpers.numbers(folder.trial(trial.key))
    assert (run.info.status, run.data.tags["ncray.trial"]) == ("FINISHED", trial.key)
    wanted = {
        "method": "etf_debias",
        "method.alpha": "0.8",
        "bias_ratio": "0.05",
        "seed": "0",
        "train.lr": "0.001",
    }
    assert wanted.items() <= run.data.params.items()
    for name in ("train/nc1", "train/nc2", "train/nc3", "train/nc4", "test/acc_unbiased"):
        assert curve(client, run, name) == [(epoch, row[name]) for epoch, row in enumerate(history, 1)]
    best = max(history, key=lambda row: row["val/acc_unbiased"])
    assert run.data.metrics["selected/test/acc_unbiased"] == best["test/acc_unbiased"]
    assert [path.name for path in out.parent.iterdir()] == [out.name]


def test_each_cell_has_one_run_of_its_seeds_means(out):
    def sweep(seeds):
        def epochs(trial):
            values = [[4, 3, 2], [2, 1]][trial.seed] if trial.seed in seeds else []
            return [{"train/nc1": value, "val/acc_unbiased": -value} for value in values]

        sync(
            folder := made_up.folder(
                out, small(methods={"name": "lff", "q": [0.5, 0.7]}, seeds=[0, 1]), epochs
            )
        )
        client, runs = mlflow_runs(folder, "mean")
        return client, sorted(runs, key=lambda run: run.info.run_name)

    sweep(seeds=[0])
    client, (run, _) = sweep(seeds=[0, 1])
    assert run.info.run_name == "q=0.5 mean of 2 (lff, 5%, colored_digits, mlp)"
    assert run.data.params["seed"] == "mean"
    assert "ncray.trial" not in run.data.tags
    assert curve(client, run, "train/nc1") == [(1, 3), (2, 2)]
    assert (run.data.metrics["selected/train/nc1"], run.data.metrics["selected/epoch"]) == (1.5, 2.5)
    assert sweep(seeds=[0, 1])[1][0].info.run_id == run.info.run_id


def test_names_follow_what_differs_as_a_sweep_grows_but_a_users_own_stays(out):
    def names(**changes):
        sync(folder := made_up.folder(out, small(seeds=[0, 1, 2], **changes), lambda _: [{"train/nc1": 1}]))
        client, runs = mlflow_runs(folder, "trial")
        return client, {
            run.info.run_name: run.info.run_id for run in runs if run.data.params["method"] == "vanilla"
        }

    client, first = names()
    client.update_run(first["seed 0 (vanilla, 5%, colored_digits, mlp)"], name="my favourite")
    old = first["seed 1 (vanilla, 5%, colored_digits, mlp)"]
    client.update_run(old, name="vanilla 5% seed 1 (colored_digits, mlp)")
    client.delete_tag(old, "ncray.named")
    _, second = names(methods=["vanilla", "lff"])
    assert set(second) == {"my favourite", *(f"vanilla seed {n} (5%, colored_digits, mlp)" for n in (1, 2))}
    assert set(second.values()) == set(first.values())


def test_the_report_is_an_artifact_that_moves_with_its_folder(out, command, tmp_path):
    def uploaded(folder, *arguments):
        command("report", folder.path, "--tables-only", *arguments)
        sync(folder)
        client, (run,) = mlflow_runs(folder, "report")
        return Path(client.download_artifacts(run.info.run_id, "index.html")).read_text()

    folder = made_up.folder(out, small(), lambda _: [{"test/acc_unbiased": 0.5}], private=True)
    first = uploaded(folder)
    copy = OutputFolder(shutil.copytree(out, tmp_path / "copy"))
    second = uploaded(copy, "--select", "last")
    assert first != second == (copy.path / "report" / "index.html").read_text()
    assert [path.read_text() for path in out.glob("mlartifacts/**/index.html")] == [first]
    assert uploaded(copy, "--images") == second


def test_a_candidate_is_tagged_and_has_the_values_that_it_drew(out):
    folder = helpers.fill(
        out, small(train={"lr": {"loguniform": [1e-5, 1e-2]}}, search={"samples": 2}), lambda _: False
    )
    first = next(folder.plan().candidates())
    with folder.trial(first.key).claim():
        folder.trial(first.key).write_history([made_up.record(1, {"val/loss": 1.0})])
    sync(folder)
    _, (run,) = mlflow_runs(folder, "candidate")
    drawn = first.cell.drawn["train.lr"]
    assert (run.data.params["train.lr"], run.data.tags["ncray.in_plan"]) == (str(drawn), "true")
    assert run.info.run_name == f"lr={drawn} candidate (vanilla, 5%, colored_digits, mlp)"


def interrupted(out):
    folder = helpers.fill(out, small(), lambda _: False)
    (trial,) = folder.plan().trials()
    return folder, helpers.train_until(2, folder.trial(trial.key).path)


def test_epochs_that_run_again_are_logged_once_in_the_same_run(out):
    folder, trial = interrupted(out)
    with trial.claim():
        sync(folder)
    assert mlflow_runs(folder)[1][0].info.status == "RUNNING"
    sync(folder)
    _, (before,) = mlflow_runs(folder)
    assert before.info.status == "KILLED"
    sync(helpers.fill(out, small()))
    client, (run,) = mlflow_runs(folder)
    assert (run.info.run_id, run.info.status) == (before.info.run_id, "FINISHED")
    assert [epoch for epoch, _ in curve(client, run, "train/nc1")] == [1, 2, 3]


def test_a_point_that_the_folder_contradicts_does_not_stay(out):
    folder, trial = interrupted(out)
    history = trial.history()
    history[1]["metrics"]["train/nc1"] = 123.0
    trial.write_history(history)
    sync(folder)
    sync(helpers.fill(out, small()))
    client, (run,) = mlflow_runs(folder)
    assert [value for _, value in curve(client, run, "train/nc1")] == [
        row["train/nc1"] for row in helpers.numbers(trial)
    ]


def test_selected_scores_follow_a_change_of_rule(out):
    epochs = []
    for select in ("last", "val/loss"):
        sync(folder := helpers.fill(out, small(select=select, train={"epochs": 12, "lr": 0.02})))
        client, (run,) = mlflow_runs(folder)
        epochs += [value for _, value in curve(client, run, "selected/epoch")]
    assert len(epochs) == 2
    assert epochs[0] == 12 > epochs[1]


def test_failed_and_dropped_trials_are_marked(out):
    sync(helpers.fill(out, small()))
    sync(folder := helpers.fill(out, small(train={"lr": 1e30})))
    runs = {run.data.tags["ncray.in_plan"]: run for run in mlflow_runs(folder)[1]}
    assert (runs["true"].info.status, runs["false"].info.status) == ("FAILED", "FINISHED")
    assert "non-finite" in runs["true"].data.tags["ncray.error"]


def test_two_sweeps_of_one_name_keep_apart_on_a_shared_store(out, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database.sqlite_uri(out / "mlflow.db"))
    folders = [helpers.fill(out / name, small()) for name in "ab"]
    for folder in folders * 2:
        sync(folder)
    (first,), (second,) = (mlflow_runs(folder)[1] for folder in folders)
    assert first.info.experiment_id != second.info.experiment_id
    assert not (out / "a" / "mlflow.db").exists()


def test_a_deleted_database_is_rebuilt(out, command):
    sync(folder := helpers.fill(out, small()))
    (out / "mlflow.db").unlink()
    assert command("sync", out)[0] == 0
    assert len(mlflow_runs(folder)[1]) == 1
    assert list(out.parent.rglob("mlflow.db*")) == [out / "mlflow.db"]


def test_a_server_that_is_down_costs_a_warning(tmp_path, monkeypatch, command):
    helpers.fill(tmp_path / "out", small())
    (tmp_path / "sweep.yaml").write_text(str(small()))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        status, output, error = command("run", tmp_path / "sweep.yaml", "--out", tmp_path / "out")
        assert command("sync", tmp_path / "out")[0] == 2
    assert (status, error.count("MLflow failed")) == (0, 1)
    assert "(n=1)" in output
    assert "ncray sync" in error
    assert "secret" not in error


def test_a_write_that_the_database_refuses_costs_one_line_and_is_made_up_for(out, command):
    def alter(statement):
        with closing(sqlite3.connect(out / "mlflow.db")) as connection:
            connection.execute(statement)

    folder = helpers.fill(out, small())
    # The same kind of error as a full disk's, after the run has been created.
    alter("CREATE TRIGGER refuse BEFORE INSERT ON params BEGIN DELETE FROM absent; END")
    status, _, error = command("sync", out)
    assert (status, len(error.splitlines())) == (2, 1)
    assert "no such table" in error
    alter("DROP TRIGGER refuse")
    assert command("sync", out)[0] == 0
    (run,) = mlflow_runs(folder)[1]
    assert (run.info.status, run.data.params["method"]) == ("FINISHED", "vanilla")


def mount(monkeypatch, *mounts):
    listed = [SimpleNamespace(mountpoint=str(place), fstype=kind) for place, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)


@pytest.mark.parametrize("kinds", [["nfs4"], ["autofs", "nfs4"]], ids=str)
def test_sqlite_stays_off_network_mounts(tmp_path, monkeypatch, kinds):
    mount(monkeypatch, ("/", "ext4"), *((tmp_path / "share", kind) for kind in kinds))
    assert not database.database_path(OutputFolder(tmp_path / "share" / "out"), "0").is_relative_to(tmp_path)
    assert database.database_path(OutputFolder(tmp_path / "shared"), "0").is_relative_to(tmp_path)


@pytest.fixture
def log_in(tmp_path, cache, monkeypatch):
    """Go to one of several machines, on which all is shared but the temporary folder. Gives that folder."""

    def log_in(machine):
        (disk := tmp_path / machine).mkdir(exist_ok=True)
        mount(monkeypatch, ("/", "nfs4"), (disk, "ext4"))
        monkeypatch.setattr(tempfile, "tempdir", str(disk))
        return disk

    return log_in


def test_with_the_cache_on_the_network_too_the_database_is_local_and_private(tmp_path, log_in, monkeypatch):
    folder, disk = OutputFolder(tmp_path / "out"), log_in("node")
    path = database.database_path(folder, "0")
    assert path.is_relative_to(disk)
    assert [stat.S_IMODE(own.stat().st_mode) for own in disk.iterdir()] == [0o700]
    mount(monkeypatch, ("/", "nfs4"))
    with pytest.raises(InputError, match="needs a local disk"):
        database.database_path(folder, "0")


def test_ui_and_sync_catch_up_on_a_machine_whose_copy_is_absent_or_behind(
    tmp_path, log_in, command, monkeypatch
):
    def finished(seeds):
        return made_up.folder(tmp_path / "out", small(seeds=seeds), lambda _: [{"train/nc1": 1.0}])

    served = []
    monkeypatch.setattr(
        os, "execve", lambda *arguments: served.append(arguments[2]["MLFLOW_BACKEND_STORE_URI"])
    )
    disk = log_in("login")
    for seeds in ([0], [0, 1]):
        with (folder := finished(seeds)).locked():  # The sweep is running on another machine.
            status, _, error = command("ui", folder.path)
        assert status == 0
        assert "start `ncray ui` again" in error
        assert len(mlflow_runs(folder)[1]) == len(seeds)
    assert served == [database.sqlite_uri(next(disk.rglob("mlflow.db")))] * 2
    assert command("sync", finished([0, 1, 2]).path)[0] == 0
    assert len(mlflow_runs(folder)[1]) == 3


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(Pace, "is_due", lambda _: True)


def test_ui_leaves_the_writing_to_a_run_on_this_machine(out, command, monkeypatch, always_due):
    monkeypatch.setattr(os, "execve", lambda *_: None)
    folder = made_up.folder(out, small(), lambda _: [{"train/nc1": 1.0}])
    with folder.locked(), Tracker(folder.plan(), folder, background=False) as tracker:
        tracker.sync_if_due()
        assert command("ui", out)[::2] == (0, "")
        assert mlflow_runs(folder, "mean")[1] == []
    assert command("sync", out)[0] == 0


def test_each_ratio_has_a_chart_of_its_own(out, command, monkeypatch):
    monkeypatch.setattr(os, "execve", lambda *_: None)
    sweep = small(bias_ratios=["5%", "20%"], methods=["vanilla", "lff"])
    folder = made_up.folder(out, sweep, lambda _: [{"train/nc1": 1.0}])
    _, output, _ = command("ui", out)
    client, runs = mlflow_runs(folder, "mean")
    experiment, shown = client.get_experiment(runs[0].info.experiment_id), []
    for name in re.findall(r"viewStateShareKey=([\w-]+)", output):
        wanted = json.loads(experiment.tags[f"mlflow.sharedViewState.{name}"])["searchFilter"]
        shown.append(
            [run.data.params["bias_ratio"] for run in client.search_runs([experiment.experiment_id], wanted)]
        )
    assert shown == [["0.05"] * 2, ["0.2"] * 2]


def selected(run):
    return {
        name.removeprefix("selected/"): own for name, own in run.data.metrics.items() if "selected/" in name
    }


def test_a_trial_that_is_trained_again_loses_its_scores_until_it_has_new_ones(out):
    def train(score):
        return made_up.folder(out, small(select="last"), lambda _: [{"test/acc_unbiased": score}])

    sync(folder := train(0.5))
    shutil.rmtree(folder.trial(next(folder.plan().trials()).key).path)
    sync(folder)
    assert [selected(run) for run in mlflow_runs(folder)[1]] == [{}]
    sync(train(0.75))
    for kind in ("trial", "mean"):
        assert [selected(run)["test/acc_unbiased"] for run in mlflow_runs(folder, kind)[1]] == [0.75]


def test_a_trial_that_fails_again_shows_its_new_error(out):
    for reason in ("out of memory", "a bug"):
        sync(folder := failed_at_once(out, small(), reason)[0])
        assert [run.data.tags["ncray.error"] for run in mlflow_runs(folder)[1]] == [reason]


def test_a_run_under_a_new_rule_starts_by_replacing_the_old_means_and_report(out, command, always_due):
    def under(select):
        return made_up.folder(out, small(select=select), lambda _: [{"val/loss": 1.0}, {"val/loss": 2.0}])

    command("report", under("last").path, "--tables-only")
    command("sync", out)
    shutil.rmtree(out / "report")  # A run with a new plan removes it.
    folder = under("val/loss")
    with Tracker(folder.plan(), folder, background=False) as tracker:
        tracker.sync_if_due()
        assert [selected(run)["epoch"] for run in mlflow_runs(folder, "mean")[1]] == [1]
        assert mlflow_runs(folder, "report")[1] == []


def test_scores_follow_a_new_audit_and_a_new_operating_point(out, tmp_path):
    entry = layouts.clinic(tmp_path / "clinic", 120) | {"name": "csv"}
    seen = []
    for audit, point in ((["site"], {"specificity": 0.99}), (["sex"], {"sensitivity": 0.99})):
        sweep = own_data(tmp_path) | {"datasets": entry | {"audit": audit}, "operating_point": point}
        sync(folder := helpers.fill(out, sweep))
        row = ncray.load(out).results.iloc[0]
        for kind in ("trial", "mean"):
            (scores,) = map(selected, mlflow_runs(folder, kind)[1])
            assert scores == pytest.approx({name: row[name] for name in scores})
        seen.append((scores["val/cutoff"], "test/auroc_gap/site" in scores, "test/auroc_gap/sex" in scores))
    assert seen[0][0] != seen[1][0]
    assert [own[1:] for own in seen] == [(True, False), (False, True)]


def test_a_varying_setting_of_any_name_is_a_param_and_no_metric(out):
    columns = ["race/ethnicity", "age > 65?", "a'b`c\"%", "性別", "../"]
    folder = made_up.folder(
        out, small(methods={"name": "lff", "q": [0.5, 0.7]}), lambda _: [{"train/nc1": 1.0}]
    )
    plan = folder.plan()
    for cell, value in zip(plan.cells, ("n/a", "it's 50%"), strict=True):
        cell.identity["dataset"]["where"] = {column: [value] for column in columns}
    folder.write_plan(plan)
    sync(folder)
    for kind in ("trial", "mean"):
        run, other = sorted(mlflow_runs(folder, kind)[1], key=lambda run: run.data.params["method.q"])
        assert [own for name, own in run.data.params.items() if ".where." in name] == ["['n/a']"] * 5
        assert run.info.run_name.startswith("race/ethnicity=['n/a'] age > 65?=['n/a'] ")
        assert other.info.run_name.startswith("""race/ethnicity=["it's 50%"] """)
        assert {name.rpartition("/")[2] for name in run.data.metrics} <= {"nc1", "epoch", "train_s", "eval_s"}


def own_data(root):
    sweep = small(datasets=layouts.own(root) | {"name": "csv"}, bias_ratios="none")
    return sweep | {"train": {"model": "mlp", "image_size": 8, "epochs": 1}}


def failed_at_once(out, sweep, reason="out of memory"):
    folder = helpers.fill(out, sweep, lambda _: False)
    trial = folder.trial(next(folder.plan().trials()).key)
    with trial.claim():
        trial.fail(reason, details=reason)
    return folder, trial


def test_a_trial_that_failed_at_once_may_run_again_on_moved_data(out, tmp_path):
    folder, trial = failed_at_once(out, own_data(tmp_path / "first"))
    sync(folder)
    trial.reopen()
    sync(helpers.fill(out, own_data(tmp_path / "second")))
    (run,) = mlflow_runs(folder)[1]
    assert (run.info.status, Path(run.data.params["dataset.path"]).parent.name) == ("FINISHED", "second")


def test_a_run_that_is_refused_holds_up_no_other(out, command, always_due):
    def epochs(trial):
        return [{"train/nc1": 1.0, "val/acc_unbiased": 1.0}]

    folder = made_up.folder(out, small(methods=["vanilla", "lff"]), epochs)
    with closing(sqlite3.connect(out / "mlflow.db")) as store:
        refusal = "WHEN NEW.value = 'vanilla' BEGIN SELECT RAISE(ABORT, 'not that one'); END"
        store.execute(f"CREATE TRIGGER refuse BEFORE INSERT ON params {refusal}")
        status, _, error = command("sync", out)
        assert (status, len(error.splitlines())) == (2, 1)
        assert "refused the run for colored_digits mlp 5% vanilla seed 0, and for 1 more" in error
        for kind in ("trial", "mean"):
            assert [
                run.data.params["method"] for run in mlflow_runs(folder, kind)[1] if run.data.metrics
            ] == ["lff"]
        with Tracker(folder.plan(), folder, background=False) as tracker:
            tracker.sync_if_due()
            store.execute("DROP TRIGGER refuse")
    for kind in ("trial", "mean"):
        assert [run.info.status for run in mlflow_runs(folder, kind)[1]] == ["FINISHED"] * 2


def test_a_shared_store_gets_no_path_or_error_of_private_data(out, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database.sqlite_uri(out / "mlflow.db"))
    sweep = own_data(tmp_path / "Doe") | {"seeds": [0, 1]}
    sweep["datasets"] = [sweep["datasets"], own_data(tmp_path / "Doe 2")["datasets"] | {"patient": None}]
    folder, _ = failed_at_once(tmp_path / "own", sweep, "cannot read Doe.png")
    sync(helpers.fill(folder.path, sweep, lambda trial: trial.seed == 1))
    assert sorted(run.info.status for run in mlflow_runs(folder)[1]) == ["FAILED", "FINISHED", "FINISHED"]
    assert b"Doe" not in (out / "mlflow.db").read_bytes()


def test_any_name_makes_a_param_of_its_own(out):
    names = ["a/b", "a?b", "A_B", "65+ (ü)", "../", "line\nbreak", "x" * 300, "x" * 301]
    folder = made_up.folder(out, small(), lambda _: [{"train/nc1": 1.0}])
    plan = folder.plan()
    plan.cells[0].identity["method"]["tie"] = {name: f"class {place}" for place, name in enumerate(names)}
    folder.write_plan(plan)
    sync(folder)
    tie = [value for key, value in mlflow_runs(folder)[1][0].data.params.items() if ".tie." in key]
    assert sorted(tie) == [f"class {place}" for place in range(len(names))]


def test_a_database_of_another_mlflow_gets_a_message_with_the_mend(out, command):
    made_up.folder(out, small(), lambda _: [{"train/nc1": 1.0}])
    with closing(sqlite3.connect(out / "mlflow.db")) as store, store:
        store.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    status, _, error = command("sync", out)
    assert (status, len(error.splitlines())) == (2, 1)
    assert f"another version of MLflow. Remove {out}/mlflow.db" in error


def test_an_experiment_goes_into_the_folder_that_databricks_needs(out, monkeypatch):
    monkeypatch.setenv("NCRAY_MLFLOW_FOLDER", "/Users/someone/")
    sync(folder := made_up.folder(out, small(name="mine"), lambda _: [{"train/nc1": 1.0}]))
    client, (run,) = mlflow_runs(folder)
    assert client.get_experiment(run.info.experiment_id).name == "/Users/someone/mine"
    monkeypatch.delenv("NCRAY_MLFLOW_FOLDER")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    with pytest.raises(InputError, match="Set NCRAY_MLFLOW_FOLDER"):
        database.experiment_name("mine")

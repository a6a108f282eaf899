"""ncray replaces or deletes only what it wrote and the user has not changed."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ncray import InputError
from ncray.launch.monitor import Monitor
from tests.pins.cases import HERE
from tests.support import helpers, made_up
from tests.support.commands import sweep_file
from tests.support.helpers import run_with_tables, small

PLAIN = small(train={"epochs": 1})
SEARCH = small(train={"lr": {"choice": [0.1, 0.01]}, "epochs": 1}, search={"scheduler": "none"})


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def edit(path):
    write(path, text := path.read_text() + "# mine\n")
    return text


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def kept_aside(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.yours*")}


def reported(out, command):
    made_up.folder(out, PLAIN, lambda _: [{"test/acc_unbiased": 0.5}])
    assert command("report", out, "--tables-only")[0] == 0
    return out


@pytest.mark.parametrize(
    "name",
    [
        *("results.csv", "search.csv", "best.yaml", "last-error.txt"),
        *("report", "report/references.bib", "report/table.tex", "report/files.json"),
    ],
)
def test_a_run_does_not_start_over_a_users_file(tmp_path, command, name):
    write(tmp_path / "out" / name)
    write(tmp_path / "out" / "trials" / "notes.txt")
    arguments = ("run", sweep_file(tmp_path, SEARCH), "--out", tmp_path / "out", "--in-process")
    with helpers.tables_only():
        status, _, error = command(*arguments)
    assert status == 2
    assert error.count("\n") == 1
    assert f"{name} was not written by ncray" in error
    assert contents(tmp_path / "out") == {name: "mine", "trials/notes.txt": "mine"}
    assert "would be refused" in command(*arguments, "--dry-run")[2]


def test_a_detached_run_does_not_start_over_a_users_log(tmp_path, command, monkeypatch):
    monkeypatch.setattr("ncray.remote.background.Background.start", lambda *_: pytest.fail("it started"))
    write(tmp_path / "run.log")
    status, _, error = command(
        "run", sweep_file(tmp_path, PLAIN), "--out", tmp_path, "--in-process", "--detach"
    )
    assert status == 2
    assert "run.log was not written by ncray" in error


def test_a_run_does_not_start_over_an_edited_copy_of_a_plugin(tmp_path):
    write(tmp_path / "mine.py", "from ncray.plugin import Vanilla\nclass Mine(Vanilla):\n    name = 'mine'\n")
    sweep = sweep_file(tmp_path, PLAIN | {"plugins": "mine.py"})
    run_with_tables(sweep, tmp_path / "out")
    (copy,) = tmp_path.glob("out/plugins/*/mine.py")
    edited = edit(copy)
    with pytest.raises(InputError, match="has been changed since"):
        run_with_tables(sweep, tmp_path / "out")
    assert copy.read_text() == edited


def test_files_that_are_not_in_the_way_stay_even_if_they_are_another_sweeps(tmp_path, capsys):
    run_with_tables(SEARCH, tmp_path / "search")
    write(tmp_path / "out" / "report" / "tables" / "mine.tex")
    for name in ("best.yaml", "search.csv"):
        shutil.copy(tmp_path / "search" / name, tmp_path / "out")
    before = contents(tmp_path / "out")
    run_with_tables(PLAIN, tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_text() for name in before} == before
    assert "your version" not in capsys.readouterr().err


@pytest.mark.parametrize("seeds", [0, 1], ids=["the same plan", "a new plan"])
def test_edited_tables_are_kept_under_another_name(tmp_path, capsys, seeds):
    run_with_tables(PLAIN, tmp_path)
    edited = {
        "results.yours.csv": edit(tmp_path / "results.csv"),
        "report/tables/scores.yours.tex": edit(tmp_path / "report" / "tables" / "scores.tex"),
    }
    run_with_tables(PLAIN | {"seeds": seeds}, tmp_path)
    assert kept_aside(tmp_path) == edited
    assert "is kept as results.yours.csv" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "results.csv")["seed"].tolist() == [seeds]
    assert "# mine" not in (tmp_path / "report" / "tables" / "scores.tex").read_text()

    edited["results.yours-2.csv"] = edit(tmp_path / "results.csv")
    run_with_tables(PLAIN | {"seeds": seeds}, tmp_path)
    assert kept_aside(tmp_path) == edited


def test_a_file_that_turns_up_during_training_costs_neither_it_nor_the_tables(tmp_path, monkeypatch):
    train = Monitor.run_in_process

    def train_and_write(*arguments):
        train(*arguments)
        write(tmp_path / "summary.csv")
        write(tmp_path / "report" / "table.md")

    monkeypatch.setattr(Monitor, "run_in_process", train_and_write)
    run_with_tables(PLAIN, tmp_path)
    assert kept_aside(tmp_path) == {"summary.yours.csv": "mine", "report/table.yours.md": "mine"}
    assert "mean" in pd.read_csv(tmp_path / "summary.csv")
    assert "Scores" in (tmp_path / "report" / "table.md").read_text()


@pytest.mark.parametrize(
    "listing", [{"files": ["notes.md"]}, {"files": ["notes.md", "table.md"], "private": True}]
)
def test_a_foreign_list_of_files_deletes_nothing(tmp_path, command, listing):
    out = reported(tmp_path / "out", command)
    write(tmp_path / "paper" / "notes.md")
    write(tmp_path / "paper" / "files.json", json.dumps(listing))
    before = contents(tmp_path / "paper")
    status, _, error = command("report", out, "--out", tmp_path / "paper", "--tables-only")
    assert status == 2
    assert "holds other files" in error
    assert contents(tmp_path / "paper") == before

    shutil.copytree(tmp_path / "paper", out / "report", dirs_exist_ok=True)
    command("report", out, "--tables-only")
    assert (out / "report" / "notes.md").read_text() == "mine"


def test_a_copied_folder_still_tells_ncrays_files_from_edited_ones(tmp_path, command):
    edited = edit(reported(tmp_path / "out", command) / "report" / "table.md")
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy)
    command("report", copy, "--tables-only")
    assert kept_aside(copy) == {"report/table.yours.md": edited}


def test_a_large_table_is_hashed_once_after_a_copy_and_not_for_every_report(tmp_path, command, monkeypatch):
    from ncray.core import files, own_files

    copy, hashed = shutil.copytree(reported(tmp_path / "out", command), tmp_path / "copy"), []
    checksum = files.file_digest
    monkeypatch.setattr(own_files, "_LARGE", 0)
    monkeypatch.setattr(files, "file_digest", lambda path: hashed.append(path.name) or checksum(path))
    for _ in range(3):
        command("report", copy, "--tables-only")
    assert [name for name in hashed if name.startswith("history")] == ["history.csv"]


def test_a_kill_at_any_moment_leaves_no_file_looking_like_the_users(tmp_path, monkeypatch):
    """Before and after each rename, the folder is copied as a kill would leave it."""
    from ncray.core.own_files import OwnFiles

    def rewrite(folder, content):
        with OwnFiles(folder / ".record", list).changing() as own:
            own.write("a.csv", content)
            own.remove("b.csv")
            own.write("b.csv", content)

    def replace_and_copy(*paths, replace=Path.replace):
        moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
        replace(*paths)
        moments.append(shutil.copytree(out, tmp_path / str(len(moments))))

    (out := tmp_path / "out").mkdir()
    moments = []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_copy)
        rewrite(out, b"first")
        rewrite(out, b"second")
    assert len(moments) > 10
    for folder in moments:
        OwnFiles(folder / ".record", list).refuse_others(["a.csv", "b.csv"])
        rewrite(folder, b"third")
    assert kept_aside(tmp_path) == {}


@pytest.mark.parametrize("archive", ["format-1", "format-1-a90bbc9"])
def test_the_files_of_a_folder_without_checksums_are_recognised(tmp_path, archive):
    shutil.unpack_archive(HERE / f"{archive}.tar.xz", tmp_path)
    run_with_tables(PLAIN, out := tmp_path / "out")
    assert kept_aside(out) == {}
    assert len(pd.read_csv(out / "results.csv")) == 1
    assert not [*out.glob("best.yaml"), *out.glob("search.csv"), *out.glob("report/tables/search.*")]


@pytest.mark.parametrize(
    ("old", "new"), [("epochs: 8", "epochs: 80"), ("[mine]", "[../mine.py]"), ("keep:", "# mine\nkeep:")]
)
def test_an_edited_best_yaml_without_a_checksum_is_kept(tmp_path, old, new):
    shutil.unpack_archive(HERE / "format-1-a90bbc9.tar.xz", tmp_path)
    best = tmp_path / "out" / "best.yaml"
    best.write_text(edited := best.read_text().replace(old, new))
    for sweep in (SEARCH, PLAIN):
        run_with_tables(sweep, best.parent)
        assert best.read_text() == edited

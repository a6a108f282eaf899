"""A folder that is run again, after its inputs have changed or its files have been damaged."""

import csv
import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ncray
from ncray.scoring.names import GUESSED
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import FORMAT
from tests.pins.cases import HERE
from tests.support import layouts
from tests.support.commands import sweep_file, without_timings
from tests.support.helpers import run_bare, small

pytestmark = pytest.mark.slow


class Study:
    """A small study of label bias, and the edits that people make to one."""

    def __init__(self, root, seed=0):
        self.root, self.draw = root, random.Random(seed)
        self.rows = [
            {"file": f"{row}.png", "dx": "ab"[row % 2], "sex": 1 + row // 2 % 2, "patient": row}
            for row in range(60)
        ]
        for row in range(60):
            self.paint(row)
        columns = {"image": "file", "label": "dx", "attribute": "sex", "patient": "patient"}
        self.entry = {
            "name": "csv",
            "path": "table.csv",
            "bias": "label",
            "positive": "b",
            "group": 1,
        } | columns
        self.train = {"model": "mlp", "image_size": 4, "epochs": 2, "lr": 0.01}
        self.sweep = {"datasets": self.entry, "bias_ratios": "50%", "methods": "vanilla", "train": self.train}

    def paint(self, row):
        layouts.image(self.root / f"{row}.png", colour=tuple(self.draw.randbytes(3)))

    def run(self, out):
        with (self.root / "table.csv").open("w") as file:
            csv.writer(file).writerows([self.rows[0], *(row.values() for row in self.rows)])
        return run_bare(sweep_file(self.root, self.sweep), self.root / out)

    def recode(self, column, codes):
        for row in self.rows:
            row[column] = codes[row[column]]

    def swap_files(self):
        first, second = self.draw.sample(self.rows, 2)
        first["file"], second["file"] = second["file"], first["file"]


EDITS = {
    "groups recoded": lambda study: study.recode("sex", {1: 0, 2: 1}),
    "groups swapped": lambda study: study.recode("sex", {1: 2, 2: 1}),
    "a group renamed": lambda study: study.recode("sex", {1: 1, 2: 3}),
    "classes renamed": lambda study: study.recode("dx", {"a": "b", "b": "c"}),
    "a label": lambda study: (row := study.draw.choice(study.rows)).update(dx="ab"[row["dx"] == "a"]),
    "a group": lambda study: (row := study.draw.choice(study.rows)).update(sex=3 - row["sex"]),
    "patients": lambda study: study.recode("patient", [row // 3 for row in range(60)]),
    "a row removed": lambda study: study.rows.pop(study.draw.randrange(60)),
    "rows shuffled": lambda study: study.draw.shuffle(study.rows),
    "files swapped": Study.swap_files,
    "an image": lambda study: study.paint(study.draw.randrange(60)),
    "group": lambda study: study.entry.update(group=2),
    "positive": lambda study: study.entry.update(positive="a"),
    "threshold": lambda study: study.entry.update(threshold=1, group="high"),
    "na_values": lambda study: study.entry.update(na_values={"patient": [study.draw.randrange(60)]}),
    "the ratio": lambda study: study.sweep.update(bias_ratios="25%"),
    "the size": lambda study: study.train.update(image_size=5),
    "epochs": lambda study: study.train.update(epochs=3),
    "stopping": lambda study: study.sweep.update(early_stopping={"patience": 1}),
    "seeds": lambda study: study.sweep.update(seeds=[1, 0]),
}


def assert_same(got, wanted):
    for name in ("results", "history"):
        frames = (without_timings(getattr(each, name)) for each in (got, wanted))
        pd.testing.assert_frame_equal(*frames, check_exact=True)


@pytest.mark.parametrize(("seed", "edit"), list(enumerate(EDITS)), ids=list(EDITS))
def test_after_any_one_edit_a_rerun_equals_a_fresh_folder(tmp_path, seed, edit):
    study = Study(tmp_path, seed)
    study.run("out")
    EDITS[edit](study)
    assert_same(study.run("out"), study.run("fresh"))


def as_the_first_release_left_it(out):
    for path in out.glob("trials/*/result.json"):
        saved = json.loads(path.read_text())
        del saved["format"], saved["history_checksum"], saved["checksum"]
        path.write_text(json.dumps(saved))
        path.with_name("names.json").unlink()


@pytest.mark.parametrize("is_old", [False, True])
def test_a_stale_trial_is_explained_and_comes_back_with_its_names(tmp_path, capsys, is_old):
    study = Study(tmp_path)
    first = study.run("out")
    if is_old:
        as_the_first_release_left_it(tmp_path / "out")
    study.recode("sex", {1: 0, 2: 1})
    assert "test/f1/0" in study.run("out").results
    assert "1 trial went stale: the groups were named 1, 2, and are now 0, 1" in capsys.readouterr().err
    study.recode("sex", {0: 1, 1: 2})
    pd.testing.assert_frame_equal(study.run("out").history, first.history)  # The timings are equal too.


def test_an_old_folder_that_shows_the_wrong_group_no_longer_does(tmp_path):
    Study(tmp_path).run("out")
    as_the_first_release_left_it(tmp_path / "out")
    plan = (folder := OutputFolder(tmp_path / "out")).plan()
    plan.cells[0].group_names = ["0", "1"]
    folder.write_plan(plan)
    with pytest.warns(UserWarning, match="the groups were named 1, 2"):
        assert ncray.load(folder.path).results["status"].tolist() == ["pending"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "out"
    return out, run_bare(small(), out)


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGE = {
    "cut at a line": lambda content: content[: content.index(b"\n") + 1],
    "emptied": lambda content: b"",
    "one bit": flipped,
    "another number": lambda content: content.replace(b'"stop_epoch": null', b'"stop_epoch": 1'),
    "removed": None,
}


def damage(path, how):
    content = path.read_bytes()
    path.unlink()
    if DAMAGE[how]:
        path.write_bytes(DAMAGE[how](content))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *(("history.jsonl", how) for how in ("cut at a line", "emptied", "one bit", "removed")),
        *(("result.json", how) for how in ("cut at a line", "another number", "removed")),
        *(("weights.pt", how) for how in ("cut at a line", "one bit")),
        ("settings.json", "emptied"),
    ],
)
def test_a_damaged_file_is_named_and_made_again(finished, tmp_path, command, capsys, name, how):
    out, whole = shutil.copytree(finished[0], tmp_path / "out"), finished[1]
    key = whole.results["trial"][0]
    damage(out / "trials" / key / name, how)
    named = f"trials/{key}/{name} is {'missing' if how == 'removed' else 'damaged'}"
    if name in ("history.jsonl", "result.json"):
        with pytest.warns(UserWarning, match=named):
            assert ncray.load(out).summary["n"].max() == 0
        assert named in command("status", out)[1]
        assert named in command("report", out, "--tables-only")[1]
    if name != "settings.json":
        with pytest.raises(ncray.InputError, match=f"{name} is"):
            ncray.load_model(out, key)
    assert_same(run_bare(small(), out), whole)
    assert named in capsys.readouterr().err
    assert ncray.load_model(out, key).epoch == whole.results["epoch"][0]


@pytest.mark.parametrize("checksum", ["checksum", "history_checksum"])
def test_a_result_of_todays_format_is_not_trusted_without_its_checksums(finished, tmp_path, checksum):
    (path,) = shutil.copytree(finished[0], tmp_path / "out").glob("trials/*/result.json")
    saved = json.loads(path.read_text())
    assert saved["format"] == FORMAT
    path.write_text(json.dumps(saved | {checksum: None}))
    with pytest.warns(UserWarning, match="is damaged"):
        assert ncray.load(tmp_path / "out").results["status"].tolist() == ["pending"]


def test_weights_that_were_removed_and_windows_line_ends_cost_no_training(finished, tmp_path, capsys):
    out = shutil.copytree(finished[0], tmp_path / "out")
    (history,) = out.glob("trials/*/history.jsonl")
    history.write_bytes(history.read_bytes().replace(b"\n", b"\r\n"))
    history.with_name("weights.pt").unlink()
    pd.testing.assert_frame_equal(run_bare(small(), out).history, finished[1].history)
    assert "weights.pt is missing" in capsys.readouterr().err


@pytest.mark.parametrize("how", ["cut at a line", "emptied", "removed"])
def test_a_cut_history_of_the_first_release_is_noticed(tmp_path, how):
    shutil.unpack_archive(HERE / "format-1.tar.xz", tmp_path)
    key = ncray.load(tmp_path / "out").results["trial"][0]
    damage(tmp_path / "out" / "trials" / key / "history.jsonl", how)
    with pytest.warns(UserWarning, match=f"{key}/history.jsonl"):
        assert ncray.load(tmp_path / "out").results["status"].tolist() == ["pending", "done", "pending"]


PEAKING = small(train={"lr": 0.1, "epochs": 6})  # Its lowest val/loss comes before its last epoch.


@pytest.mark.parametrize(("before", "after"), [("last", "val/loss"), ("val/loss", "last"), ("last", GUESSED)])
def test_after_another_select_everything_is_of_one_epoch(tmp_path, capsys, before, after):
    first = run_bare(PEAKING | {"select": before}, tmp_path / "out")
    second, fresh = (run_bare(PEAKING | {"select": after}, tmp_path / out) for out in ("out", "fresh"))
    assert "1 trial went stale" in capsys.readouterr().err
    assert_same(second, fresh)
    pd.testing.assert_frame_equal(second.predictions(), fresh.predictions())
    (key,), (epoch,) = second.results["trial"], second.results["epoch"]
    assert ncray.load_model(tmp_path / "out", key).epoch == epoch
    if after != GUESSED:  # The first comes back untrained, so its timings are equal too.
        pd.testing.assert_frame_equal(
            run_bare(PEAKING | {"select": before}, tmp_path / "out").history, first.history
        )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"select": "val/loss", "keep": "none"}, {"select": "last", "keep": "none"}),
        ({"select": "val/loss", "keep": "last"}, {"select": "last"}),
        ({"select": "val/loss"}, {"select": "val/loss", "keep": "last", "metrics": {"every": 2}}),
    ],
)
def test_an_epoch_that_was_kept_costs_no_training(tmp_path, before, after):
    first, second = (run_bare(PEAKING | rules, tmp_path) for rules in (before, after))
    pd.testing.assert_frame_equal(first.history, second.history)
    assert second.results["test/brier"].notna().all()


def test_after_groups_are_recoded_the_guesser_is_trained_again_too(tmp_path):
    study = Study(tmp_path)
    study.sweep["methods"] = "dpr"
    study.run("out")
    EDITS["groups recoded"](study)
    assert_same(study.run("out"), study.run("fresh"))


def test_a_searchs_files_go_when_it_does_unless_they_are_being_run(tmp_path):
    def left():
        return [path.name for path in map(tmp_path.joinpath, ("best.yaml", "search.csv")) if path.exists()]

    run_bare(small(train={"lr": {"choice": [0.1, 0.01]}}, search={"scheduler": "none"}), tmp_path)
    assert left() == ["best.yaml", "search.csv"]
    run_bare(tmp_path / "best.yaml", tmp_path)
    assert left() == ["best.yaml"]
    run_bare(small(), tmp_path)
    assert left() == []
    for name in ("best.yaml", "search.csv"):
        Path(tmp_path, name).write_text("the user's own")
    run_bare(small(seeds=1), tmp_path)
    assert left() == ["best.yaml", "search.csv"]

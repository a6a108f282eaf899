"""`ncray evaluate`."""

import contextlib
import re
import shlex
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics as sklearn

import ncray
from ncray.store.output_folder import OutputFolder
from tests.support import helpers, layouts, made_up, scans, study
from tests.support.commands import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("outside sets")]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("outside")
    left_out = {"where": {"patient": {"not": "Pat-0-007"}}, "audit": "sex"}
    helpers.run_with_tables(sweep := study.sweep(root, methods="vanilla", datasets=left_out), root / "out")
    return sweep["datasets"], root / "out", layouts.clinic(root / "elsewhere", count=60, seed=1)


@pytest.fixture
def evaluate(ran, tmp_path, command):
    shutil.copytree(ran[1], tmp_path / "out")

    def run(options, name="oslo", dataset="csv", bare=True):
        with helpers.tables_only() if bare else contextlib.nullcontext():
            return command("evaluate", tmp_path / "out", dataset, "--name", name, *study.as_flags(options))

    return run


def test_all_rows_are_scored_at_the_trials_own_cutoff_with_classes_matched_by_name(ran, evaluate, tmp_path):
    # Here benign is class 1, and a row without an age has no group.
    options = ran[2] | {"positive": "benign", "attribute": "age", "threshold": 50, "audit": "site"}
    status, output, _ = evaluate(options)
    assert status == 0
    assert "oslo/auroc" in output
    loaded, table = ncray.load(tmp_path / "out"), pd.read_csv(options["path"]).set_index("file")
    for _, trial in loaded.results.iterrows():
        rows = loaded.predictions(trial["trial"], "oslo").set_index("id").loc[table.index]
        assert rows["label"].tolist() == table["dx"].isin(["mel", "bcc"]).tolist()
        assert rows["group"].isna().sum() == 2
        images = [np.array(Image.open(Path(options["path"]).parent / name)) for name in rows.index]
        logits = ncray.load_model(tmp_path / "out", trial["trial"]).logits(images)
        assert rows["p1"].tolist() == pytest.approx(logits.softmax(1)[:, 1].tolist(), abs=1e-4)
        called, foot = rows["p1"] >= trial["val/cutoff"], rows[table["site"] == "foot"]
        assert trial[["oslo/sensitivity", "oslo/auroc", "oslo/auprc/site/foot"]].tolist() == pytest.approx(
            [
                sklearn.recall_score(rows["label"], called),
                sklearn.roc_auc_score(rows["label"], rows["p1"]),
                sklearn.average_precision_score(foot["label"], foot["p1"]),
            ],
            abs=1e-9,
        )
        assert trial["oslo/n/low"] + trial["oslo/n/high"] == 58
    assert "oslo/auroc (%)" in made_up.table(tmp_path / "out", "intervals")["metric"].tolist()


def test_the_rest_beside_a_positive_class_matches_whatever_it_holds(ran, tmp_path, command):
    sweep = study.sweep(
        tmp_path, methods="vanilla", seeds=0, datasets={"labels": None, "positive": "mel", "audit": None}
    )
    helpers.run_with_tables(sweep, tmp_path / "out")
    options = ran[2] | {"labels": "null", "positive": "mel", "where": {"dx": ["mel", "nv"]}}
    with helpers.tables_only():
        assert command("evaluate", tmp_path / "out", "csv", "--name", "b", *study.as_flags(options))[0] == 0
    assert ncray.load(tmp_path / "out").predictions(split="b")["label"].mean() == 1 / 3


def test_a_set_can_be_replaced_and_a_refusal_leaves_it_standing(ran, evaluate, tmp_path):
    evaluate(ran[2])
    first = ncray.load(tmp_path / "out").results
    assert evaluate({name: value for name, value in ran[0].items() if name != "name"})[0] == 2
    pd.testing.assert_frame_equal(ncray.load(tmp_path / "out").results, first)

    (tmp_path / "out" / "trials" / first["trial"][0] / "weights.pt").unlink()
    status, _, error = evaluate(
        layouts.class_folders(tmp_path / "b", ["Benign", "Malignant"]), dataset="folder"
    )
    assert status == 1
    assert "this replaces" in error
    assert "there are no weights" in error
    assert ncray.load(tmp_path / "out").results["oslo/auroc"].isna().tolist() == [True, False]
    assert "1 finished trial had no predictions on oslo" in (tmp_path / "out/report/table.md").read_text()


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_an_image_that_training_saw_is_refused_under_any_name(ran, evaluate, tmp_path, split):
    seen = helpers.load(**ran[0]).splits[split].who().ids[0]
    options = layouts.class_folders(tmp_path / "b", ["benign", "malignant"], count=3)
    shutil.copy(Path(ran[0]["path"]).parent / seen, tmp_path / "b" / "benign" / "renamed.png")
    status, _, error = evaluate(options, dataset="folder")
    assert status == (0 if split == "test" else 2)
    assert ("saw in training or validation: benign/renamed.png" in error) == (split != "test")
    assert OutputFolder(tmp_path / "out").outside_names() == ["oslo"] * (split == "test")


@pytest.mark.parametrize("patient", ["patient", "null"])
def test_shared_patient_ids_are_refused_unless_they_are_of_other_people(
    ran, evaluate, tmp_path, command, patient
):
    options = layouts.clinic(tmp_path / "b", count=40, seed=2) | {"patient": patient}
    table = Path(options["path"])
    table.write_text(table.read_text().replace("Pat-2-", "PAT-0-"))
    status, _, error = evaluate(options)
    assert status == 2
    assert "--different-patients" in error
    assert OutputFolder(tmp_path / "out").outside_names() == []
    with helpers.tables_only():
        flags = ("--name", "oslo", "--different-patients", *study.as_flags(options))
        assert command("evaluate", tmp_path / "out", "csv", *flags)[0] == 0
    assert evaluate(options)[0] == 2  # Its scores are there already, and it is checked all the same.


def test_an_outside_set_has_its_patients_in_the_column_that_training_named(tmp_path, command):
    def renamed(options, patient):
        table = Path(options["path"])
        table.write_text(table.read_text().replace(",patient", ",who").replace("Pat-2-", "Pat-0-"))
        return options | {"patient": patient}

    sweep = study.sweep(tmp_path, methods="vanilla")
    helpers.run_with_tables(sweep | {"datasets": renamed(sweep["datasets"], "who")}, tmp_path / "out")
    flags = study.as_flags(renamed(layouts.clinic(tmp_path / "b", count=40, seed=2), "null"))
    status, _, error = command("evaluate", tmp_path / "out", "csv", "--name", "oslo", *flags)
    assert status == 2
    assert "--different-patients" in error


@pytest.mark.parametrize(
    ("changes", "name", "cause"),
    [
        ({}, "Test", "other metrics begin with test/"),
        ({}, "a/b", "should be up to 40 letters"),
        (
            {"labels": {"malign": "mel", "benign": "nv"}},
            "b",
            "unknown class 'malign'. Did you mean malignant?",
        ),
        ({"attribute": "patient"}, "b", "must not enter a report"),
        ({"label": "dxx"}, "b", "unknown column 'dxx'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(ran, evaluate, tmp_path, changes, name, cause):
    status, _, error = evaluate(ran[2] | changes, name)
    assert status == 2
    assert cause in error.splitlines()[-1]
    assert OutputFolder(tmp_path / "out").outside_names() == []


def test_weights_that_do_not_give_the_recorded_scores_predict_nothing(ran, evaluate, tmp_path, command):
    first, second = (OutputFolder(tmp_path / "out").trial(key) for key in ncray.load(ran[1]).results["trial"])
    saved = torch.load(first.weights)
    saved["weights"]["network.classifier.bias"][0] += 1
    torch.save(saved, first.weights)
    cause = "the kept weights do not give the recorded test scores"
    assert cause in evaluate(ran[2])[2]
    first.predictions.unlink()
    assert cause in command("predictions", tmp_path / "out")[2]
    assert [own.outside_predictions("oslo").exists() for own in (first, second)] == [False, True]
    assert not first.predictions.exists()


def test_the_scores_reach_mlflow_and_the_figures_and_no_id_does(ran, evaluate, tmp_path, command):
    out = OutputFolder(tmp_path / "out")
    command("sync", out.path)
    assert evaluate(ran[2], bare=False)[0] == 0
    client, (run, *_) = helpers.mlflow_runs(out)
    runs = client.search_runs([run.info.experiment_id], "tags.`ncray.kind` != 'report'", run_view_type=3)
    areas = ncray.load(out.path).results["oslo/auroc"]
    for name in ("oslo/auroc", "selected/oslo/auroc"):  # Each run has gained it, and none was replaced.
        assert sorted(run.data.metrics[name] for run in runs) == pytest.approx(sorted([*areas, areas.mean()]))
    figures = {path.stem for path in out.path.glob("report/figures/*.png")}
    assert {f"{kind}-csv-mlp-none-oslo-by-sex" for kind in ("roc", "calibration")} < figures
    assert {f"forest-csv-mlp-none-{split}" for split in ("test", "oslo")} < figures

    with contextlib.closing(sqlite3.connect(out.path / "mlflow.db")) as database:
        shared = "".join(database.iterdump())
    shared += "".join(path.read_text() for path in out.path.glob("report/*.*") if path.name != ".lock")
    assert "patient" in shared
    assert "pat-0" not in shared.lower()
    assert "img_" not in shared.lower()


def test_the_example_of_the_manual_gives_the_whole_study(real_data, tmp_path, monkeypatch, command):
    """It is scaled down to one seed of an MLP."""
    page = (
        (REPOSITORY / "docs/how-to/audit.md").read_text().replace("\\\n", "").replace("DIR", str(real_data))
    )
    sweep, commands = re.findall(r"```(?:yaml|sh)\n(.*?)```", page, re.S)
    monkeypatch.chdir(tmp_path)
    Path("skin.yaml").write_text(sweep)
    run, evaluate = (shlex.split(line)[1:] for line in commands.splitlines())
    smaller = {"seeds": 0, "methods": "vanilla", "train": {"model": "mlp", "image_size": 7, "epochs": 1}}
    with helpers.tables_only():
        assert command(*run, "--in-process", *study.as_flags(smaller))[0] == 0
        assert command(*evaluate)[0] == 0
    groups = made_up.table(tmp_path / "runs" / "skin", "groups")
    assert groups.groupby("metric").size().tolist() == [2 + 3 + 6] * 6


@pytest.mark.parametrize(
    ("trained", "outside", "option"),
    [
        (
            {"WindowCenter": 40, "WindowWidth": 400},
            {"WindowCenter": 900, "WindowWidth": 1500},
            "window=[40, 400]",
        ),
        ({"RescaleIntercept": -1024}, {"WindowCenter": 900, "WindowWidth": 1500}, "window=[1024, 4096]"),
        ({"Modality": "MR", "BitsStored": 16}, {"Modality": "MR", "BitsStored": 16}, "bits=12"),
    ],
    ids=["another window", "no window", "darker"],
)
def test_a_set_on_another_scale_of_brightness_is_refused(tmp_path, command, trained, outside, option):
    for name, tags, bits in (("here", trained, 11), ("there", outside, 9)):
        for row in range(20):
            (path := tmp_path / name / "ab"[row % 2] / f"{row}.dcm").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(scans.dicom(scans.levels(bits) + row, **{"Modality": "CT"} | tags))
    sweep = {"datasets": {"name": "folder", "path": str(tmp_path / "here")}, "methods": "vanilla"}
    helpers.run_with_tables(
        sweep | {"train": {"model": "mlp", "image_size": 4, "epochs": 1}}, tmp_path / "out"
    )
    words = ["evaluate", tmp_path / "out", "folder", "--name", "there", "--set", f"path={tmp_path / 'there'}"]
    with helpers.tables_only():
        status, _, error = command(*words)
        assert status == 2
        assert f"--set '{option}'" in error
        assert command(*words, "--set", option)[0] == 0

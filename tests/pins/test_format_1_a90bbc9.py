"""An output folder that commit a90bbc9 wrote under Ray, with the files that it added to format 1.

`format-1-a90bbc9.tar.xz` holds the sweep, its plug-in, its invented data and that folder, `out`. It has
predictions, an audit, a bias guesser, a search and the outside set `other`.
"""

import json
import shutil

import pandas as pd
import pytest

import ncray
from ncray.core.locations import Locations
from ncray.training.build import planned_data
from tests.pins.cases import HERE
from tests.support import helpers, layouts, plain_collapse, scans
from tests.support.own_tables import COLUMNS


@pytest.fixture
def out(tmp_path):
    shutil.unpack_archive(HERE / "format-1-a90bbc9.tar.xz", tmp_path)
    for saved_for_speed in (*tmp_path.rglob(".scores"), *tmp_path.rglob(".intervals")):
        saved_for_speed.write_bytes(b"")  # so that every score is worked out by today's code
    return tmp_path / "out"


def written_tables(out):
    return {name: pd.read_csv(out / f"{name}.csv") for name in ("results", "history", "summary")}


def assert_same_numbers(loaded, tables):
    for name, written in tables.items():
        numbers = [column for column in written if "/" in column or column in ("n", "mean")]
        pd.testing.assert_frame_equal(getattr(loaded, name)[numbers], written[numbers], check_dtype=False)


def test_an_old_folder_loads_with_its_predictions_audit_and_outside_set(out):
    loaded = ncray.load(out)
    assert_same_numbers(loaded, written_tables(out))
    assert {"val/acc_guessed", "test/auroc/site/back", "other/auroc/site/face"} <= set(loaded.results)
    for split in ("test", "other"):
        rows = loaded.predictions(split=split)
        accuracy = ((rows["p1"] > 0.5) == rows["label"]).groupby(rows["trial"]).mean().to_dict()
        assert accuracy == pytest.approx(loaded.results.set_index("trial")[f"{split}/acc"].to_dict())
        assert rows[["patient", "audit.site"]].notna().all(axis=None)
        assert loaded.intervals(f"{split}/auroc")["n"].tolist() == [2, 2, 2]


def test_an_old_folders_report_is_written_again_in_place(out, command):
    def means():
        return pd.read_csv(out / "report" / "table.csv").query("table == 'scores'")["mean"].tolist()

    released, tables = means(), written_tables(out)
    (out / "report" / "table.csv").unlink()
    assert command("report", out, "--tables-only")[0] == 0
    assert means() == pytest.approx(released, nan_ok=True)
    assert_same_numbers(ncray.load(out), tables)


def test_an_old_folder_runs_again_with_nothing_trained_and_its_models_load(out):
    def trained():
        kept = (path for kind in ("trials", "guessers") for path in out.glob(f"{kind}/*/[!.]*"))
        return {path: path.read_bytes() for path in kept}

    before, tables = trained(), written_tables(out)
    after = helpers.run_with_tables(out.with_name("sweep.yaml"), out)
    assert trained() == before
    assert_same_numbers(after, tables)
    for _, trial in after.results.iterrows():
        assert ncray.load_model(out, trial["trial"]).epoch == trial["epoch"]


def test_an_old_folder_that_has_moved_with_its_data_is_measured_afterwards(out, command):
    tables = written_tables(out)
    with helpers.tables_only():
        assert command("measure", out)[0] == 0
    loaded = ncray.load(out)
    assert_same_numbers(loaded, {name: tables[name] for name in ("results", "history")})
    for _, trial in loaded.results.iterrows():
        test = loaded.features(trial["trial"])
        assert trial["test/nc1_bias"] == pytest.approx(
            plain_collapse.nc1(test.features, test.groups), rel=1e-4
        )


def model_as_then(out, entry, as_then):
    """The model of a trial from when `as_then` was what the entry meant without those options."""
    train = {"model": "mlp", "image_size": 7, "epochs": 1}
    sweep = {"datasets": {"name": "csv"} | entry | as_then, "methods": "vanilla", "train": train}
    (trial,) = helpers.fill(out, sweep).plan().trials()
    plan = json.loads((out / "sweep.json").read_text())
    del plan["cells"][0]["recipe"]
    plan["cells"][0]["settings"]["dataset"] |= dict.fromkeys(as_then)
    (out / "sweep.json").write_text(json.dumps(plan))
    assert ncray.load(out).features(trial.key).class_names == ncray.load_model(out, trial.key).class_names
    return ncray.load_model(out, trial.key)


def test_a_model_loads_on_data_that_would_now_be_split_and_ordered_in_another_way(tmp_path):
    own = layouts.clinic(tmp_path, count=60) | {"labels": {"cancer": "mel", "healthy": "nv"}}
    model = model_as_then(tmp_path / "out", own, {"patient": "none", "positive": "healthy"})
    assert list(model.class_names) == ["cancer", "healthy"]


@pytest.mark.parametrize("intercepts", [[0], [0, -1024]], ids=["now brighter", "now refused"])
def test_a_model_loads_on_data_that_would_now_be_read_in_another_way(tmp_path, intercepts):
    rows = [
        [f"{row}.dcm", ["a", "b", "a|b"][row % 3], [1, 2, 999][row // 3 % 3], min(row // 9, 2)]
        for row in range(54)
    ]
    layouts.table(tmp_path / "table.csv", [["file", "label", "group", "part"], *rows])
    for row in range(54):
        rescale = {"RescaleSlope": 1, "RescaleIntercept": intercepts[row % len(intercepts)]}
        (tmp_path / f"{row}.dcm").write_bytes(scans.dicom(scans.levels(11) + row, BitsStored=16, **rescale))
    own = COLUMNS | {"path": str(tmp_path / "table.csv"), "positive": "a", "split": "part"}
    as_then = {"separator": "none", "real_values": 999, "bits": 16, "window": "own"}
    as_then |= {"splits": {"train": 0, "val": 1, "test": 2}}
    assert list(model_as_then(tmp_path / "out", own, as_then).class_names) == ["not a", "a"]
    if len(intercepts) > 1:  # An outside set needs today's reading, and the refusal must name its remedy.
        trial = next(helpers.OutputFolder(tmp_path / "out").plan().trials())
        trial.cell.settings["dataset"] |= as_then | {"window": None, "bits": None}
        with pytest.raises(ncray.InputError, match="window"):
            planned_data(trial, Locations.choose(), by_todays_rules=True)

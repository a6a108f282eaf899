"""An output folder that commit 7d420c7 wrote under Ray, and that was stopped during its last trial.

`format-1.tar.xz` holds the sweep, its plug-in and that folder, `out`. `continued.csv` is the history that
the same commit went on to write.
"""

import io
import shutil

import pandas as pd
import pytest
import torch

import ncray
from tests.pins.cases import HERE
from tests.support import helpers, plain_collapse
from tests.support.commands import without_timings


@pytest.fixture
def out(tmp_path):
    shutil.unpack_archive(HERE / "format-1.tar.xz", tmp_path)
    return tmp_path / "out"


def contents(folder, pattern):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def test_a_format_1_folder_loads(out):
    loaded = ncray.load(out)
    assert loaded.results[["method", "status"]].to_numpy().tolist() == [
        ["vanilla", "done"],
        ["scaled", "done"],
        ["lff", "pending"],
    ]
    for name in ("results", "history", "summary"):
        written = pd.read_csv(out / f"{name}.csv")
        numbers = [column for column in written if "/" in column or column in ("n", "mean")]
        pd.testing.assert_frame_equal(getattr(loaded, name)[numbers], written[numbers], check_dtype=False)


def test_a_format_1_folder_gets_a_report(out, command):
    status, output, _ = command("report", out, "--tables-only")
    scores = pd.read_csv(out / "results.csv")["test/acc_unbiased"].dropna()
    assert status == 0
    assert [f"{100 * score:.1f}" in output for score in scores] == [True, True]


def test_a_format_1_folders_models_load(out):
    test = helpers.digits().splits["test"]
    for _, trial in ncray.load(out).results[:2].iterrows():
        logits = ncray.load_model(out, trial["trial"]).logits(helpers.pixels(test))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(test.labels))
        assert loss.item() == pytest.approx(trial["test/loss"], rel=1e-5)


def test_format_1_trials_get_predictions_from_their_weights_in_new_files(out, command):
    before = contents(out, "**/*")
    with pytest.warns(UserWarning, match="2 finished trials had no test predictions"):
        assert ncray.load(out).predictions().empty
    assert contents(out, "**/*") == before

    results = ncray.load(out).results[:2].set_index("trial")
    lost = out / "trials" / results.index[1] / "weights.pt"
    lost.rename(lost.with_name("moved"))
    status, output, error = command("predictions", out)
    assert status == 0
    assert f"({results.index[1]}). The cause: there are no weights" in error
    assert set(pd.read_csv(io.StringIO(output))["trial"]) == {results.index[0]}

    lost.with_name("moved").rename(lost)
    rows = pd.read_csv(io.StringIO(command("predictions", out)[1]))
    is_right = rows.filter(regex=r"^p\d$").to_numpy().argmax(1) == rows["label"]
    assert is_right.groupby(rows["trial"]).mean().to_dict() == pytest.approx(results["test/acc"].to_dict())
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.slow
def test_a_format_1_folder_resumes_with_nothing_retrained_and_no_mlflow_run_replaced(out):
    def run_ids():
        client, (run, *_) = helpers.mlflow_runs(helpers.OutputFolder(out))
        runs = client.search_runs([run.info.experiment_id], "tags.`ncray.kind` != 'report'")
        return {run.info.run_id for run in runs}

    before, runs = ncray.load(out), run_ids()
    finished = [contents(out, f"trials/{key}/*") for key in before.results["trial"][:2]]

    after = helpers.run(out.with_name("sweep.yaml"), out)
    assert after.results["status"].tolist() == ["done"] * 3
    assert all(path.read_bytes() == content for files in finished for path, content in files.items())
    earlier_rows = after.history[: len(before.history)]  # The resumed epochs have more metrics.
    pd.testing.assert_frame_equal(earlier_rows[before.history.columns], before.history, check_exact=True)
    assert len(runs) == 5  # three trials, and the means of the two finished cells
    assert runs < run_ids()
    assert after.results["test/brier"].notna().all()
    assert all(
        "selected/test/brier" in run.data.metrics for run in helpers.mlflow_runs(helpers.OutputFolder(out))[1]
    )

    # The trial trains in float32, whose rounding differs between machines.
    wanted = without_timings(pd.read_csv(out.with_name("continued.csv")))
    losses = ["train/objective", "train/lr", "val/loss", "test/loss"]
    pd.testing.assert_frame_equal(after.history[losses], wanted[losses], rtol=1e-3)


def test_format_1_trials_are_measured_afterwards_and_none_of_their_records_changes(out, command):
    before, test = contents(out, "trials/*/[!.]*"), helpers.digits().splits["test"]
    with helpers.tables_only():
        status, _, error = command("measure", out, "--set", "metrics.layers=true")
    assert (status, "the model tiny names no layers" in error) == (1, True)
    assert before.items() < contents(out, "trials/*/[!.]*").items()
    results = ncray.load(out).results[:2]
    for _, trial in results.iterrows():
        features = ncray.load_model(out, trial["trial"]).features(helpers.pixels(test)).numpy()
        wanted = [plain_collapse.nc1(features, labels) for labels in (test.labels, test.groups)]
        assert trial[["test/nc1", "test/nc1_bias"]].tolist() == pytest.approx(wanted, rel=1e-4)
    assert results["test/nc1_layer1"].notna().tolist() == [True, False]

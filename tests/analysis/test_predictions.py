"""Stored predictions, and everything that is asked of them."""

import dataclasses
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from sklearn import metrics as sklearn

import ncray
from ncray import InputError
from ncray.plugin import Vanilla
from ncray.scoring.names import SCORES, Metric
from ncray.store.output_folder import OutputFolder
from ncray.store.predictions import read_predictions, write_predictions
from ncray.sweep.search.best import best_sweep
from tests.support import helpers, made_up, study

pytestmark = pytest.mark.xdist_group("predictions")  # The study is then trained once.
AT_CUTOFF = {
    "sensitivity": sklearn.recall_score,
    "specificity": lambda labels, called: sklearn.recall_score(labels, called, pos_label=0),
    "ppv": lambda labels, called: sklearn.precision_score(labels, called, zero_division=np.nan),
    "npv": lambda labels, called: sklearn.precision_score(labels, called, pos_label=0, zero_division=np.nan),
    "f1_tuned": sklearn.f1_score,
}
OF_PROBABILITIES = {
    "auroc": sklearn.roc_auc_score,
    "auprc": sklearn.average_precision_score,
    "brier": sklearn.brier_score_loss,
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    helpers.run_with_tables(sweep := study.sweep(root), root / "out")
    return sweep, root / "out"


@pytest.fixture
def out(ran, tmp_path):
    return shutil.copytree(ran[1], tmp_path / "out")


def test_a_row_has_the_tables_own_names(ran):
    rows, table = ncray.load(ran[1]).predictions(), pd.read_csv(ran[0]["datasets"]["path"])
    assert list(rows)[:7] == ["trial", "id", "patient", "label", "group", "p0", "p1"]
    both = rows.merge(table, left_on=["id", "patient"], right_on=["file", "patient"])
    assert len(both) == len(rows) == 4 * 48
    assert (both["label"] == both["dx"].isin(["mel", "bcc"])).all()
    assert (both["group"] == both["sex"].str.lower()).all()
    bands = pd.cut(both["age"], [0, 40, 65, 99], labels=["up to 40", "over 40 to 65", "over 65"])
    assert both["audit.age"].fillna("").tolist() == bands.astype("string").fillna("").tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scores_are_scikit_learns_and_fairlearns_on_the_printed_predictions(ran, command):
    def printed(*flags):
        output = command("predictions", ran[1], "--trial", trial["trial"], *flags)[1]
        return pd.read_csv(io.StringIO(output))

    trial = ncray.load(ran[1]).results.iloc[-1]
    val, rows = printed("--split", "val"), printed()
    alarms, hits, candidates = sklearn.roc_curve(val["label"], val["p1"], drop_intermediate=False)
    assert trial["val/cutoff"] == pytest.approx(
        candidates[1:][(hits - alarms)[1:].round(12).argmax()], abs=1e-12
    )
    assert trial["test/acc"] == pytest.approx(((rows["p1"] > rows["p0"]) == rows["label"]).mean())

    for functions, given in ((AT_CUTOFF, rows["p1"] >= trial["val/cutoff"]), (OF_PROBABILITIES, rows["p1"])):
        for column, path in {"group": "", "audit.age": "/age", "audit.sex_age": "/sex_age"}.items():
            assert rows[column].notna().all()
            frame = MetricFrame(
                metrics=functions, y_true=rows["label"], y_pred=given, sensitive_features=rows[column]
            )
            by_group = frame.by_group[rows.groupby(column)["label"].nunique() == 2]
            wanted = {f"test/{name}": value for name, value in frame.overall.items()}
            for (group, name), value in by_group.stack().items():
                wanted[f"test/{name}{path}/{group.replace(', ', '_').replace(' ', '_')}"] = value
            if len(by_group) == len(frame.by_group):
                wanted |= {f"test/{name}_gap{path}": value for name, value in frame.difference().items()}
            assert len(wanted) > 2 * len(functions)
            assert trial[list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-9, nan_ok=True)
    assert trial["test/n/age/over_65"] == (rows["audit.age"] == "over 65").sum()


def test_shuffling_the_test_labels_moves_no_cutoff(out):
    before = ncray.load(out).results
    for path in out.glob("trials/*/predictions.npz"):
        found = read_predictions(path)
        labels = np.random.default_rng(0).permutation(found["test"].labels)
        write_predictions(path, found | {"test": dataclasses.replace(found["test"], labels=labels)})
    after = ncray.load(out).results
    assert after["val/cutoff"].tolist() == before["val/cutoff"].tolist()
    assert (after["test/auprc"] != before["test/auprc"]).all()


def test_a_new_audit_operating_point_and_headline_train_nothing(ran, out, capsys):
    before = ncray.load(out)
    changes = {"datasets": {"audit": "site"}, "operating_point": {"sensitivity": 1}, "headline": "auprc"}
    after = helpers.run_with_tables(helpers.sweep_file.merge(ran[0], changes), out)
    assert "4 already done, 0 to run" in capsys.readouterr().err
    pd.testing.assert_frame_equal(after.history, before.history)
    assert "test/auroc/site/foot" in after.results
    assert "test/n/age/over_65" not in after.results
    assert after.results["val/sensitivity"].tolist() == [1] * 4
    scores = made_up.table(out, "scores")
    assert scores["metric"].tolist() == ["auprc"]
    assert scores["vanilla"][0].startswith(f"{100 * after.results['test/auprc'][:2].mean():.1f} ± ")
    again = helpers.sweep_file.yaml_text.parse(best_sweep(OutputFolder(out).plan(), []), "best.yaml")
    assert [cell.model_dump() for cell in helpers.plan(again, prepare=True).cells] == [
        cell.model_dump() for cell in OutputFolder(out).plan().cells
    ]


def test_a_corrected_patient_reaches_the_intervals_without_training(tmp_path):
    sweep = study.sweep(tmp_path, methods="vanilla", seeds=0, datasets={"split": "fold"})
    table = pd.read_csv(sweep["datasets"]["path"]).assign(fold=np.repeat(["train", "val", "test"], 80))
    widths = []
    for patients in (table["patient"], table["file"]):
        table.assign(patient=patients).to_csv(sweep["datasets"]["path"], index=False)
        results = helpers.run_with_tables(sweep, tmp_path / "out")
        assert results.predictions()["patient"].nunique() == patients[160:].nunique()
        widths.append(results.intervals("acc").eval("high - low").item())
    assert len(OutputFolder(tmp_path / "out").started_keys()) == 1
    assert widths[0] != widths[1]


def test_intervals_hold_the_tables_mean_and_differences_are_paired(out):
    loaded = ncray.load(out)
    found, means = loaded.intervals("test/auroc"), loaded.summary.query("metric == 'test/auroc'")["mean"]
    assert found["mean"].tolist() == pytest.approx(means.tolist(), abs=1e-12)
    assert found.eval("low < mean < high").all()
    assert found["difference"].tolist() == pytest.approx([np.nan, means.diff().iloc[1]], nan_ok=True)
    pd.testing.assert_frame_equal(found, ncray.load(out).intervals("auroc"), check_exact=True)
    assert loaded.intervals("auroc", baseline="group_balance")["difference_low"][0] == pytest.approx(
        -found["difference_high"][1], abs=0.01
    )
    assert [loaded.intervals(name)["few_positives"][0] for name in ("auroc", "test/auroc_gap/age")] == [
        False,
        True,
    ]

    keys = loaded.results["trial"]
    for first, second in zip(keys[:2], keys[2:], strict=True):
        shutil.rmtree(out / "trials" / second)
        shutil.copytree(out / "trials" / first, out / "trials" / second)
    twins = ncray.load(out).intervals("test/sensitivity")
    assert twins.loc[1, ["difference", "difference_low", "difference_high"]].tolist() == [0, 0, 0]


def test_an_interval_ends_at_the_limits_of_its_score(out, monkeypatch):
    """With more than two classes, a Brier score and so its gap can pass 1."""
    assert [Metric.parse(name).facts.limits[1] > 1 for name in ("auroc_gap", "brier_gap")] == [False, True]
    row = ncray.load(out).intervals("auroc").iloc[0]
    limits = ((row["low"] + row["mean"]) / 2, (row["high"] + row["mean"]) / 2)
    monkeypatch.setitem(SCORES, "auroc", SCORES["auroc"]._replace(limits=limits))
    assert tuple(ncray.load(out).intervals("auroc").iloc[0][["low", "high"]]) == limits


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda results: results.intervals("train/nc1"), "unknown score 'nc1'"),
        (lambda results: results.intervals("test/auroc/age/old"), "Did you mean test/auroc/"),
        (lambda results: results.intervals("auroc", baseline="lff"), "baseline: unknown method 'lff'"),
        (lambda results: results.predictions(split="train"), "unknown split 'train'"),
        (lambda results: results.predictions("abc"), "'abc' is not in the sweep"),
    ],
)
def test_a_wrong_question_is_refused(ran, ask, cause):
    with pytest.raises(InputError, match=cause):
        ask(ncray.load(ran[1]))


def test_without_the_patients_there_is_no_interval(out):
    shutil.rmtree(out / "samples")
    with pytest.warns(UserWarning, match="4 finished trials had no test predictions"):
        assert ncray.load(out).intervals("auroc")["low"].isna().all()


def test_damaged_files_are_never_believed_and_are_made_again(ran, out, capsys):
    before = ncray.load(out)
    for pattern in (
        "trials/*/.scores",
        "samples/*.npz",
        f"trials/{before.results['trial'][0]}/predictions.npz",
    ):
        for path in out.glob(pattern):
            content = bytearray(path.read_bytes())
            content[len(content) // 3] ^= 1
            path.write_bytes(content)
    assert ncray.load(out).results["test/auprc"].isna().tolist() == [True, False, False, False]
    after = helpers.run_with_tables(ran[0], out)
    assert "vanilla seed 0, whose predictions are damaged" in capsys.readouterr().err
    pd.testing.assert_frame_equal(after.results, before.results, atol=1e-6)


@pytest.mark.parametrize("pattern", ["samples/*.npz", "trials/*/predictions.npz"])
def test_nothing_made_from_a_damaged_file_outlasts_its_repair(ran, out, command, monkeypatch, pattern):
    """Damage inside a zip file leaves the checksums that it lists, so the repair does not change them."""
    monkeypatch.setattr("ncray.report.writing.render", lambda _: {"png": b"drawn", "pdf": b"drawn"})

    def report(folder):
        assert command("report", folder)[0] == 0
        return [(folder / name).read_text() for name in ("results.csv", "report/table.csv")]

    expected = report(shutil.copytree(out, out.with_name("undamaged")))
    for saved in out.glob("trials/*/.scores"):
        saved.unlink()
    whole = (path := min(out.glob(pattern))).read_bytes()
    place = whole.index(b"PK\3\4", 1) - 10  # This is inside its first array.
    path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    assert report(out) != expected
    drawn = (forest := next(out.glob("report/figures/forest*.png"))).stat().st_mtime_ns
    path.write_bytes(whole)
    assert report(out) == expected
    assert forest.stat().st_mtime_ns != drawn


@pytest.mark.parametrize("gap", ["eq_odds_gap", "parity_gap"])
def test_a_headline_may_be_a_gap_in_no_single_score(ran, out, command, gap):
    helpers.run_with_tables(ran[0] | {"headline": gap}, out)
    assert command("report", out, "--tables-only")[0] == 0
    assert f"test/{gap}" in made_up.table(out, "intervals").to_csv()


def test_each_kept_stage_has_predictions_that_give_its_recorded_loss(tmp_path):
    # At this rate the accuracy stands still, so the first epoch is selected and the second stops.
    rules = {"select": "val/acc", "early_stopping": {"monitor": "val/acc", "patience": 1, "train_on": True}}
    sweep = study.sweep(tmp_path, methods="vanilla", seeds=0, keep="stages", train={"lr": 1e-8}, **rules)
    results = helpers.run_with_tables(sweep, tmp_path / "out")
    trial, losses = results.results.iloc[0], results.history.set_index("epoch")["test/loss"]
    epochs = {None: trial["epoch"], "early_stop": trial["stop_epoch"], "last": trial["epochs_run"]}
    assert list(epochs.values()) == [1, 2, 4]
    assert losses.diff().abs().min() > 1e-8
    for select, epoch in epochs.items():
        rows = results.predictions(select=select)
        assert sklearn.log_loss(rows["label"], rows["p1"]) == pytest.approx(losses[epoch], abs=1e-9)


def test_an_epoch_that_its_weights_do_not_bring_back_gets_no_predictions(tmp_path, monkeypatch):
    def begin_epoch(method, epochs_done):  # As in a plug-in that keeps its state outside its buffers.
        method.scale = 1 + 10 * epochs_done

    def head(method):
        return method.scale * method.network.classifier.weight, method.network.classifier.bias

    monkeypatch.setattr(Vanilla, "begin_epoch", begin_epoch)
    monkeypatch.setattr(Vanilla, "head", head)
    trial = helpers.train(tmp_path, select="val/loss", train={"lr": 1e-9})
    assert min(trial.history(), key=lambda record: record["metrics"]["val/loss"])["epoch"] == 1
    assert list(read_predictions(trial.predictions)["test"].logits) == [3]


def test_the_report_chooses_an_operating_point_anew_and_marks_small_groups(out, command):
    before = (out / "results.csv").read_bytes()
    status, output, _ = command(
        "report", out, "--tables-only", "--operating-point", "specificity=1", "--metric", "val/specificity"
    )
    assert (status, (out / "results.csv").read_bytes()) == (0, before)
    assert made_up.table(out, "scores")["vanilla"].tolist() == ["100.0 ± 0.0 (n=2)"]
    assert "a specificity of at least 100% on its own validation data" in output
    assert "biased upward" in output
    groups = made_up.table(out, "groups").query("metric == 'test/auroc (%)'")
    few = groups["images"].str.extract(r"(\d+) positive")[0].astype(int) < 10
    assert groups["vanilla"].str.contains("few positives").tolist() == few.tolist()
    assert (len(groups), few.all(), few.any()) == (2 + 3 + 6, False, True)
    assert "Valid:" in command("report", out, "--select", "val/npv")[2].replace("Did you mean", "Valid:")


def test_a_table_says_when_a_model_predicts_one_class(tmp_path):
    helpers.run_with_tables(
        study.sweep(tmp_path, methods="vanilla", seeds=0, train={"input_scale": 1e-9, "normalize": "none"}),
        tmp_path / "out",
    )
    assert made_up.table(tmp_path / "out", "scores")["vanilla"][0].endswith("(n=1, 1 one-class)")
    assert "One-class counts" in (tmp_path / "out/report/tables/scores.csv").read_text()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"headline": "auprcc"}, "headline: unknown score 'auprcc'. Did you mean auprc"),
        ({"headline": "val/auroc"}, "on test data or an outside set"),
        ({"headline": "test/auroc_gap/race"}, "no such audit"),
        ({"headline": "test/auroc/age/old"}, "no such group"),
        ({"headline": "ppv", "datasets": "colored_digits"}, "needs two classes"),
        ({"operating_point": "f1", "datasets": "colored_digits"}, "would be ignored"),
        ({"blocks": [{"operating_point": "f1"}]}, "belongs at the top level"),
        ({"blocks": [{}, {"datasets": {"audit": "site"}}]}, "in different ways"),
    ],
)
def test_a_sweep_that_asks_the_impossible_is_refused(ran, changes, cause):
    with pytest.raises(InputError, match=cause):
        helpers.plan(ran[0] | changes if "blocks" in changes else helpers.sweep_file.merge(ran[0], changes))


def test_validation_without_positives_is_told_before_training(tmp_path):
    sweep = study.sweep(tmp_path, datasets={"split": "fold"})
    table = pd.read_csv(sweep["datasets"]["path"])
    folds = np.where(table["dx"] == "bkl", "val", np.repeat(["train", "test"], 120))
    table.assign(fold=folds).to_csv(sweep["datasets"]["path"], index=False)
    assert "csv has no malignant in validation, so it gets no operating point." in helpers.plan(sweep).notes
    with pytest.raises(InputError, match="both in validation"):
        helpers.plan(sweep | {"headline": "sensitivity"})


def test_seeds_without_predictions_are_told_of_and_nothing_is_ranked(out, command):
    next(out.glob("trials/*/predictions.npz")).unlink()
    output = command("report", out, "--tables-only", "--metric", "auprc")[1]
    assert "1 finished trial had no predictions on test" in output
    assert "margin" not in made_up.table(out, "scores")


def test_probabilities_that_round_to_one_get_a_warning(out):
    path = next(out.glob("trials/*/predictions.npz"))
    test = read_predictions(path)["test"]
    logits = {epoch: own * 1e3 for epoch, own in test.logits.items()}
    write_predictions(path, {"test": dataclasses.replace(test, logits=logits, labels=1 - test.labels)})
    with pytest.warns(UserWarning, match="rank by p1 / p0"):
        rows = ncray.load(out).predictions(path.parent.name)
    assert (rows["p1"] == 1).any()


def test_set_replaces_an_operating_point_whole(ran):
    sweep = ran[0] | {"operating_point": {"sensitivity": 0.9}}
    assert helpers.resolve(sweep, "operating_point.specificity=0.8")[0].operating_point == {
        "specificity": 0.8
    }

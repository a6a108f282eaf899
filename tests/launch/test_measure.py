"""Users' measures, and `ncray measure`."""

import re
import shutil
import signal

import pandas as pd
import pytest
import torch

import ncray
from ncray.store.output_folder import OutputFolder
from ncray.training.torch_state import torch_state_kept
from tests.support import helpers
from tests.support.commands import REPOSITORY, started, wait_for
from tests.support.helpers import small
from tests.support.variants import VARIANTS

MEASURE = """\
import os, sys, time
import numpy as np
from ncray.plugin import Measure, Options

class Mine(Measure):
    name = {name!r}

    class Options(Options):
        factor: float = 1.0

    def __call__(self, features, logits, labels, groups):
        {body}
"""
LENGTH = "return self.options.factor * np.linalg.norm(features, axis=1).mean()"


def plugin(tmp_path, body=LENGTH, name="length"):
    (tmp_path / "mine.py").write_text(MEASURE.format(body=body, name=name))
    return str(tmp_path / "mine.py")


@pytest.fixture
def quickly(command):
    def run(*arguments):
        with helpers.tables_only():
            return command("measure", *arguments)

    return run


def metrics_of(out):
    return ncray.load(out).results.filter(regex="^(train|val|test)/")


def records_of(out):
    names = ("history.jsonl", "result.json", "weights.pt", "predictions.npz")
    return {path: path.read_bytes() for name in names for path in out.glob(f"trials/*/{name}")}


@pytest.mark.slow
@pytest.mark.parametrize(
    "methods",
    [
        ["disent", "mat", {"name": "etf_debias", "groups": "guessed"}],
        pytest.param([*VARIANTS.values()], marks=pytest.mark.long),
    ],
    ids=["some", "all"],
)
def test_measuring_afterwards_gives_what_training_would_have(tmp_path, quickly, methods):
    sweep = small(methods=methods, train={"epochs": 2, "batch_size": 275})
    asked = {"layers": True, "gradients": True, "collapse": "val"}
    helpers.fill(tmp_path / "during", sweep | {"metrics": asked, "plugins": plugin(tmp_path)})
    helpers.fill(after := tmp_path / "after", sweep)
    before = records_of(after)
    assignments = [f"--set=metrics.{name}={value}" for name, value in asked.items()]
    status, output, _ = quickly(after, *assignments, f"--set=plugins={plugin(tmp_path)}")
    assert status == 0
    assert "NC1 of the bias, layer 3" in output
    pd.testing.assert_frame_equal(metrics_of(after), metrics_of(tmp_path / "during"), rtol=1e-3)
    assert records_of(after) == before
    assert pd.read_csv(after / "results.csv").query("status == 'done'")["test/length"].notna().all()


@pytest.mark.slow
def test_a_measure_reaches_the_tables_the_figures_and_mlflow(tmp_path, command):
    out = tmp_path / "out"
    results = helpers.run(small(plugins=plugin(tmp_path), metrics={"layers": True}), out)
    plugin(tmp_path, "return {'most': logits.max()}", name="logit")
    assert command("measure", out, "--set", f"plugins={tmp_path / 'mine.py'}")[0] == 0
    client, (run,) = helpers.mlflow_runs(OutputFolder(out))
    for name in ("test/length", "test/nc1_bias", "train/nc1_conflicting"):
        assert helpers.curve(client, run, name) == list(enumerate(results.history[name], 1))
    (row,) = ncray.load(out).results.to_dict("records")
    for name in ("test/logit_most", "test/length", "test/nc1_layer2"):
        assert run.data.metrics[f"selected/{name}"] == row[name]
    table = (out / "report" / "tables" / "measures.csv").read_text()
    assert "test/length" in table
    assert "test/logit_most" in table
    stems = {path.name.partition("-colored")[0] for path in (out / "report" / "figures").glob("*.png")}
    assert stems >= {"measure-test-length", "measure-test-logit_most", "bias", "depth", "training-curves"}


@pytest.mark.slow
def test_it_can_be_killed_and_goes_on(tmp_path, quickly):
    out, slow = tmp_path / "out", tmp_path / "slow"
    helpers.fill(out, small(seeds=[0, 1, 2], train={"epochs": 1}))
    waits = f"time.sleep(600 * os.path.exists({str(slow)!r})); open({str(slow)!r} + 'est', 'a').write('x')"
    path = plugin(
        tmp_path, f"{waits}; os.path.getsize({str(slow)!r} + 'est') > 1 or open({str(slow)!r}, 'w'); {LENGTH}"
    )
    with started("measure", out, "--set", f"plugins={path}") as process:
        wait_for(lambda: list(out.glob("trials/*/measured.json")))
        process.send_signal(signal.SIGKILL)
    assert metrics_of(out)["test/length"].count() == 1
    slow.unlink()
    status, _, error = quickly(out, "--set", f"plugins={path}")
    assert (status, error.count("Measuring")) == (0, 2)
    assert metrics_of(out)["test/length"].count() == 3


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / 0", "mine.py, line 12: ZeroDivisionError"),
        ("return np.linalg.inv(features)", "mine.py, line 12: LinAlgError"),
        ("sys.exit(3)", "SystemExit"),
        ("return features", "should return a number"),
        ("return 'high'", "should return a number"),
        ("return {'a b': 1}", "letters, digits"),
    ],
)
def test_a_measure_that_fails_is_named_once_and_harms_nothing(tmp_path, quickly, capsys, body, cause):
    out, path = tmp_path / "out", plugin(tmp_path, body)
    results = helpers.run_bare(small(plugins=path, seeds=[0, 1], train={"epochs": 1}), out)
    assert results.results["status"].tolist() == ["done", "done"]
    assert capsys.readouterr().err.count(cause) == 1
    before = metrics_of(out)
    status, _, error = quickly(out)
    assert (status, error.count(cause)) == (1, 1)
    assert "Traceback" not in error
    pd.testing.assert_frame_equal(metrics_of(out), before)


def test_two_versions_of_a_measure_are_never_shown_together(tmp_path, quickly, capsys):
    out, path = tmp_path / "out", plugin(tmp_path, "return 1")
    keys = helpers.run_bare(small(plugins=path), out).results["trial"].tolist()
    plugin(tmp_path, "return 1 / 0")
    assert quickly(out, "--set", f"plugins={path}")[0] == 1
    assert ncray.load(out).history["test/length"].tolist() == [1, 1, 1]

    plugin(tmp_path, "return 2")
    results = helpers.run_bare(small(plugins=path, seeds=[0, 1]), out).results
    assert results["trial"].tolist()[:1] == keys
    assert results["test/length"].fillna(0).tolist() == [0, 2]
    assert "1 trial finished without all that" in capsys.readouterr().err
    assert quickly(out)[0] == 0
    assert metrics_of(out)["test/length"].tolist() == [2, 2]

    plugin(tmp_path, "return 3 * self.options.factor")
    assert (
        quickly(out, "--set", f"plugins={path}", "--set", "metrics.measures={name: length, factor: 2}")[0]
        == 0
    )
    assert quickly(out)[0] == 0  # This must not bring the sweep's own copy back.
    assert ncray.load(out).history["test/length"].dropna().tolist() == [6, 6]
    assert helpers.run_bare(small(seeds=[0, 1]), out).history["test/length"].dropna().tolist() == [6, 6]
    assert quickly(out, "--set", "metrics.measures={name: length, factor: 5}")[0] == 0  # The newest code.
    assert metrics_of(out)["test/length"].tolist() == [15, 15]


def test_what_was_measured_afterwards_is_remembered_for_new_trials(tmp_path, quickly):
    out, sweep = tmp_path / "out", small(train={"epochs": 1})
    helpers.fill(out, sweep)
    for name in ("first", "second"):  # Two versions of one file.
        quickly(out, "--set", f"plugins={plugin(tmp_path, name=name)}", "--set", "metrics.layers=true")
    (tmp_path / "mine.py").unlink()
    helpers.fill(out, sweep | {"seeds": [0, 1]})
    status, _, error = quickly(out)
    assert (status, error.count("Measuring")) == (0, 1)
    assert metrics_of(out)[["test/first", "test/second", "test/nc1_layer1"]].notna().all(axis=None)


def test_combined_folders_show_one_version_of_a_measure(tmp_path):
    for method, factor in {"vanilla": 1, "lff": 100}.items():
        metrics = {"measures": {"name": "length", "factor": factor}}
        changes = {"methods": method, "metrics": metrics, "train": {"epochs": 1}}
        helpers.fill(tmp_path / method, small(plugins=plugin(tmp_path), **changes))
    with pytest.warns(UserWarning, match="length has other code or options in lff"):
        results = ncray.load([tmp_path / "vanilla", tmp_path / "lff"]).results
    assert results["test/length"].notna().tolist() == [True, False]


@pytest.mark.parametrize(
    "statement",
    [
        "torch.set_default_dtype(torch.float64)",
        "torch.set_grad_enabled(False)",
        "torch.manual_seed(1); torch.set_float32_matmul_precision('medium')",
    ],
)
def test_a_measure_that_changes_torchs_settings_changes_no_trial(tmp_path, statement):
    path = plugin(tmp_path, f"{statement}; return 1")
    text = (tmp_path / "mine.py").read_text()
    (tmp_path / "mine.py").write_text(f"import torch\n{statement}\n{text}")
    sweep = small(train={"epochs": 2})
    plain = helpers.run_bare(sweep, tmp_path / "plain").history.filter(regex="^(train|test)/")
    with torch_state_kept():  # Planning imports the file too, in the caller's process.
        measured = helpers.run_bare(sweep | {"plugins": path}, tmp_path / "measured").history
    assert measured["test/length"].tolist() == [1, 1]
    pd.testing.assert_frame_equal(measured[plain.columns], plain, check_exact=True)


@pytest.mark.parametrize(
    ("name", "measures", "message"),
    [
        ("nc1", None, "keeps nc1"),
        ("nc1_bias_layer2", None, "keeps nc1_bias_layer2"),
        ("length", "lenght", "Did you mean length"),
        ("length", ["length", "length"], "repeated"),
        ("length", {"factor": 2}, "has no name"),
        ("length", {"name": "length", "factr": 2}, "Did you mean factor"),
        ("length", {"name": "length", "factor": [1, 2]}, "two sets of options"),
    ],
)
def test_a_wrong_choice_of_measures_is_refused_before_training(tmp_path, name, measures, message):
    with pytest.raises(ncray.InputError, match=message):
        helpers.plan(small(plugins=plugin(tmp_path, name=name), metrics={"measures": measures}))


def test_what_cannot_be_measured_says_why(tmp_path, quickly):
    blocks = [
        {"seeds": 0},
        {"methods": "lff", "keep": "none"},
        {"methods": "end", "keep": "last", "train": {"lr": 0.5}},
    ]
    sweep = small(blocks=blocks, train={"epochs": 6, "lr": 0.05}, select="val/loss", early_stopping=None)
    helpers.fill(tmp_path, sweep)
    wrongs = {
        "train.lr=1": "only metrics",
        "metrics.layer=true": "Did you mean layers",
        "metrics=3": "expected",
    }
    for assignment, message in (wrongs | {"metrics.measures=mine": "unknown measure"}).items():
        status, _, error = quickly(tmp_path, "--set", assignment)
        assert (status, message in error) == (2, True)
    assert not list(tmp_path.glob("trials/*/measured.json"))
    status, _, error = quickly(tmp_path, "--set", "metrics.layers=true")
    assert status == 1
    assert error.count("there are no weights") == error.count("that epoch were not kept") == 1
    assert metrics_of(tmp_path)["test/nc1_layer1"].notna().tolist() == [True, False, False]


def test_damaged_or_foreign_measurements_count_as_none(tmp_path, quickly):
    helpers.fill(tmp_path, small(seeds=[0, 1, 2], train={"epochs": 1}))
    quickly(tmp_path, "--set", "metrics.layers=true")
    whole, (first, second, third) = metrics_of(tmp_path), tmp_path.glob("trials/*/measured.json")
    shutil.copy(first, second)
    third.write_text(third.read_text().replace("layer1", "layer9"))
    assert metrics_of(tmp_path)["test/nc1_layer2"].count() == 1
    assert quickly(tmp_path, "--set", "metrics.layers=true")[2].count("Measuring") == 2
    pd.testing.assert_frame_equal(metrics_of(tmp_path), whole)


def test_gradients_are_not_measured_with_made_up_guesses(tmp_path, quickly):
    helpers.fill(tmp_path, small(methods="mat", train={"epochs": 1}))
    shutil.rmtree(tmp_path / "guessers")
    status, _, error = quickly(tmp_path, "--set", "metrics={gradients: true, layers: true}")
    assert (status, "guesser's files" in error) == (1, True)
    assert metrics_of(tmp_path).filter(regex="grad_|nc1_layer1").columns.tolist() == ["test/nc1_layer1"]


def test_the_default_device_and_determinism_are_put_back_too():
    with torch_state_kept():
        torch.set_default_device("meta")
        torch.use_deterministic_algorithms(True)
    assert (torch.ones(1).device.type, torch.are_deterministic_algorithms_enabled()) == ("cpu", False)


def test_the_manuals_measures_give_their_numbers(tmp_path):
    for name, page in {"margin": "how-to/collapse.md", "spread": "reference/plugin-api.md"}.items():
        blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)
        (tmp_path / f"{name}.py").write_text(next(block for block in blocks if "(Measure)" in block))
    helpers.fill(tmp_path / "out", small(plugins=list(map(str, tmp_path.glob("*.py"))), train={"epochs": 1}))
    row = metrics_of(tmp_path / "out").iloc[0]
    assert 0 < row["train/spread_share"] < 1 < row["test/spread_largest"]
    assert row["test/margin"] > 0

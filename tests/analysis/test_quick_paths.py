"""The quick ways in which a report reads, scores and writes give what the plain ways give."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from ncray.analysis.csv_files import write_frame
from ncray.analysis.frames import _values
from ncray.scoring.cohort import Cohort
from ncray.store.predictions import Predictions, read_predictions, write_predictions
from ncray.store.trial_folder import parse_history


def test_a_ragged_history_has_nan_where_a_metric_is_null_or_absent():
    epochs = [{"val/a": 1, "train/b": 2.5}, {"val/a": None}, {}, {"val/a": 3, "train/b": None}]
    common = {"epoch": 1, "phase": "main", "last_phase": True, "timestamp": 0}
    lines = [json.dumps(common | {"metrics": metrics}) for metrics in [*epochs, {"val/unfinished": 1}]]
    metrics, values = _values(parse_history("\n".join(lines).encode()))
    assert metrics == ["train/b", "val/a"]
    np.testing.assert_array_equal(values, [[2.5, 1], [np.nan, np.nan], [np.nan, np.nan], [np.nan, 3]])


def test_a_long_table_keeps_its_numbers_gaps_and_text():
    rows = {"name": ["null", "=1+1", "a,\nb"], "val/a": [1e-7, np.nan, 1 / 3], "val/b": [np.inf, 2.0, -0.0]}
    write_frame(pd.concat([pd.DataFrame(rows)] * 700, ignore_index=True), file := io.BytesIO())
    three = b"""null,1e-7,\n'=1+1,,2.0\n"a,\nb",0.3333333333333333,-0.0\n"""
    assert file.getvalue() == b"name,val/a,val/b\n" + 700 * three


@pytest.mark.parametrize("order", "CF")
def test_predictions_are_read_as_written_unless_they_are_damaged(tmp_path, order):
    path, logits = tmp_path / "predictions.npz", np.arange(6, dtype=np.float32).reshape(3, 2, order=order)
    labels = np.array([0, 1, 1])
    write_predictions(path, {"test": Predictions(labels, labels, {4: logits}, None, True, "print")})
    np.testing.assert_array_equal(read_predictions(path)["test"].logits[4], logits, strict=True)
    path.write_bytes(path.read_bytes().replace(logits.tobytes("A"), bytes(logits.nbytes)))
    assert read_predictions(path) == {}


def test_the_plain_auprc_is_that_of_a_draw_with_every_patient_once():
    random = np.random.default_rng(0)
    logits, labels = random.integers(5, size=(60, 2)).astype(float), random.integers(2, size=60)
    cohort = Cohort(logits, labels, np.arange(60))
    plain, drawn = (cohort.auprc(np.ones((60, draws), np.uint8))[0] for draws in (1, 2))
    assert [plain, drawn] == pytest.approx([average_precision_score(labels, logits[:, 1] - logits[:, 0])] * 2)


def test_tables_do_not_wait_for_matplotlib():
    code = "import sys, ncray.cli.run, ncray.report.writing; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

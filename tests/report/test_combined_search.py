"""A report on several folders, of which one holds a search."""

import pytest

from tests.support import helpers


@pytest.mark.slow
def test_it_is_written(tmp_path, command):
    train = {"epochs": 1, "lr": {"loguniform": [1e-4, 1e-2]}}
    helpers.run_bare(helpers.small(train=train, search={"samples": 2, "scheduler": "none"}), tmp_path / "one")
    helpers.fill(tmp_path / "other", helpers.small(methods="lff", train={"epochs": 1}))
    status, printed, _ = command(
        "report", tmp_path / "one", tmp_path / "other", "--out", tmp_path / "both", "--tables-only"
    )
    assert status == 0
    assert "lff" in printed.lower()

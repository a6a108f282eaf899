"""Keys and training numbers as they were released. docs/development.md says what to do when one fails."""

import numpy as np
import pytest

from tests.pins import cases
from tests.support import helpers


def assert_as_pinned(name, found):
    """A later release may add metrics, so only the pinned ones are compared."""
    for metric, by_epoch in cases.pinned("numbers")[name].items():
        got, wanted = np.array(found[metric], float), np.array(by_epoch, float)  # None becomes NaN
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-12, err_msg=metric, strict=True)


def test_keys(tmp_path):
    assert cases.keys(tmp_path) == cases.pinned("keys")


@pytest.mark.parametrize("name", cases.ONE_WORKER)
def test_numbers(tmp_path, name):
    assert_as_pinned(name, cases.on_one_worker(name, tmp_path))


@pytest.mark.slow
@helpers.several_workers
def test_numbers_on_two_workers(tmp_path):
    for name, found in cases.on_two_workers(tmp_path).items():
        assert_as_pinned(name, found)

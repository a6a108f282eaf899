"""Which scores rest on a handful of images."""

import numpy as np
import pytest

from ncray.scoring import sizes
from ncray.scoring.factors import tied_cells
from ncray.scoring.names import Metric

SIZES = np.array([[200, 100, 50], [40, 3, 0]])  # Group b has three positives, and c none.


@pytest.mark.parametrize(
    ("metric", "few"),
    [
        ("auroc", []),
        ("acc_unbiased", []),
        ("test/acc_gap", []),
        ("test/specificity_gap", []),
        ("test/sensitivity/a", []),
        ("test/sensitivity/b", ["positives"]),
        ("test/auroc/c", ["positives"]),
        ("test/eq_odds_gap", ["positives"]),
        ("acc_aligned", ["images"]),
        ("acc_conflicting", []),
    ],
)
def test_only_the_images_that_a_score_rests_on_count(metric, few):
    assert sizes.few(Metric.parse(metric), SIZES, ["a", "b", "c"], tied_cells([0, 1], 3)) == few


def test_the_worst_cell_is_the_smallest_of_those_that_tie():
    assert sizes.worst_cell(SIZES, np.array([[200, 0, 50], [20, 0, 0]])) == 3
    assert sizes.worst_cell(SIZES, np.array([[200, 0, 50], [20, 1, 0]])) == 100

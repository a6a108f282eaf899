import itertools
import math

import numpy as np
import pytest
from scipy import stats

from ncray.analysis import statistics
from tests.support import golden

GOLDEN = golden.GOLDEN["seed_stats"]


def test_golden_values():
    a, b = GOLDEN["a"], GOLDEN["b"]
    differences = np.subtract(a, b).tolist()
    own, paired = statistics.estimate(a), statistics.estimate(differences)
    found = {
        "mean": own.mean,
        "std": own.std,
        "ci95": [own.mean - own.ci95, own.mean + own.ci95],
        "diff_mean": paired.mean,
        "diff_ci95": [paired.mean - paired.ci95, paired.mean + paired.ci95],
        "p_paired_t": statistics.paired_t(differences),
        "p_sign_flip": statistics.sign_flip(differences),
        "p_mann_whitney": statistics.mann_whitney(a, b),
        "p_holm": statistics.holm(GOLDEN["p_values"]),
    }
    assert found == {name: pytest.approx(value, rel=1e-9) for name, value in GOLDEN["expected"].items()}


@pytest.mark.parametrize("seed", range(12))
def test_exact_tests_agree_with_counting_every_case_ties_included(seed):
    random = np.random.default_rng(seed)
    a, b = (random.integers(-3, 5, random.integers(1, 7)) for _ in "ab")
    sums = [np.dot(signs, a) for signs in itertools.product([-1, 1], repeat=len(a))]
    assert statistics.sign_flip((a / 10).tolist()) == pytest.approx(np.mean(np.abs(sums) >= abs(a.sum())))

    ranks = stats.rankdata([*a, *b]) - (len(a) + len(b) + 1) / 2
    picks = np.abs([sum(pick) for pick in itertools.combinations(ranks, len(a))])
    p = statistics.mann_whitney((a / 10).tolist(), (b / 10).tolist())
    assert p == pytest.approx(np.mean(picks >= abs(ranks[: len(a)].sum())))


@pytest.mark.parametrize("n", [2, 10, 36, 60])
def test_agreement_with_scipy_at_any_number_of_seeds(n):
    a, b = np.random.default_rng(n).normal([[0.3], [0]], size=(2, n))
    t = stats.ttest_rel(a, b).pvalue
    assert statistics.paired_t((a - b).tolist()) == pytest.approx(t)
    exact = stats.mannwhitneyu(a, b, method="exact").pvalue
    assert statistics.mann_whitney(a.tolist(), b.tolist()) == pytest.approx(
        exact, abs=2e-3 * (n > 36) + 1e-12
    )
    if n >= 36:
        assert statistics.sign_flip((a - b).tolist()) == pytest.approx(t, abs=0.01)


@pytest.mark.parametrize("n", range(1, 8))
def test_the_least_p_is_that_of_the_clearest_scores(n):
    high = [10.0 + each for each in range(n)]
    assert statistics.sign_flip(high) == statistics.least_p_paired(n)
    assert statistics.mann_whitney(high, [0.0, 1.0, 2.0]) == pytest.approx(statistics.least_p_unpaired(n, 3))


def test_what_is_undefined_stays_so():
    assert math.isnan(statistics.paired_t([0.3 - 0.2, 0.2 - 0.1, 0.1]))  # equal but for rounding
    assert all(
        map(math.isnan, [statistics.paired_t([1]), statistics.sign_flip([]), *statistics.estimate([1])[2:]])
    )
    assert statistics.holm([0.6, math.nan, 0.01, 0.7]) == pytest.approx([1, math.nan, 0.03, 1], nan_ok=True)

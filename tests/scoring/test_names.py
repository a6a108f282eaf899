"""The table of scores, and the parser of metrics' names."""

import random

import numpy as np
import pytest

from ncray import InputError
from ncray.metrics import fairness
from ncray.scoring import names
from ncray.scoring.factors import Factor
from ncray.scoring.names import HIGHER, LOWER, UNRANKED, Metric
from ncray.scoring.scored import Grouping, Scored
from ncray.store.plan import group_keys

# Users name groups, attributes and outside sets, and may do so after a split or a score.
WORDS = group_keys(["female", "over 40 to 65", "a/b", "0.5", "Größe", "test", "auroc", "acc_gap", ""])
SPLITS = ("train", "val", "test", "site-b", "auroc_gap")
WITHOUT_A_ROW = ("nc1_layer3", "mask_size", "margin_gap")


def random_metrics(count=2000):
    draw = random.Random(0)
    for _ in range(count):
        score = draw.choice([*names.SCORES, *WITHOUT_A_ROW])
        attribute, group = draw.choice(WORDS), draw.choice(WORDS)
        is_across_groups = score in (*names.GAPS, *names.OF_CELLS)
        shapes = [(), (attribute,)] if is_across_groups else [(), ("", group), (attribute, group)]
        yield Metric(draw.choice(SPLITS), score, *draw.choice(shapes))


def test_a_name_is_parsed_into_the_parts_that_made_it():
    for metric in random_metrics():
        assert Metric.parse(str(metric)) == metric
        assert names.split_of(str(metric)) == metric.split
        assert Metric.parse(metric.score) == Metric("test", metric.score)


def test_any_text_is_parsed_without_losing_a_word():
    draw, words = random.Random(0), ["", "_gap", *WORDS, *names.SCORES]
    for _ in range(2000):
        given = draw.choices(words, k=draw.randint(2, 6))
        metric = Metric.parse("/".join(given))
        assert [*filter(None, str(metric).split("/"))] == [*filter(None, given)]


def test_the_names_accepted_of_predictions_are_those_that_they_give():
    draw = np.random.default_rng(0)
    labels_n, groups_n = np.arange(400) % 2, draw.integers(len(WORDS), size=400)
    groupings = dict.fromkeys(["", *WORDS], Grouping("any", dict(zip(WORDS, WORDS, strict=True)), groups_n))
    samples = (draw.normal(size=(400, 2)), labels_n, np.arange(400))
    factors = dict.fromkeys(WORDS, Factor(WORDS, range(len(WORDS)), aligned=[0, 1]))
    scored = Scored("test", *samples, 0.5, groupings, groups_n, aligned_k=[0, 1], factors=factors)
    given = set(scored.metrics())
    for metric in (each._replace(split="test") for each in random_metrics()):
        if metric in given:
            assert Metric.of_predictions(str(metric)) == metric
            assert np.isfinite(scored.value(metric)), metric
        else:
            with pytest.raises(InputError, match=r"there is no|unknown score"):
                Metric.of_predictions(str(metric))


def test_the_gaps_that_trials_record_are_marked_so():
    assert {name for name, row in names.GAPS.items() if row.recorded_on} == set(fairness.GAPS)


@pytest.mark.parametrize(
    ("name", "title", "direction", "unit"),
    [
        ("test/auroc_gap/sex", "AUROC gap", LOWER, "share"),
        ("test/brier_gap", "Brier score gap", LOWER, "number"),
        ("train/nc2_etf_means", "nc2_etf_means", LOWER, "number"),
        ("train/acc_biased", "acc_biased", HIGHER, "share"),
        ("train/acc_biased_gap", "acc_biased gap", LOWER, "share"),
        ("test/spectral_gap", "spectral gap", LOWER, "number"),
        ("test/nc1_bias_layer2", "nc1_bias_layer2", UNRANKED, "number"),
        ("train/mask_size/0", "mask_size", UNRANKED, "number"),
    ],
)
def test_a_score_without_its_own_row_is_read_by_its_name(name, title, direction, unit):
    facts = Metric.parse(name).facts
    assert (facts.title, facts.direction, facts.unit) == (title, direction, unit)

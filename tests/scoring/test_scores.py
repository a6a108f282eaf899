"""Seeded properties of the scores of stored predictions."""

import numpy as np
import pytest
import torch
from scipy.special import ndtr, softmax
from sklearn import metrics as sklearn

from ncray import InputError
from ncray.metrics.split_scores import score
from ncray.scoring import bootstrap, curves, cutoffs, sums
from ncray.scoring.names import Metric
from ncray.scoring.scored import Scored
from ncray.store.predictions import grouping

AUROC = Metric("test", "auroc")
each_case = pytest.mark.parametrize(("seed", "classes"), [(seed, 2 + seed % 3) for seed in range(6)])


def drawn(seed, classes, size=90):
    """Odd seeds repeat a few rows of logits, and so have many ties."""
    random = np.random.default_rng(seed)
    labels, groups = random.integers(classes, size=size), random.integers(classes, size=size)
    logits = random.normal(size=(size, classes)) + np.eye(classes)[labels]
    return logits[random.integers(12, size=size)] if seed % 2 else logits, labels, groups


def scored(logits, labels, groups, patients=None):
    classes = logits.shape[1]
    groupings = {"": grouping("group", list("abcd")[:classes], groups)}
    patients = np.arange(len(labels)) if patients is None else patients
    return Scored(
        "test", logits, labels, patients, 0.5 if classes == 2 else None, groupings, groups, range(classes)
    )


def values(model):
    return {str(metric): model.value(metric) for metric in model.metrics()}


@each_case
def test_scores_of_stored_predictions_equal_those_that_a_trial_records(seed, classes):
    arrays = drawn(seed, classes)
    recorded = score(*map(torch.tensor, arrays), classes, range(classes), by_group=True)
    wanted = recorded.overall | recorded.gaps
    for group, own in zip("abcd", recorded.by_group, strict=False):
        wanted |= {f"{name}/{group}": value for name, value in own.items()}
    del wanted["worst_group_size"]
    found = values(scored(*arrays))
    assert {name: found[f"test/{name}"] for name in wanted} == pytest.approx(wanted, abs=1e-12)


@each_case
def test_auprc_and_brier_are_scikit_learns(seed, classes):
    logits, labels, groups = drawn(seed, classes)
    found, probabilities = values(scored(logits, labels, groups)), softmax(logits, axis=1)
    ranking = logits[:, 1] - logits[:, 0] if classes == 2 else probabilities
    assert found["test/auprc"] == pytest.approx(sklearn.average_precision_score(labels, ranking), abs=1e-12)
    assert found["test/brier"] == pytest.approx(sklearn.brier_score_loss(labels, probabilities), abs=1e-12)


@each_case
def test_a_draw_scores_as_its_repeated_rows_do(seed, classes, monkeypatch):
    arrays, patients = drawn(seed, classes), np.arange(90) // 3
    counts = bootstrap.patient_draws(30)[:, :2]
    wanted = [values(scored(*(each.repeat(own[patients], axis=0) for each in arrays))) for own in counts.T]
    monkeypatch.setattr(sums, "_AT_ONCE", 2 * (4 if seed < 3 else 14))  # so that sums span several pieces
    model = scored(*arrays, patients)
    for metric in model.metrics():
        assert model.under(counts, metric) == pytest.approx([own[str(metric)] for own in wanted], nan_ok=True)


def test_a_score_without_the_samples_that_it_needs_is_undefined_and_left_out_of_gaps():
    labels, groups = np.array([0, 0, 0, 1, 0, 1, 1]), np.array([0, 0, 1, 1, 2, 2, -1])
    logits = np.stack([np.zeros(7), [-1, -1, -1, 1, 1, -1, 1]], axis=1)
    model = Scored("test", logits, labels, np.arange(7), 0.5, {"x": grouping("x", "abcd", groups)})
    found = values(model)
    assert [found[f"test/n/x/{group}"] for group in "abcd"] == [2, 2, 2, 0]
    assert np.isnan(
        [found[f"test/{name}/x/a"] for name in ("auroc", "auprc", "sensitivity", "ppv", "f1_tuned")]
    ).all()
    assert (found["test/specificity/x/a"], found["test/sensitivity_gap/x"]) == (1, 1)


@pytest.mark.parametrize("seed", range(20))
def test_a_cutoff_is_the_best_of_all_that_could_be_tried(seed):
    random = np.random.default_rng(seed)
    labels = np.append([0, 1], random.random(18) < 0.3)
    p1 = (0.7 * random.random(20) + 0.3 * labels * (seed % 4 > 0)).round(1 + seed % 2)

    def rates(cutoff):
        called = p1 >= cutoff
        f1 = 2 * (called & (labels == 1)).sum() / (called.sum() + labels.sum())
        return called[labels == 1].mean(), (~called)[labels == 0].mean(), f1

    every = np.array([rates(cutoff) for cutoff in [*p1, 2]])
    assert sum(rates(cutoffs.fit("youden", p1, labels))[:2]) == pytest.approx(every[:, :2].sum(1).max())
    assert rates(cutoffs.fit("f1", p1, labels))[2] == every[:, 2].max()
    for place, rate in enumerate(("sensitivity", "specificity")):
        for target in (0.5, 0.9, 1):
            found = rates(cutoffs.fit({rate: target}, p1, labels))
            assert found[place] >= target
            assert found[1 - place] == every[every[:, place] >= target, 1 - place].max()
    assert cutoffs.fit("youden", p1, labels * 0) is None


@pytest.mark.parametrize(
    "given", ["best", {"sensitivity": 90}, {"recall": 0.9}, {"specificity": True}, ["f1"], 0.5]
)
def test_a_wrong_operating_point_is_refused(given):
    with pytest.raises(InputError, match="operating_point should be youden, f1"):
        cutoffs.checked(given, "operating_point")


def test_the_area_under_the_drawn_roc_curve_is_the_auroc():
    logits, labels, groups = drawn(3, 2, size=400)
    hits = curves.roc(logits[:, 1] - logits[:, 0], labels)
    area = scored(logits, labels, groups).value(AUROC)
    assert np.trapezoid(hits, curves.FALSE_ALARMS) == pytest.approx(area, abs=2e-3)


@pytest.mark.slow
def test_intervals_over_patients_cover_the_truth_and_those_over_images_do_not():
    random, truth, studies = np.random.default_rng(0), ndtr(1 / np.sqrt(2)), 250
    units = {"patients": np.arange(100).repeat(4), "images": np.arange(400)}
    counts = {name: bootstrap.patient_draws(own.max() + 1) for name, own in units.items()}
    covered = dict.fromkeys(units, 0)
    for _ in range(studies):
        labels = (random.random(100) < 0.4).repeat(4).astype(int)
        noise = np.sqrt(0.8) * random.normal(size=100).repeat(4) + np.sqrt(0.2) * random.normal(size=400)
        for name, own in units.items():
            model = Scored("test", np.stack([0 * noise, labels + noise], axis=1), labels, own)
            found = bootstrap.interval(np.array([model.value(AUROC)]), model.under(counts[name], AUROC)[None])
            covered[name] += (found.low <= truth <= found.high) / studies
    assert 0.92 <= covered["patients"] <= 0.98
    assert covered["images"] < 0.8


def test_where_only_seeds_vary_the_interval_is_students():
    scores = np.array([0.70, 0.74, 0.75])
    found = bootstrap.interval(scores, scores[:, None].repeat(bootstrap.DRAWS, axis=1))
    half = 4.303 * scores.std(ddof=1) / np.sqrt(3)
    assert found == pytest.approx((3, 0.73, 0.73 - half, 0.73 + half), abs=1e-3)

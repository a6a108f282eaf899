import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics

import ncray
from ncray.metrics.accuracy import auroc
from ncray.metrics.fairness import GAPS
from ncray.metrics.neural_collapse import NAMES, collapse_by_group, collapse_over_workers
from ncray.metrics.probe import probe_auroc
from ncray.metrics.split_scores import score
from tests.support import helpers
from tests.support.golden import CASES, assert_golden, each_case, tensors

ACCURACIES = (
    "acc",
    "acc_balanced",
    "acc_unbiased",
    "acc_aligned",
    "acc_conflicting",
    "acc_worst_group",
    "auroc",
)


def golden_accuracy(case, logits):
    labels, groups = torch.tensor(case["labels"]), torch.tensor(case["groups"])
    return score(logits, labels, groups, int(groups.max()) + 1, case["aligned_group"]).overall


@each_case
def test_golden_collapse(case):
    got = ncray.metrics.collapse(
        np.array(case["features"], case["dtype"]), case["labels"], case["W"], case["bias"]
    )
    assert set(got) == {name for name in case["expected"] if name.startswith("nc")}
    assert_golden(case, got, NAMES)


@each_case
def test_golden_accuracy(case):
    features, _, weight, bias = tensors(case)
    assert_golden(case, golden_accuracy(case, features.double() @ weight.T + bias), ACCURACIES)


@each_case
@pytest.mark.parametrize("batch", [1, 2, 7, 33])
def test_golden_collapse_in_any_batches_and_order(case, batch):
    features, labels, weight, bias = tensors(case)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(batch))
    got = collapse_over_workers(features[order], labels[order], weight, bias, lambda sums: sums, batch)
    assert_golden(case, got, NAMES)


def members(groups):
    return torch.arange(int(groups.max()) + 1)[:, None] == groups


def assert_golden_by_group(case, got, collapse):
    assert len(got) == len(case["expected_by_group"])
    for group, wanted in case["expected_by_group"].items():
        names = [name for name in wanted if name.startswith("nc") == collapse]
        assert_golden(case | {"expected": wanted}, got[int(group)], names)


def fairness(logits, labels, groups):
    scores = score(logits, labels, groups, int(groups.max()) + 1, by_group=True)
    return scores.overall | scores.gaps, scores.by_group


@each_case
def test_golden_fairness(case):
    features, labels, weight, bias = tensors(case)
    overall, by_group = fairness(features.double() @ weight.T + bias, labels, torch.tensor(case["groups"]))
    assert_golden(case, overall, ("f1", "ece", *GAPS))
    assert_golden_by_group(case, by_group, collapse=False)


@each_case
@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_golden_collapse_by_group(case, batch):
    features, labels, weight, bias = tensors(case)
    among = members(torch.tensor(case["groups"]))
    got = collapse_by_group(features, labels, among, weight, bias, lambda sums: sums, batch)
    assert_golden_by_group(case, got, collapse=True)


@pytest.mark.parametrize("case", [case for case in CASES if "probe_auroc" in case["expected"]])
def test_golden_probe(case):
    features, groups = tensors(case)[0], torch.tensor(case["groups"])
    got = probe_auroc(features[::2], groups[::2], features[1::2], groups[1::2])
    assert got == pytest.approx(case["expected"]["probe_auroc"], abs=0.01)
    assert torch.equal(features, tensors(case)[0])


def test_the_probe_reads_several_groups_and_needs_two():
    groups = torch.tensor([0, 2, 3] * 5)
    features = torch.eye(4)[groups]
    assert probe_auroc(features, groups, torch.eye(4), torch.arange(4)) == 1
    assert probe_auroc(features, groups * 0, features, groups) is None


@pytest.mark.parametrize("seed", range(20))
def test_group_scores_agree_with_scikit_learn(seed):
    random, classes = torch.Generator().manual_seed(seed), 2 + seed % 3
    logits = torch.randn(90, classes, generator=random)
    labels, groups = (torch.randint(most, (90,), generator=random) for most in (classes, 3))
    overall, by_group = fairness(logits, labels, groups)
    average = "binary" if classes == 2 else "macro"
    wanted = [
        sklearn_metrics.f1_score(labels[own], logits[own].argmax(1), average=average)
        for own in members(groups)
    ]
    assert [scores["f1"] for scores in by_group] == pytest.approx(wanted)
    assert overall["f1_gap"] == pytest.approx(max(wanted) - min(wanted))
    assert overall["eq_odds_gap"] >= overall["tpr_gap"] >= 0


def test_a_group_without_positives_has_no_f1_though_it_has_false_alarms():
    logits = torch.tensor([[0.0, 1], [1, 0], [0, 1], [1, 0]])
    overall, (whole, lacking) = fairness(logits, torch.tensor([1, 0, 0, 0]), torch.tensor([0, 0, 1, 1]))
    assert whole == {"n": 2, "positives": 1, "acc": 1, "f1": 1, "tpr": 1, "fpr": 0, "auroc": 1}
    assert lacking == {"n": 2, "positives": 0, "acc": 0.5, "f1": None, "tpr": None, "fpr": 0.5, "auroc": None}
    assert [overall[name] for name in GAPS] == [0.5, None, None, None, 0.5, 0]


def check_golden_on_a_worker(dist, scratch):
    for case in CASES:
        features, labels, weight, bias = tensors(case)
        rows = len(labels)
        owners = {
            "at random": torch.randint(dist.world_size, (rows,), generator=torch.Generator().manual_seed(0)),
            "by class": labels % dist.world_size,
            "all on one": torch.ones_like(labels),
        }
        for owner in owners.values():
            own = owner == dist.rank
            assert_golden(
                case,
                collapse_over_workers(features[own], labels[own], weight, bias, dist.all_reduce, 5),
                NAMES,
            )
            among = members(torch.tensor(case["groups"]))[:, own]
            by_group = collapse_by_group(features[own], labels[own], among, weight, bias, dist.all_reduce, 5)
            assert_golden_by_group(case, by_group, collapse=True)
        logits = dist.all_gather(features[dist.shard(rows)].double() @ weight.T + bias, rows)
        assert_golden(case, golden_accuracy(case, logits), ACCURACIES)


@pytest.mark.slow
@helpers.several_workers
def test_golden_values_over_three_workers(tmp_path):
    helpers.on_workers(3, check_golden_on_a_worker, tmp_path)


def draw(seed):
    random = np.random.default_rng(seed)
    classes = random.integers(2, 7)
    width = random.integers(classes, 20)
    labels = np.concatenate([np.arange(classes), random.integers(classes, size=80)])
    features = 2 * random.normal(size=(classes, width))[labels] + random.normal(size=(len(labels), width))
    return features, labels, random.normal(size=(classes, width)), random.normal(size=classes)


@pytest.mark.parametrize("seed", range(20))
def test_collapse_ignores_rotation_scale_and_the_numbering_of_classes(seed):
    features, labels, weight, bias = draw(seed)
    random = np.random.default_rng(seed)
    rotation, _ = np.linalg.qr(random.normal(size=(features.shape[1],) * 2))
    renamed = random.permutation(len(weight))
    before = ncray.metrics.collapse(features, labels, weight, bias)
    after = ncray.metrics.collapse(
        8 * features @ rotation, np.argsort(renamed)[labels], weight[renamed] @ rotation / 8, bias[renamed]
    )
    assert after == pytest.approx(before | {"nc1_dist": 8 * before["nc1_dist"]}, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_nc1_is_the_textbook_trace(seed):
    features, labels, weight, _ = draw(seed)
    means = np.stack([features[labels == label].mean(0) for label in range(len(weight))])
    within = np.cov((features - means[labels]).T, bias=True)
    between = np.cov(means.T, bias=True)
    wanted = np.trace(within @ np.linalg.pinv(between, rcond=1e-10)) / len(means)
    assert ncray.metrics.collapse(features, labels, weight)["nc1"] == pytest.approx(wanted)


@pytest.mark.parametrize("seed", range(10))
def test_accuracy_agrees_with_scikit_learn(seed):
    features, labels, weight, _ = draw(seed)
    logits = features @ weight.T
    got = score(torch.tensor(logits), torch.tensor(labels), torch.arange(len(labels)) % 3, 3).overall
    assert got["acc"] == pytest.approx(sklearn_metrics.accuracy_score(labels, logits.argmax(1)))
    assert got["acc_balanced"] == pytest.approx(
        sklearn_metrics.balanced_accuracy_score(labels, logits.argmax(1))
    )
    assert got["acc_worst_group"] <= got["acc_unbiased"]


@pytest.mark.parametrize("seed", range(10))
def test_auroc_with_ties_agrees_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    logits, labels = random.integers(3, size=(40, 2)), random.integers(2, size=40)
    wanted = sklearn_metrics.roc_auc_score(labels, logits[:, 1] - logits[:, 0])
    assert auroc(torch.tensor(logits), torch.tensor(labels)).item() == pytest.approx(wanted)
    assert auroc(torch.tensor(logits), torch.zeros(40)).isnan()


@pytest.mark.parametrize("seed", range(10))
def test_auroc_of_several_classes_among_some_samples_agrees_with_scikit_learn(seed):
    random = torch.Generator().manual_seed(seed)
    logits = torch.randint(3, (200, 4), generator=random).double()
    labels, among = torch.randint(4, (200,), generator=random), torch.rand(200, generator=random) < 0.5
    wanted = sklearn_metrics.roc_auc_score(labels[among], logits[among].softmax(1), multi_class="ovr")
    assert auroc(logits, labels, among).item() == pytest.approx(wanted)


def test_worst_group_comes_with_its_size():
    logits = torch.tensor([[1.0, 0]] * 5)
    got = score(logits, torch.tensor([0, 0, 0, 1, 1]), torch.tensor([0, 0, 0, 0, 0]), 2, [0, 1]).overall
    assert (got["acc_worst_group"], got["worst_group_size"], got["acc_aligned"]) == (0, 2, 1)


@pytest.mark.parametrize("rows", [0, 4])
def test_fewer_than_two_classes_have_no_collapse(rows):
    got = ncray.metrics.collapse(np.ones((rows, 3)), np.zeros(rows, int), np.eye(3))
    assert got == dict.fromkeys(NAMES) | {"nc_classes": min(rows, 1)}


def test_constant_features_are_not_called_collapsed():
    got = ncray.metrics.collapse(np.full((10, 4), 0.1), [0] * 3 + [1] * 7, np.eye(2, 4))
    assert [got[name] for name in ("nc1", "nc2", "nc3", "nc1_trace_ratio", "nc1_cdnv")] == [None] * 5
    assert got["nc_rank"] == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_features_that_are_not_finite_null_everything_and_say_why(bad):
    features, labels, weight, _ = draw(0)
    features[3, 1] = bad
    with pytest.warns(UserWarning, match="not finite"):
        assert ncray.metrics.collapse(features, labels, weight) == dict.fromkeys(NAMES)


def test_a_live_layer_and_half_precision_features_are_accepted():
    layer, features = torch.nn.Linear(4, 2), torch.eye(4, dtype=torch.bfloat16)
    assert ncray.metrics.collapse(features, [0, 0, 1, 1], layer.weight, layer.bias)["nc2"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("labels", "weight", "bias", "cause"),
    [
        ([0, 1], np.eye(3), None, "3 labels"),
        ([0, 1, 3], np.eye(3), None, "from 0 to 2"),
        ([0, 1, -1], np.eye(3), None, "from 0 to 2"),
        ([0, 1, 0.5], np.eye(3), None, "whole numbers"),
        ([0, 1, 1], np.eye(3, 2), None, "weight K×d"),
        ([0, 1, 1], np.eye(3), [0, 0], "bias for each"),
    ],
)
def test_mismatched_arguments_are_named(labels, weight, bias, cause):
    with pytest.raises(ValueError, match=cause):
        ncray.metrics.collapse(np.eye(3), labels, weight, bias)

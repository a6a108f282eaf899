"""Scores from a guesser's marks, and the parts of the gradient."""

import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score
from torch.nn.functional import cross_entropy

from ncray.metrics.gradients import gradient_parts, pull_and_force
from ncray.metrics.guessed import guessed_accuracy, quality_of_marks
from tests.support import helpers


@pytest.mark.parametrize(("classes", "score"), [(2, 0), (3, 0.625)])
def test_two_classes_take_the_worst_cell_and_more_the_mean(classes, score):
    labels, guessed = torch.tensor([0, 0, 0, 1, 1, 1]), torch.tensor([0, 0, 1, 1, 1, 0])
    found = guessed_accuracy(torch.tensor([1, 1, 0, 1, 0, 1]), labels, labels != guessed, classes)
    assert found == {"acc_guessed": score, "guessed_least_cell": 1}


@pytest.mark.parametrize("seed", range(5))
def test_guessed_scores_equal_scikit_learns(seed):
    torch.manual_seed(seed)
    labels, (right, marked, true) = torch.randint(5, (60,)), torch.rand(3, 60) < 0.4
    cells = 2 * labels + marked
    with pytest.warns(UserWarning, match="not in y_true"):
        wanted = balanced_accuracy_score(cells, torch.where(right, cells, -1))
    assert guessed_accuracy(right, labels, marked, 7)["acc_guessed"] == pytest.approx(wanted)
    quality = [marked.double().mean().item(), precision_score(true, marked), recall_score(true, marked)]
    assert list(quality_of_marks(marked, true).values()) == pytest.approx(quality)


@pytest.mark.parametrize("seed", range(5))
def test_pull_and_force_add_up_to_the_gradient(seed):
    torch.manual_seed(seed)
    features, labels, among = torch.randn(30, 6), torch.randint(4, (30,)), torch.rand(30) < 0.5
    weight = torch.randn(4, 6, requires_grad=True)
    logits = features @ weight.T + torch.randn(30, 4)
    cross_entropy(logits[among], labels[among], reduction="sum").backward()
    pull, force = pull_and_force(features, logits.detach().softmax(1), labels, among)
    torch.testing.assert_close(pull + force, weight.grad)


def test_the_conflicting_share():
    logits, second = torch.tensor([[2.0, 0], [2, 0]]), torch.tensor([False, True])
    found = gradient_parts(torch.tensor([[3.0], [1]]), logits, second.long(), second)
    names = (
        "residual_aligned",
        "residual_conflicting",
        "conflicting_share",
        "pull_aligned",
        "force_conflicting",
    )
    wanted = [0.1192, 0.8808, 0.8808, 0.1192 * 3 / 2, 0.8808 / 2]
    assert [found[f"grad_{name}"] for name in names] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("etf_debias", {"alpha": 0}),
        ("etf_debias", {"alpha": 0, "target": "label"}),
        ("sd", {"enhance": "none"}),
        *((name, {}) for name in ("logit_adjust", "ula", "mat")),
    ],
)
def test_a_methods_offsets_give_its_training_loss(name, options):
    loop = helpers.loop(methods={"name": name, **options})
    method, batch = loop.method, helpers.batch(loop.sources["train"], torch.arange(64))
    logits = (
        torch.nn.functional.linear(method.features(batch.images), *method.head())
        + method.setup.offsets()[:64]
    )
    assert cross_entropy(logits, batch.labels).item() == pytest.approx(method.step(batch).item(), rel=1e-5)


def test_the_diagnostic_is_off_by_default_and_changes_no_other_number(tmp_path):
    off, on = (
        helpers.numbers(
            helpers.train(tmp_path / str(wanted), methods="logit_adjust", metrics={"gradients": wanted})
        )[-1]
        for wanted in (False, True)
    )
    assert {name: value for name, value in on.items() if "/grad_" not in name} == off
    assert on["train/grad_residual_aligned"] < on["train/grad_residual_aligned_plain"] / 2

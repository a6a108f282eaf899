"""Each method's loss against values worked out by hand."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from ncray.methods.etf_debias import simplex_primes
from tests import helpers


def started(name, ratio="90%", **options):
    """A method, and a batch for it."""
    loop = helpers.loop(methods={"name": name, **options}, bias_ratios=ratio)
    loop.method.phase = loop.phases[-1]
    return loop.method, loop.sources["train"].training_batch(torch.arange(64), torch.Generator())


def test_vanilla_with_zero_logits():
    method, batch = started("vanilla")
    for parameter in method.classifier.parameters():
        parameter.data.zero_()
    assert method.step(batch).item() == pytest.approx(math.log(10))


@pytest.mark.parametrize(("count", "aligned_loss"), [(2, 0.12693), (10, 1.37693)])
def test_primes_form_a_simplex(count, aligned_loss):
    primes = simplex_primes(count, 16, torch.Generator().manual_seed(0))
    gram = primes @ primes.T
    torch.testing.assert_close(gram, torch.full((count, count), -1 / (count - 1)).fill_diagonal_(1))
    assert cross_entropy(gram, torch.arange(count)).item() == pytest.approx(aligned_loss, abs=1e-5)


def test_etf_debias_is_the_papers_two_pass_formula():
    method, batch = started("etf_debias", alpha=0.3)
    features, primes = method.encoder(batch.own_images), method.primes[batch.groups]
    primed = method.classifier(torch.cat([features, primes], dim=1))
    unprimed = method.classifier(torch.cat([features, torch.zeros_like(primes)], dim=1))
    weight, bias = method.head()
    torch.testing.assert_close(method.features(batch.own_images) @ weight.T, unprimed)
    assert bias is None

    wanted = cross_entropy(primed, batch.labels) + 0.3 * cross_entropy(primed - unprimed, batch.groups)
    gradients = torch.autograd.grad(wanted, list(method.parameters()))
    torch.testing.assert_close(method.step(batch), wanted)
    torch.testing.assert_close([parameter.grad for parameter in method.parameters()], list(gradients))


def test_etf_debias_says_when_there_are_too_few_features(tmp_path):
    folder = helpers.train(tmp_path, methods="etf_debias", train={"model": {"widths": [8]}})
    assert "at least 10 features" in folder.result().reason

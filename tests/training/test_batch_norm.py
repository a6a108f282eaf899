"""A network that scores the training samples has the batch-norm statistics of its present weights."""

import copy

import pytest
import torch

from ncray.guessers.plain import Guesser
from ncray.methods.jtt import Jtt
from ncray.methods.lff_be import LfFBiasEnsemble
from ncray.plugin.batch_norm import batch_norms
from ncray.plugin.setup import Setup
from tests.support import helpers
from tests.support.helpers import small

FAST = {"model": "resnet20", "image_size": 4, "optimizer": "sgd", "lr": 0.1, "epochs": 1, "batch_size": 300}
SCORERS = {
    "jtt": {"methods": "jtt"},
    "lff_be": {"methods": {"name": "lff_be", "members": 2}},
    **{
        name: {"methods": {"name": "group_balance", "groups": "guessed"}, "guesser": name}
        for name in ("gce", "early", "subset", "twins")
    },
}


def mean_before_the_first_norm(network, images):
    network, seen = copy.deepcopy(network), []
    batch_norms(network)[0].register_forward_pre_hook(lambda norm, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        network.predict(images)
    return seen[0].mean(dim=(0, 2, 3))


@pytest.mark.parametrize("name", SCORERS)
def test_samples_are_scored_with_the_statistics_of_the_present_weights(tmp_path, monkeypatch, name):
    means, outputs = [], Setup.outputs

    def watched(setup, predict, *split):
        network = predict.__self__
        true = mean_before_the_first_norm(network, setup.train.inputs(slice(None)))
        means.append((batch_norms(network)[0].running_mean.clone(), true))
        return outputs(setup, predict, *split)

    monkeypatch.setattr(Setup, "outputs", watched)
    helpers.train(tmp_path, train=FAST, **SCORERS[name])
    assert means
    for used, true in means:
        torch.testing.assert_close(used, true, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "method", "changes"),
    [
        *(("resnet20", method, True) for method in ("jtt", "lff_be", "dpr")),
        *(("mlp", method, False) for method in ("jtt", "lff_be", "dpr")),
        ({"name": "resnet20", "freeze": True}, "dpr", False),
        ("resnet20", "lff", False),
    ],
)
def test_a_fix_for_batch_norm_trains_only_the_trials_that_have_it_again(monkeypatch, model, method, changes):
    def trial_and_guesser():
        (trial,) = helpers.plan(small(methods=method, train={"model": model}), prepare=True).trials()
        return [key for key in (trial.key, trial.guesser) if key]

    before = trial_and_guesser()
    for fixed in (Guesser, Jtt, LfFBiasEnsemble):
        monkeypatch.setattr(fixed, "batch_norm_revision", fixed.batch_norm_revision + 1)
    assert {old != new for old, new in zip(before, trial_and_guesser(), strict=True)} == {changes}

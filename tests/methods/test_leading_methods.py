"""The methods from DPR on, against values worked out by hand."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy

import ncray
from ncray.guessers.subset import highest_of_each_class
from ncray.guessers.twins import change_probability
from ncray.methods.afr import sample_weights
from ncray.methods.biascon import bias_contrastive
from ncray.methods.ccdb import cell_weights
from ncray.methods.dpr import disagreement
from ncray.methods.gerne import largest_beta
from ncray.methods.logit_correction import mixing_reach, partners
from ncray.methods.mat import offsets_of
from ncray.methods.ula import priors
from ncray.plugin import Guess, TrialError
from tests.methods.test_method_values import about, started
from tests.support import helpers
from tests.support.helpers import numbers, train


def guess(rows, labels):
    return Guess.of(torch.tensor(rows).log(), torch.tensor(labels))


FOUR = guess([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.2, 0.8]], [0, 0, 1, 1])


def test_dpr_draws_by_disagreement():
    weights = disagreement(guess([[0.99, 0.01], [0.1, 0.9], [0.11, 0.89]], [0, 1, 0]), 1)
    assert (weights / weights.sum()).tolist() == about([0.01, 0.10, 0.89])


def test_dpr_starts_from_the_guessers_weights_and_draws_its_errors():
    method, _ = started("dpr", "5%")
    method.begin_epoch(0)
    assert torch.equal(method.setup.outputs(method.network.predict), method.setup.guess.logits)
    confidence = method.setup.guess.confidence()
    assert confidence[method.order(torch.Generator().manual_seed(0))].mean() < confidence.mean()


def test_ccdb_gives_every_class_the_same_guesses():
    counts = torch.tensor([[90, 20], [10, 80]])
    assert (cell_weights(counts, noted=False) * counts).tolist() == [about([0.55] * 2), about([0.45] * 2)]
    noted = cell_weights(counts, noted=True) * counts
    assert noted.tolist() == [about([0.6111, 2.75]), about([4.5, 0.5625])]


def test_ccdb_keeps_the_surest_half_of_each_class():
    scores, labels = torch.tensor([1.0, 9, 5, 0, 2, 1, 7]), torch.tensor([0, 0, 0, 1, 1, 1, 1])
    assert highest_of_each_class(scores, labels, 0.5).nonzero()[:, 0].tolist() == [1, 2, 4, 6]


def test_ulas_priors():
    prior = priors(FOUR.joint())[0]
    assert prior.tolist() == about([0.6538, 0.3462])
    assert cross_entropy(prior.log(), torch.tensor(1)).item() == about(1.06087)


def test_ula_without_offsets_is_vanilla():
    (ula, batch), (vanilla, _) = started("ula", eta=0), started("vanilla")
    assert ula.loss(batch) == vanilla.loss(batch)


def test_mats_prior():
    assert offsets_of(FOUR, 1)[0].exp().tolist() == about([0.6099, 0.3901])


def test_afrs_weights():
    weights = sample_weights(torch.tensor([0.9, 0.9, 0.1, 0.5]), torch.tensor([0, 0, 0, 1]), 2)
    assert weights.tolist() == about([0.0734, 0.0734, 0.3634, 0.4899])


def test_afr_refits_the_head_alone_on_samples_that_it_did_not_train_on(tmp_path):
    rows = numbers(train(tmp_path, methods={"name": "afr", "steps": 20, "checks": 2}))[2:]
    assert len({row["train/nc1"] for row in rows}) == 1
    assert len({row["test/loss"] for row in rows}) == 3
    method, _ = started("afr")
    method.phase = method.phases(method.options, 3)[0]
    trained, held = set(method.order(None).tolist()), set(method.held_rows.tolist())
    assert (len(trained), len(held), len(trained | held)) == (880, 220, 1100)


def test_the_twins_change_labels_by_their_confidence():
    assert change_probability(torch.tensor([0.9, 0.5]), 2).tolist() == about([0.8, 0])


def test_xrms_cells_are_the_label_and_the_twins_error():
    method, _ = started("xrm", "5%")
    guessed = method.setup.guess
    assert torch.equal(method.cells_n % 2 == 1, guessed.conflicting)
    assert (guessed.conflicting >= (guessed.groups != guessed.labels)).all()
    assert sorted(method.order(torch.Generator()).tolist()) == list(range(1100))


def test_gernes_bound_is_refused_beyond():
    sizes = torch.tensor([[1791] + [1] * 9])
    assert largest_beta(sizes, 0.5) == about(1.2235)
    with pytest.raises(TrialError, match="allows a beta of at most 2"):
        started("gerne", "2%", beta=3)


def test_gerne_alternates_a_less_biased_and_a_biased_batch():
    method, batch = started("gerne", "20%", beta=-1)
    biased = cross_entropy(method.network(batch)[1::2], batch.labels[1::2])
    assert method.loss(batch).item() == about(biased.item())
    split, rows = method.setup.train, method.order(torch.Generator().manual_seed(0))
    conflicts = (split.groups != split.labels).float()
    assert [conflicts[rows[start::2]].mean() for start in (0, 1)] == pytest.approx([0.55, 0.2], abs=0.05)


def test_logit_correction_mixes_with_a_misjudged_sample_of_the_class():
    labels, guessed = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 0, 1, 1, 1, 0])
    chosen = partners(labels, guessed, torch.rand(6, 6, generator=torch.Generator().manual_seed(0)))
    assert chosen[:3].tolist() == [2, 2, 2]
    assert torch.equal(labels[chosen], labels)
    assert (mixing_reach(0.5), mixing_reach(3)) == (about(0.14325), 0.5)


def test_logit_correction_adds_the_prior_of_the_guess():
    method, batch = started("logit_correction", decay=0.999999)
    for parameter in method.network.classifier.parameters():
        parameter.data.zero_()
    method.joint_sk.copy_(torch.tensor([0.98, 0.02] + [0] * 8))
    method.biased_optimiser.minimise = lambda loss: 0
    loss = method.step(batch[batch.labels == 1])
    assert loss.item() == pytest.approx(3.90724, abs=2e-3)  # The other eight classes have the floor.


@pytest.mark.parametrize(("groups", "loss"), [([0, 0, 1, 1], math.log(3)), ([1, 1, 1, 1], 0)])
def test_biascons_contrast(groups, loss):
    found = bias_contrastive(torch.ones(4, 1), torch.zeros(4), torch.tensor(groups), 0.07)
    assert found.item() == about(loss)


def test_biascons_head_can_have_the_gradient_that_balance_takes_away():
    def gradients(**options):
        method, batch = started("biascon", "5%", **options)
        method.loss(batch).backward()
        return method.network.classifier.weight.grad, method.network.encoder.layers[0].weight.grad

    (head, encoder), (whole_head, same_encoder) = gradients(), gradients(balance_head=False)
    torch.testing.assert_close((100 * head, encoder), (whole_head, same_encoder))


def test_biascon_sees_each_sample_once_and_capped_draws_in_pairs():
    method, _ = started("biascon", "5%")
    rows = method.order(torch.Generator().manual_seed(0))
    assert sorted(rows[::2].tolist()) == list(range(1100))
    assert torch.equal(rows[1::4], rows[3::4])
    assert method.weights_n.max() / method.weights_n.min() == about(10)


@pytest.mark.parametrize("name", ["etf_debias", "logit_adjust", "group_balance", "group_dro", "end", "gerne"])
def test_guessed_groups_stand_in_for_bias_labels(name):
    method, batch = started(name, "5%", groups="guessed")
    method.order(None)
    method.step(batch)
    assert torch.equal(batch.groups, method.setup.guess.groups[:64])
    assert not method.setup.train.groups_were_read
    given, true = (
        helpers.resolve(helpers.small(methods={"name": name, "groups": word})) for word in ("given", True)
    )
    assert given[0].trials == true[0].trials == helpers.resolve(helpers.small(methods=name))[0].trials


def test_a_tie_is_refused_with_guessed_groups():
    with pytest.raises(ncray.InputError, match="tie would be ignored"):
        helpers.settings(methods={"name": "etf_debias", "groups": "guessed", "tie": {0: 0}})

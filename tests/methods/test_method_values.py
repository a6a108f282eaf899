"""Each method's loss against values worked out by hand."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import ncray
from ncray.methods import METHODS
from ncray.methods.difficulty import RelativeDifficulty, generalised
from ncray.methods.end import regularisers
from ncray.methods.etf_debias import simplex_primes
from ncray.methods.group_balance import balancing_weights
from ncray.methods.logit_adjust import log_priors
from ncray.methods.selecmix import contrastive_loss, partners
from tests.support import helpers


def started(name, ratio="90%", **options):
    """A method, and a batch for it."""
    loop = helpers.loop(methods={"name": name, **options}, bias_ratios=ratio)
    loop.method.phase = loop.phases[-1]
    return loop.method, helpers.batch(loop.sources["train"], torch.arange(64))


def reaches(loss, *parameters):
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


def about(value):
    return pytest.approx(value, abs=1e-4)


def test_vanilla_with_zero_logits():
    method, batch = started("vanilla")
    for parameter in method.network.classifier.parameters():
        parameter.data.zero_()
    assert method.step(batch).item() == pytest.approx(math.log(10))


@pytest.mark.parametrize(("count", "aligned_loss"), [(2, 0.12693), (10, 1.37693)])
def test_primes_form_a_simplex(count, aligned_loss):
    primes = simplex_primes(count, 16, torch.Generator().manual_seed(0))
    gram = primes @ primes.T
    torch.testing.assert_close(gram, torch.full((count, count), -1 / (count - 1)).fill_diagonal_(1))
    assert cross_entropy(gram, torch.arange(count)).item() == pytest.approx(aligned_loss, abs=1e-5)


def test_etf_debias_is_the_papers_two_pass_formula():
    method, batch = started("etf_debias", alpha=0.3, target="tie")
    features, primes = method.encoder(batch.own_inputs), method.primes[batch.groups]
    primed = method.classifier(torch.cat([features, primes], dim=1))
    unprimed = method.classifier(torch.cat([features, torch.zeros_like(primes)], dim=1))
    weight, bias = method.head()
    torch.testing.assert_close(method.features(batch.own_inputs) @ weight.T, unprimed)
    assert bias is None

    wanted = cross_entropy(primed, batch.labels) + 0.3 * cross_entropy(primed - unprimed, batch.groups)
    gradients = torch.autograd.grad(wanted, list(method.parameters()))
    torch.testing.assert_close(method.step(batch), wanted)
    torch.testing.assert_close([parameter.grad for parameter in method.parameters()], list(gradients))


def test_etf_debias_says_when_there_are_too_few_features(tmp_path):
    folder = helpers.train(tmp_path, methods="etf_debias", train={"model": {"widths": [8]}})
    assert "at least 10 features" in folder.result().reason


def test_generalised_cross_entropy():
    logits = torch.zeros(1, 2, requires_grad=True)
    loss = generalised(cross_entropy(logits, torch.tensor([0])), q=0.7)
    assert (loss.item(), torch.autograd.grad(loss, logits)[0][0, 0].item()) == about((0.29868, -0.21545))


def weigh(difficulty, index, biased, debiased):
    batch = SimpleNamespace(index=torch.tensor(index), labels=difficulty.labels_n[index])
    return difficulty(batch, torch.tensor(biased), torch.tensor(debiased)).tolist()


def test_loss_tables_start_at_the_first_loss_and_then_average():
    difficulty = RelativeDifficulty(torch.tensor([0]), 1, decay=0.7)
    for loss, wanted in ((2.0, 2.0), (1.0, 1.7)):
        weigh(difficulty, [0], [loss], [loss])
        assert difficulty.averages_2n[:, 0].tolist() == about([wanted, wanted])


def test_weights_use_the_whole_tables_maximum_within_each_class():
    difficulty = RelativeDifficulty(torch.tensor([0, 0, 1, 2]), 3, decay=0.7)
    assert weigh(difficulty, [1, 2], [2.0, 50.0], [1.0, 9.0]) == about([0.5, 0.5])
    assert weigh(difficulty, [0], [0.1], [0.5]) == about([0.0909])
    assert weigh(difficulty, [3], [0.0], [0.0]) == [0]


def test_lffs_weighted_term_leaves_the_biased_network_alone():
    method, batch = started("lff")
    assert reaches(method.loss(batch), *method.biased.parameters())
    method.biased_loss = lambda batch, losses: 0
    assert not reaches(method.loss(batch), *method.biased.parameters())


def test_bias_ensemble_keeps_what_most_members_are_sure_of():
    method, batch = started("lff_be")
    for sure in zip((0.995, 0.999, 0.991, 0.5, 0.98), (0.995, 0.999, 0.98, 0.5, 0.98), strict=True):
        probabilities = torch.zeros(1100, 10)
        probabilities[[0, 1], batch.labels[:2]] = torch.tensor(sure)
        method.setup.probabilities = lambda network, given=probabilities: given
        method._vote()
    assert method.has_majority(method.votes_n[:2]).tolist() == [True, False]
    assert method.biased_loss(batch, torch.arange(3.0, 67)).item() == 3
    assert method.diagnostics()["mask_size"] == 1
    assert "lacks whole classes" in method.caveat()


def test_an_empty_mask_gives_no_nan_and_is_reported(tmp_path, command):
    folder = helpers.fill(tmp_path, helpers.small(methods="lff_be"))
    rows = helpers.numbers(folder.trial(next(folder.plan().trials()).key))
    assert ["test/acc" in row for row in rows] == [False] * 5 + [True] * 3
    assert rows[-1]["train/mask_size"] == 0
    assert (
        "lff_be on colored_digits, in 1 trial: the BiasEnsemble mask is empty"
        in command("report", tmp_path, "--tables-only")[1]
    )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_end_regularisers_in_any_order(order):
    unit, groups = torch.tensor([[1.0, 0], [1, 0], [0, 1]])[list(order)], torch.tensor([0, 0, 1])[list(order)]
    assert regularisers(unit, torch.zeros(3), groups, 2) == (1, 0.5)


def test_end_sums_before_the_absolute_value_and_gives_0_without_pairs():
    unit, same = torch.tensor([[1.0, 0], [1, 0], [-1, 0]]), torch.zeros(3, dtype=torch.long)
    assert [term.item() for term in regularisers(unit, same, same, 1)] == about([1 / 3, 0])


@pytest.mark.parametrize("length", [1, 8])
def test_end_trains_and_predicts_on_features_of_one_length(length):
    method, batch = started("end", length=length, alpha=0, beta=0)
    features = method.features(batch.own_inputs)
    torch.testing.assert_close(features.norm(dim=1), torch.full([64], float(length)))
    predicted = method.network.classifier(features)
    torch.testing.assert_close(method.loss(batch), method.setup.cross_entropy(predicted, batch.labels))


def test_sd_predicts_the_average_over_its_shortcuts():
    method, batch = started("sd")
    features, (weight, bias) = method.features(batch.own_inputs), method.head()
    each = [features @ method.image_weight.T + method.shortcut_weight @ vector for vector in method.shortcuts]
    torch.testing.assert_close(features @ weight.T + bias, torch.stack(each).mean(0))


def test_sds_second_update_leaves_the_image_path_alone():
    (both, batch), (first_only, _) = started("sd"), started("sd", enhance="none")
    assert not reaches(both.enhancement(batch), both.image_weight, *both.encoder.parameters())
    both.step(batch)
    first_only.step(batch)
    assert torch.equal(both.image_weight, first_only.image_weight)
    assert not torch.equal(both.shortcuts, first_only.shortcuts)


def test_disent_with_the_identity_for_a_swap_doubles_its_loss(monkeypatch):
    (swapping, batch), (before, _) = started("disent"), started("disent")
    before.phase = before.phases(before.options, 10)[0]
    monkeypatch.setattr(torch, "randperm", lambda count, **_: torch.arange(count))
    assert swapping.step(batch).item() == about(2 * before.step(batch).item())


def test_each_of_disents_heads_trains_its_own_encoder():
    method, batch = started("disent")
    encoders = (method.encoder, method.bias_encoder)
    terms = method.cross_entropies(*map(batch.encode, encoders), batch.labels, batch.labels)
    reached = [[reaches(term.sum(), *encoder.parameters()) for encoder in encoders] for term in terms]
    assert reached == [[True, False], [False, True]]


def test_disents_swap_and_cuts_scale_with_the_run(tmp_path):
    stopping = {"monitor": "train/objective", "patience": 50}
    folder = helpers.train(tmp_path, methods="disent", train={"epochs": 10}, early_stopping=stopping)
    assert [record["last_phase"] for record in folder.history()] == [False] * 2 + [True] * 8
    rows = helpers.numbers(folder)
    assert [1e3 * row["train/lr"] for row in rows] == about([1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125])
    assert rows[-1]["train/nc1_intrinsic"] != rows[-1]["train/nc1"]


def test_selecmix_partners():
    similarities, labels = torch.tensor([1, 0.9, 0.2, -0.3, -0.1]).expand(5, 5), torch.tensor([0, 0, 0, 1, 1])
    assert [partners(similarities, labels, 2, torch.tensor(same))[0] for same in (True, False)] == [2, 4]
    assert partners(similarities, torch.zeros(5).long(), 2, torch.tensor(False)).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("labels", "wanted"), [([0, 0, 0], 0.29868), ([0, 0, 1], 0.29868 * 2 / 3), ([0], 0)])
def test_selecmix_contrastive_loss(labels, wanted):
    unit = torch.ones(len(labels), 1)
    assert contrastive_loss(unit, torch.tensor(labels), temperature=0.2, q=0.7).item() == about(wanted)


def test_selecmix_trains_on_the_mixture_with_the_partners_label():
    method, pool = started("selecmix")
    batch, partner = pool[:32], pool[torch.arange(63, 31, -1)]
    mixed = 0.25 * pool.own_inputs[:32] + 0.75 * pool.own_inputs[32:].flip(0)
    wanted = cross_entropy(method.base.network.predict(mixed), pool.labels[32:].flip(0))
    wanted += contrastive_loss(method._embed(batch), batch.labels, 0.2, 0.7)
    assert method._update(batch, partner, torch.full((32,), 0.25)).item() == about(wanted.item())


def test_selecmix_can_have_another_auxiliary_network():
    auxiliary = [None, "ResNet-20", {"name": "mlp", "widths": [7, 7]}]
    cells = helpers.resolve(helpers.small(methods={"name": "selecmix", "auxiliary_model": auxiliary}))
    assert ["workers" in cell.identity for cell in cells] == [False, True, False]
    assert [started("selecmix", auxiliary_model=model)[0].auxiliary.width for model in auxiliary] == [
        100,
        64,
        7,
    ]


def test_balancing_weights_count_the_cells_that_exist():
    assert balancing_weights(torch.tensor([0] * 99 + [5]))[-2:].tolist() == pytest.approx(
        [0.505, 50], abs=1e-3
    )


@pytest.mark.parametrize("name", ["group_balance", "group_dro"])
def test_balanced_sampling_draws_conflicting_cells_as_often_as_aligned_ones(name):
    method, _ = started(name, "20%")
    rows, train = method.order(torch.Generator().manual_seed(0)), method.setup.train
    assert (train.labels[rows] != train.groups[rows]).float().mean().item() == pytest.approx(0.9, abs=0.03)


def test_group_dro_step():
    method, _ = started("group_dro", eta=math.log(3))
    method.log_q, method.adjustments_g = torch.tensor([0.5, 0.5]).log(), 0
    assert method.robust_loss(torch.tensor([0.5, 1.5]), torch.tensor([0, 0])).item() == about(0.75)
    assert method.log_q.exp().tolist() == about([0.75, 0.25])


def test_group_dro_gives_empty_cells_no_weight():
    method, batch = started("group_dro", "0%")
    assert method.step(batch).isfinite()
    assert method.log_q.exp().count_nonzero() == 10


def test_logit_adjustment_with_an_asymmetric_table():
    offsets = log_priors(torch.tensor([[99, 30, 0], [1, 70, 0]]), smoothing=0)
    assert cross_entropy(offsets[[0, 0]], torch.tensor([0, 1]), reduction="none").tolist() == about(
        [0.01005, 4.60517]
    )
    assert offsets.isfinite().all()


def test_jtt_repeats_its_errors():
    data = helpers.digits()
    data.splits["train"] = data.splits["train"].subset(np.arange(10))
    method = helpers.loop(data=data, methods={"name": "jtt", "copies": 5}).method
    assert "no errors" in method.caveat()
    method.wrong_n[[3, 7]] = True
    assert method.order(torch.Generator()).bincount().tolist() == [1, 1, 1, 6, 1, 1, 1, 6, 1, 1]


@pytest.mark.parametrize(("errors", "rows"), [(0, 0), (2, 2 * 51), (30, 270), (40, 240), (200, 400)])
def test_jtts_errors_fill_at_most_half_an_epoch_but_get_from_1_to_50_copies(errors, rows):
    data = helpers.digits()
    data.splits["train"] = data.splits["train"].subset(np.arange(300))
    method = helpers.loop(data=data, methods={"name": "jtt", "copies": None}).method
    method.wrong_n[:errors] = True
    assert (method.order(torch.Generator()) < errors).sum() == rows


def test_jtt_trains_a_fresh_network_on_a_fresh_schedule(tmp_path):
    train = {"schedule": {"name": "step", "every": 1}}
    loop = helpers.loop(tmp_path / "a", methods={"name": "jtt", "copies": 0}, train=train)
    vanilla = helpers.loop(tmp_path / "b", train=train)
    for each in (loop, vanilla):
        each.method.order = lambda generator: torch.arange(1100)
        each.run()
    first, *second = helpers.numbers(loop.folder)
    assert "test/acc" not in first
    assert all(0 < row.pop("train/error_set_size") < 1100 for row in second)
    assert second == helpers.numbers(vanilla.folder)


def test_dfr_folds_its_scaling_into_the_head_and_keeps_vanillas_features(tmp_path):
    loop, fits = helpers.loop(tmp_path / "a", methods={"name": "dfr", "draws": 1}), []
    refit = loop.method._refit
    loop.method._refit = lambda *samples: fits.append((samples[0], *refit(*samples))) or fits[-1][1:]
    loop.run()
    ((standardised, c, weight, bias),) = fits
    folded = loop.method.network.predict(loop.sources["val"].inputs(slice(0, 300)))
    torch.testing.assert_close(folded.double(), standardised @ weight.T + bias, atol=1e-3, rtol=1e-3)
    assert c == 1

    *before, refitted = helpers.numbers(loop.folder)
    assert before == helpers.numbers(helpers.train(tmp_path / "b"))
    assert refitted["train/nc1"] == before[-1]["train/nc1"]
    assert refitted["train/nc3"] != before[-1]["train/nc3"]


def test_dfr_tunes_its_penalty_on_large_cells_and_has_two_rows_for_two_classes():
    labels, generator = torch.arange(160) % 2, torch.Generator().manual_seed(0)
    features = torch.randn(160, 60, generator=generator, dtype=torch.float64)
    features[:, 0] += 3 * labels - 1.5  # the other 59 are noise, which a stronger penalty ignores
    c, weight, _ = started("dfr", draws=1)[0]._refit(features, labels, torch.arange(160) % 4)
    assert c < 1
    assert torch.equal(weight[0], -weight[1])
    assert weight[1, 0] > 0


@pytest.mark.slow
def test_a_method_that_cannot_apply_is_skipped_with_the_reason(tmp_path, command):
    sweep = helpers.small(methods=["etf_debias", "dfr"], validation="none")
    helpers.fill(tmp_path / "out", sweep, lambda trial: not trial.cell.skipped)
    (tmp_path / "sweep.yaml").write_text(str(sweep))
    for flags in (["--dry-run"], []):
        status, output, error = command("run", tmp_path / "sweep.yaml", "--out", tmp_path / "out", *flags)
        assert status == 0
        assert "1 already done, 0 to run, 1 skipped" in error
        assert "dfr is skipped on colored_digits: it trains on the validation split" in error
        assert all(
            word in output for word in ("skipped", "etf_debias†", "dfr‡", "‡ Trains on the validation")
        )
    assert 'skipped,,0,"it trains on' in (tmp_path / "out" / "results.csv").read_text()


CHANGES = {
    "lff": {"q": 0.3, "decay": 0.1},
    "lff_be": {
        "q": 0.3,
        "decay": 0.1,
        "members": 2,
        "member_share": 0.5,
        "member_steps": 9,
        "confidence": 0.2,
    },
    "end": {"alpha": 1, "beta": 1, "length": 8},
    "sd": {"enhance": "bias", "unit_length": True},
    "disent": {
        "q": 0.3,
        "decay": 0.1,
        "lambda_dis": 0,
        "lambda_swap": 3,
        "swap_after": 0.6,
        "lr_factor": 0.1,
        "lr_every": 9,
    },
    "selecmix": {
        "q": 0.3,
        "decay": 0.1,
        "base": "vanilla",
        "temperature": 1,
        "auxiliary_lr": 0.1,
        "auxiliary_model": {"name": "mlp", "widths": [9]},
    },
    "etf_debias": {"alpha": 0.1, "target": "label"},
    "group_balance": {"by": "weighting"},
    "logit_adjust": {"smoothing": 9},
    "group_dro": {"eta": 1, "adjustment": 9},
    "jtt": {"first_share": 1, "copies": 2},
    "dfr": {"c": 0.1, "draws": 2},
}
BRIEF = {
    "lff_be": {"members": 1, "member_share": 1, "confidence": 0.12},
    "selecmix": {"base": "lff"},
    "jtt": {"copies": 1},
    "dfr": {"draws": 1},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_every_option_changes_the_outcome(tmp_path, name):
    def outcome(folder, **options):
        method = {"name": name} | BRIEF.get(name, {}) | options
        data = helpers.digits(validation="biased", ratio=0.2)  # uneven cells, so that DFR's draws differ
        loop = helpers.loop(tmp_path / folder, data, methods=method)
        loop.run()
        return helpers.numbers(loop.folder)[-1]["test/loss"]

    # These need other data. test_fairness.py, test_leading_methods.py and test_fair_baselines.py have them.
    elsewhere = {"tie", "groups", "settings"}
    assert set(CHANGES[name]) == set(METHODS[name].Options.model_fields) - elsewhere
    usual = outcome("usual")
    assert [
        option for option, value in CHANGES[name].items() if outcome(option, **{option: value}) == usual
    ] == []


def test_a_plateau_schedule_does_not_take_a_new_phases_loss_for_a_setback(tmp_path):
    train = {"epochs": 8, "schedule": {"name": "plateau", "patience": 1}}
    rows = helpers.numbers(
        helpers.train(tmp_path, methods={"name": "disent", "swap_after": 0.7}, train=train)
    )
    assert rows[6]["train/objective"] > rows[5]["train/objective"]
    assert rows[7]["train/lr"] == 1e-3


def test_dfr_shows_its_refit_whatever_the_rule(tmp_path):
    helpers.fill(tmp_path, helpers.small(methods={"name": "dfr", "draws": 1}, select="train/objective"))
    assert ncray.load(tmp_path).results["epoch"].tolist() == [4]


@pytest.mark.parametrize("pooled", [1, 64, 65, 127, 256])
def test_selecmix_never_exceeds_the_batch_size(pooled):
    sizes = [rows.stop - rows.start for rows in started("selecmix")[0]._batches(pooled)]
    assert sum(sizes) == pooled
    assert max(sizes) <= 64


def test_etf_debias_takes_the_tied_class_for_its_target_not_the_groups_number():
    data = helpers.digits().with_groups(tuple("0123456789"), aligned=(*range(1, 10), 0))
    loop = helpers.loop(data=data, methods="etf_debias")
    assert loop.method.tied_classes.tolist() == [9, *range(9)]

"""`train.class_weights`."""

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn.functional import cross_entropy

from ncray.methods import METHODS
from ncray.plugin import Vanilla
from ncray.training.epoch import train_epoch
from tests.support import helpers
from tests.support.variants import VARIANTS

BALANCED = {"class_weights": "balanced"}


def uneven():
    data = helpers.digits()
    train = data.splits["train"]
    data.splits["train"] = train.subset(np.flatnonzero(train.labels[:300] <= np.arange(300) % 10))
    return data


def test_the_weights_are_scikit_learns():
    data = uneven()
    method, labels = helpers.loop(data=data, train=BALANCED).method, data.splits["train"].labels
    batch = helpers.batch(method.setup.train, torch.arange(50))
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(10), y=labels)).float()
    wanted = cross_entropy(method.network(batch), batch.labels, weights, reduction="sum") / 50
    assert method.loss(batch).item() == pytest.approx(wanted.item(), rel=1e-6)


@pytest.mark.parametrize("name", [method.name for method in METHODS])
def test_a_method_trains_differently_with_them_or_says_that_it_takes_none(name):
    plain, weighted = (helpers.plan(helpers.small(methods=name, train=train)) for train in ({}, BALANCED))
    takes_none = name not in (
        "vanilla",
        "lff",
        "lff_be",
        "end",
        "sd",
        "disent",
        "etf_debias",
        "jtt",
        "dfr",
        "afr",
    )
    assert (f"{name} trains without class weights" in str(weighted.notes)) == takes_none
    has_guesser = bool(plain.cells[0].guessers)  # That keeps the weights.
    assert (plain.cells[0].trials == weighted.cells[0].trials) == (takes_none and not has_guesser)
    objectives = set()
    for train in () if takes_none else ({}, BALANCED):
        loop = helpers.loop(data=uneven(), methods=VARIANTS[name], train=train)
        loop.method.phase = loop.phases[0 if name in ("dfr", "afr") else -1]
        objectives.add(train_epoch(loop.steps, 1)["train/objective"])
    assert len(objectives) == (0 if takes_none else 2)


def test_a_subclass_with_its_own_loss_must_declare_them_itself():
    class SameLoss(Vanilla):
        pass

    class OwnLoss(Vanilla):
        def loss(self, batch): ...

    class Declared(OwnLoss):
        weighs_classes = True

    class Mixin:
        def step(self, batch): ...

    class Mixed(Mixin, SameLoss):
        pass

    assert [each.weighs_classes for each in (SameLoss, OwnLoss, Declared, Mixed)] == [
        True,
        False,
        True,
        False,
    ]


def test_a_method_that_takes_none_shares_the_guesser_of_one_that_does():
    with_them, without = helpers.resolve(
        helpers.small(methods=["vanilla", "dpr"], guesser=True, train=BALANCED)
    )
    assert with_them.guessers == without.guessers != helpers.resolve(helpers.small(methods="dpr"))[0].guessers

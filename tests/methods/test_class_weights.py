"""`train.class_weights`."""

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn.functional import cross_entropy

from ncray.methods import METHODS
from ncray.training.epoch import train_epoch
from tests.plugin.support import method, saved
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


CALLS = "def loss(self, batch): return {}(self.network(batch), batch.labels)"


@pytest.mark.parametrize(
    "body",
    [
        CALLS.format("self.setup.cross_entropy"),
        "def loss(self, batch): return super().loss(batch)",
        "def step(self, batch): return super().step(batch)",
    ],
)
def test_a_plugin_that_calls_for_them_gets_them_without_a_declaration(tmp_path, body):
    plugin = saved(tmp_path, method(body))
    folder = helpers.fill(
        tmp_path / "out", helpers.small(plugins=plugin, methods=["vanilla", "mine"], train=BALANCED)
    )
    vanilla, mine = (folder.trial(trial.key) for trial in folder.plan().trials())
    assert mine.settings()["train"]["class_weights"] == "balanced"
    assert (helpers.numbers(mine), mine.result().caveat) == (helpers.numbers(vanilla), None)


def test_a_plugin_whose_loss_takes_none_is_told_so(tmp_path):
    def sweep(more=""):
        code = method(CALLS.format("nn.functional.cross_entropy")) + more
        return helpers.small(plugins=saved(tmp_path, code), methods="mine", train=BALANCED)

    assert "mine trains without class weights" in str(helpers.plan(sweep()).notes)
    folder = helpers.fill(tmp_path / "out", sweep("def unused(setup): return setup.weighted"))
    (trial,) = folder.plan().trials()
    assert "it trains without class weights" in folder.trial(trial.key).result().caveat


def test_a_plugin_with_group_dros_loss_takes_no_class_weights_whatever_else_its_file_holds(tmp_path):
    code = method(CALLS.format("self.setup.cross_entropy"))
    code += "\nfrom ncray.methods.group_dro import GroupDro\nclass G(GroupDro): name = 'g'"
    sweep = helpers.small(plugins=saved(tmp_path, code), methods="g", train=BALANCED)
    assert "g trains without class weights" in str(helpers.plan(sweep).notes)


def test_a_method_that_takes_none_shares_the_guesser_of_one_that_does():
    with_them, without = helpers.resolve(
        helpers.small(methods=["vanilla", "dpr"], guesser=True, train=BALANCED)
    )
    assert with_them.guessers == without.guessers != helpers.resolve(helpers.small(methods="dpr"))[0].guessers

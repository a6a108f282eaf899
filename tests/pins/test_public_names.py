"""Every public name, as the manual spells it."""

import inspect

import pytest

import ncray
import ncray.cli
import ncray.plugin
from tests.support import helpers

NAMES = {
    ncray: "run load load_model Results Model InputError metrics __version__",
    ncray.metrics: "collapse",
    ncray.plugin: "Batch Encoder Method Options Setup Vanilla",
    ncray.cli: "main",
    ncray.Results: "predictions intervals",
    ncray.Model: "head features logits predict",
    ncray.plugin.Method: "step features head bias_labels order weighs_classes",
    ncray.plugin.Vanilla: "loss",
    ncray.plugin.Encoder: "batch_norm",
}


def lacking(owner, names):
    return [name for name in names.split() if not hasattr(owner, name)]


@pytest.mark.parametrize("owner", NAMES, ids=lambda owner: owner.__name__)
def test_names(owner):
    assert lacking(owner, NAMES[owner]) == []


def test_what_a_plugin_is_given():
    method = helpers.loop().method
    batch = method.setup.train.training_batch(method.order(None)[:4], None)
    assert lacking(method, "options setup network optimiser") == []
    assert lacking(method.setup, "classes groups device random encoder linear network optimiser") == []
    assert lacking(method.setup, "cross_entropy weighted") == []
    assert lacking(method.network, "encoder classifier") == []
    assert lacking(method.optimiser, "include minimise") == []
    assert lacking(batch, "labels groups index encode") == []


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (ncray.run, "sweep out data_root"),
        (ncray.load, "out"),
        (ncray.Results.predictions, "self trial split select"),
        (ncray.Results.intervals, "self metric baseline"),
        (ncray.load_model, "out trial early_stop data_root"),
        (ncray.metrics.collapse, "features labels weight bias"),
        (ncray.cli.main, "arguments"),
        (ncray.plugin.Setup.encoder, "self role"),
        (ncray.plugin.Setup.linear, "self inputs outputs role"),
        (ncray.plugin.Setup.network, "self role"),
        (ncray.plugin.Batch.encode, "self encoder"),
    ],
)
def test_arguments_keep_their_names_and_order(function, arguments):
    wanted = arguments.split()
    assert list(inspect.signature(function).parameters)[: len(wanted)] == wanted

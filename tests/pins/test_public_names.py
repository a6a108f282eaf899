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
    ncray.plugin: "Batch Encoder Method Options Setup Vanilla Phase TrialError TieOptions UserPath "
    "Transform Dataset Sample Guess GuessOptions GroupOptions AuthorsOptions Measure texts_of",
    ncray.cli: "main",
    ncray.Results: "predictions intervals features guesses candidates",
    ncray.Model: "head features logits predict preprocess",
    ncray.plugin.Method: "step features head bias_labels order weighs_classes batches_per_step phases "
    "begin_epoch diagnostics caveat feature_parts takes shapes_features",
    ncray.plugin.Guess: "groups probabilities confidence joint",
    ncray.plugin.Setup: "guess guesser_weights refresh_statistics",
    ncray.plugin.Vanilla: "loss",
    ncray.plugin.Encoder: "batch_norm feature_layers pooled takes",
    ncray.plugin.Dataset: "samples classes shortcut private input_kind",
}


def lacking(owner, names):
    return [name for name in names.split() if not hasattr(owner, name)]


@pytest.mark.parametrize("owner", NAMES, ids=lambda owner: owner.__name__)
def test_names(owner):
    assert lacking(owner, NAMES[owner]) == []


def test_what_a_plugin_is_given():
    method = helpers.loop().method
    batch = helpers.batch(method.setup.train, method.order(None)[:4])
    assert lacking(method, "options setup network optimiser log") == []
    assert lacking(method.setup, "classes groups device random encoder linear network optimiser") == []
    assert lacking(method.setup, "cross_entropy weighted epoch step settings train val generator") == []
    assert lacking(method.setup, "outputs probabilities cells cell_sizes tied_classes least_batch once") == []
    assert lacking(method.network, "encoder classifier predict") == []
    assert lacking(method.optimiser, "include minimise restart lr optimizer") == []
    assert lacking(batch, "labels groups index encode images inputs") == []


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (ncray.run, "sweep out data_root"),
        (ncray.load, "out"),
        (ncray.Results.predictions, "self trial split select"),
        (ncray.Results.intervals, "self metric baseline"),
        (ncray.Results.features, "self trial split layer"),
        (ncray.plugin.Measure.__call__, "self features logits labels groups"),
        (ncray.load_model, "out trial early_stop data_root"),
        (ncray.metrics.collapse, "features labels weight bias"),
        (ncray.cli.main, "arguments"),
        (ncray.plugin.Setup.encoder, "self role model"),
        (ncray.plugin.Setup.linear, "self inputs outputs role bias"),
        (ncray.plugin.Setup.outputs, "self function split"),
        (ncray.plugin.Sample, "id image label group split patient input groups"),
        (ncray.plugin.Phase, "name epochs has_model continues"),
        (ncray.plugin.Setup.network, "self role"),
        (ncray.plugin.Batch.encode, "self encoder images"),
    ],
)
def test_arguments_keep_their_names_and_order(function, arguments):
    wanted = arguments.split()
    assert list(inspect.signature(function).parameters)[: len(wanted)] == wanted

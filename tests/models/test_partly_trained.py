"""Models between frozen and fully trained, and the methods that they leave nothing to do."""

import pytest
import torch

import ncray
from ncray.models import MODELS
from tests.support import helpers, kinds
from tests.support.helpers import numbers, small, train, weights

FROZEN = {"name": "mlp", "freeze": True}


def test_a_neck_lets_collapse_move_and_shares_the_frozen_features(tmp_path, cache):
    head_only = numbers(train(tmp_path / "a", train={"model": FROZEN}))
    entries = set((cache / "features").iterdir())
    with_neck = numbers(train(tmp_path / "b", train={"model": FROZEN | {"neck": [32, 16]}}))
    assert head_only[0]["train/nc1"] == head_only[-1]["train/nc1"]
    assert with_neck[0]["train/nc1"] != with_neck[-1]["train/nc1"]
    assert set((cache / "features").iterdir()) == entries
    assert weights(helpers.TrialFolder(tmp_path / "b"))["network.classifier.weight"].shape == (10, 16)


def test_only_the_excepted_layer_changes_even_in_its_statistics(tmp_path):
    model = {"name": "resnet18", "freeze": {"except": "layer4"}}
    recipe = {"model": model, "epochs": 1, "batch_size": 1100, "weight_decay": 0.1}
    loop = helpers.loop(tmp_path, train=recipe, keep="none", metrics={"every": 9})
    before = {name: tensor.clone() for name, tensor in loop.method.network.encoder.state_dict().items()}
    loop.method.train().step(helpers.batch(loop.sources["train"], torch.arange(16)))
    changed = [
        name
        for name, tensor in loop.method.network.encoder.state_dict().items()
        if not tensor.equal(before[name])
    ]
    assert {name.split(".")[2] for name in changed} == {"layer4"}
    assert "encoder.net.layer4.0.bn1.running_mean" in changed


def test_a_list_of_widths_or_layers_is_one_value_and_a_list_of_those_an_axis():
    model = {"name": "mlp", "neck": [None, [8, 4]], "freeze": [True, {"except": ["layers.4", "layers.2"]}]}
    found = [cell.settings["train"]["model"] for cell in helpers.resolve(small(train={"model": model}))]
    assert [each.get("neck") for each in found] == [None, None, [8, 4], [8, 4]]
    assert [each["freeze"] for each in found[:2]] == [True, {"except": ["layers.2", "layers.4"]}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": {"except": "layer9"}}, "no layer layer9 with weights. It has layers, layers.0"),
        ({"freeze": {"but": "layers.0"}}, "should be true, false or like"),
        ({"neck": [0]}, "neck.0: should be greater than 0"),
    ],
)
def test_a_wrong_option_is_refused_in_the_plan(options, message):
    with pytest.raises(ncray.InputError, match=message):
        helpers.plan(small(train={"model": {"name": "mlp"} | options}))


def test_methods_that_shape_features_are_skipped_where_only_the_head_trains(tmp_path):
    models = ["identity", FROZEN, {"name": "identity", "neck": 8}, FROZEN | {"neck": 8}, "mlp"]
    methods = ["etf_debias", "end", "biascon", "disent"]
    cells = helpers.resolve(
        {"datasets": kinds.npz(tmp_path / "a.npz"), "methods": methods, "train": {"model": models}}
    )
    skipped = [cell for cell in cells if cell.skipped]
    assert [cell.method for cell in skipped] == ["end", "end", "biascon", "biascon", "disent", "disent"]
    assert not any(MODELS.trains_features(cell.settings["train"]["model"]) for cell in skipped)
    assert "only the head is trained" in skipped[0].skipped

"""`ncray.load_model`."""

import os

import numpy as np
import pytest
import torch

import ncray
from ncray.methods import METHODS
from tests.support import helpers, layouts
from tests.support.helpers import small


def only_trial(out, **changes):
    folder = helpers.fill(out, small(**changes))
    (trial,) = folder.plan().trials()
    return trial.key, folder.trial(trial.key)


def loss(model, split):
    logits = model.logits(helpers.pixels(split))
    return torch.nn.functional.cross_entropy(logits, torch.tensor(split.labels)).item()


@pytest.mark.slow
@pytest.mark.parametrize("method", [method.name for method in METHODS])
def test_a_loaded_model_gives_the_recorded_numbers(tmp_path, method):
    options = {"dfr": {"draws": 1}, "lff_be": {"members": 1}, "jtt": {"copies": 1}}.get(method, {})
    key, trial = only_trial(tmp_path, methods={"name": method} | options, train={"epochs": 2})
    model, splits = ncray.load_model(tmp_path, key), helpers.digits().splits
    recorded = helpers.numbers(trial)[model.epoch - 1]
    assert loss(model, splits["test"]) == pytest.approx(recorded["test/loss"], rel=1e-5)
    features = model.features(helpers.pixels(splits["train"]))
    collapse = ncray.metrics.collapse(features, splits["train"].labels, *model.head)
    assert collapse["nc3"] == pytest.approx(recorded["train/nc3"], rel=1e-5)


def test_both_stages_load_and_images_are_prepared_as_in_the_trial(tmp_path):
    stopping = {"monitor": "val/loss", "patience": 1, "train_on": True}
    train = {"epochs": 8, "lr": 0.05, "image_size": 6, "crop": 0.6, "normalize": "imagenet"}
    key, trial = only_trial(tmp_path, train=train, early_stopping=stopping, keep="stages")
    before, test = torch.get_rng_state(), helpers.digits().splits["test"]
    early, final = (
        ncray.load_model(tmp_path, key, **asked) for asked in ({"early_stop": True}, {"epoch": 8})
    )
    assert trial.result().stop_epoch == early.epoch < final.epoch == 8
    for model in (early, final):
        recorded = helpers.numbers(trial)[model.epoch - 1]
        assert loss(model, test) == pytest.approx(recorded["test/loss"], rel=1e-5)
        right = model.predict(list(helpers.pixels(test).numpy())).numpy() == test.labels
        assert right.mean() == pytest.approx(recorded["test/acc"])
    assert torch.equal(before, torch.get_rng_state())
    blank = np.zeros((2, 8, 8, 3), np.uint8)
    for wrong in (blank / 255, blank[0], blank[:0], blank.transpose(0, 3, 1, 2), [blank[0], blank[0, :4]], 5):
        with pytest.raises(ncray.InputError, match="uint8"):
            final.predict(wrong)


def test_the_model_is_the_tables_unless_another_epoch_is_asked_for(tmp_path):
    stopping = {"monitor": "val/loss", "patience": 1, "train_on": True}
    changes = {"train": {"epochs": 8, "lr": 0.05}, "early_stopping": stopping, "keep": "stages"}
    key, trial = only_trial(tmp_path / "a", select="early_stop", **changes)
    assert ncray.load_model(tmp_path / "a", key).epoch == trial.result().stop_epoch < 8
    only_trial(tmp_path / "b", select="val/loss", **changes)
    with pytest.raises(ncray.InputError, match=r"weights of epoch \d and 8, and the tables show epoch \d"):
        ncray.load_model(tmp_path / "b", key)
    with pytest.raises(ncray.InputError, match="you asked for epoch 9"):
        ncray.load_model(tmp_path / "b", key, epoch=9)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_what_cannot_be_loaded_says_why(tmp_path):
    entry, out = layouts.own(tmp_path / "mine") | {"name": "csv"}, tmp_path / "out"
    key, trial = only_trial(
        out, datasets=entry, bias_ratios="none", train={"model": "mlp", "image_size": 7, "epochs": 1}
    )
    assert ncray.load_model(out, key).class_names == ["carcinoma", "naevus"]
    with pytest.raises(ncray.InputError, match="has no trial"):
        ncray.load_model(out, "other")
    with pytest.raises(ncray.InputError, match="keep: stages"):
        ncray.load_model(out, key, early_stop=True)
    layouts.own(tmp_path / "mine", count=64)
    with pytest.raises(ncray.InputError, match="not the data"):
        ncray.load_model(out, key)
    torch.save(MakesAFolder(str(tmp_path / "made")), trial.weights)
    with pytest.raises(ncray.InputError, match="other than tensors"):
        ncray.load_model(out, key)
    assert not (tmp_path / "made").exists()


def test_collapse_on_test_data_is_that_of_the_models_features_and_is_not_in_the_key(tmp_path):
    sweep = helpers.small(metrics={"collapse": ["train", "test"]})
    trial = helpers.run_with_tables(sweep, tmp_path).results.iloc[0]
    assert [trial["trial"]] == [each.key for each in helpers.plan(helpers.small()).trials()]
    model, test = ncray.load_model(tmp_path, trial["trial"]), helpers.digits().splits["test"]
    wanted = ncray.metrics.collapse(model.features(helpers.pixels(test)), test.labels, *model.head)
    assert {name: trial[f"test/{name}"] for name in wanted} == pytest.approx(wanted, rel=1e-4)
    assert "NC1 on test" in (tmp_path / "report" / "table.md").read_text()

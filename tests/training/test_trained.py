"""`ncray.load_model` and `ncray export`."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import ncray
from ncray.data import DATASETS
from ncray.data.images.resizing import fitted
from ncray.data.images.resizing_in_torch import fitted_in_torch
from ncray.training import restore
from tests.support import helpers, layouts
from tests.support.commands import finish
from tests.support.helpers import small
from tests.support.variants import VARIANTS, each_method


def only_trial(out, **changes):
    folder = helpers.fill(out, small(**changes))
    (trial,) = folder.plan().trials()
    return trial.key, folder.trial(trial.key)


def loss(model, split):
    logits = model.logits(helpers.pixels(split))
    return torch.nn.functional.cross_entropy(logits, torch.tensor(split.labels)).item()


@pytest.mark.slow
@each_method
def test_a_model_that_is_loaded_without_its_data_gives_the_recorded_numbers(tmp_path, monkeypatch, name):
    key, trial = only_trial(tmp_path, methods=VARIANTS[name], train={"epochs": 2})
    monkeypatch.setattr(restore, "planned_data", None)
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
    for wrong in (blank / 255, blank[0], blank[:0], blank.transpose(0, 3, 1, 2), [blank[0], blank[0, 0]], 5):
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
        ncray.load(out).features(key)
    torch.save(MakesAFolder(str(tmp_path / "made")), trial.weights)
    with pytest.raises(ncray.InputError, match="other than tensors"):
        ncray.load_model(out, key)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("square", [False, True])
def test_resizing_in_torch_gives_pillows_bytes(seed, square):
    draw = np.random.default_rng(seed)
    for height, width, side in draw.integers(1, 90, size=(50, 3)).tolist():
        pixels = draw.integers(256, size=(height, width, 3), dtype=np.uint8)
        got = fitted_in_torch(torch.from_numpy(pixels)[None], side, square)[0]
        np.testing.assert_array_equal(got, fitted(Image.fromarray(pixels), side, square))


def own_photographs(tmp_path, **changes):
    """A trial on images of many sizes, whose data and first folder are then gone."""
    entry, draw = layouts.own(tmp_path / "mine") | {"name": "csv"}, np.random.default_rng(0)
    files = {file.name: file for file in (tmp_path / "mine").rglob("*.png")}
    for file in sorted(files.values()):
        Image.fromarray(draw.integers(256, size=(*draw.integers(9, 60, 2), 3), dtype=np.uint8)).save(file)
    train = {"model": "resnet20", "image_size": 12, "crop": 0.8, "epochs": 2, "lr": 0.01, "batch_size": 16}
    key, _ = only_trial(tmp_path / "first", datasets=entry, bias_ratios="none", train=train, **changes)
    stored = ncray.load(tmp_path / "first").predictions()
    images = [np.array(Image.open(files[name.rpartition("/")[2]])) for name in stored["id"]]
    shutil.rmtree(tmp_path / "mine")
    (tmp_path / "first").rename(tmp_path / "out")
    return key, images, stored[["p0", "p1"]].to_numpy()


def test_a_moved_folder_without_its_data_gives_the_stored_predictions(tmp_path, cache):
    key, images, stored = own_photographs(tmp_path)
    shutil.rmtree(cache)
    model = ncray.load_model(tmp_path / "out", key)
    assert model.logits(images).softmax(1).numpy() == pytest.approx(stored, abs=1e-5)
    assert [type(part).__name__ for part in model.module] == ["ResNet20", "Linear"]
    inputs = model.preprocess(images).requires_grad_()
    torch.testing.assert_close(logits := model.module(inputs), model.logits(images))
    assert torch.autograd.grad(logits[:, 1].sum(), inputs)[0].abs().sum() > 0


def test_celebas_model_takes_the_middle_of_an_image_as_its_trials_did():
    assert DATASETS["celeba"].resizing({"centre_crop": True}) == "middle of file"
    assert [DATASETS[name].resizing({}) for name in ("celeba", "colored_mnist")] == ["file", "array"]


METHOD = """\
import torch
from ncray.plugin import Vanilla

class Mine(Vanilla):
    name = "mine"

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.register_buffer("seen", torch.zeros(len(setup.train)))
        self.mean = {mean}

    def features(self, images):
        return self.network.encoder(images).sub_(self.mean)
"""


@pytest.mark.parametrize("mean", ["0.5", "setup.outputs(lambda images: images.flatten(1)).mean()"])
def test_a_plugin_needs_its_data_only_if_its_predictions_do(tmp_path, mean):
    (tmp_path / "mine.py").write_text(METHOD.format(mean=mean))
    entry, out = layouts.own(tmp_path / "mine") | {"name": "csv"}, tmp_path / "out"
    changes = {"plugins": str(tmp_path / "mine.py"), "methods": "mine", "bias_ratios": "none"}
    key, _ = only_trial(out, datasets=entry, train={"model": "mlp", "image_size": 7, "epochs": 1}, **changes)
    stored = ncray.load(out).predictions()
    files = {file.name: file for file in (tmp_path / "mine").rglob("*.png")}
    images = [np.array(Image.open(files[name.rpartition("/")[2]]).convert("RGB")) for name in stored["id"]]

    def predicts_rightly():
        probabilities = ncray.load_model(out, key).logits(images).softmax(1).numpy()
        return probabilities == pytest.approx(stored[["p0", "p1"]].to_numpy(), abs=1e-5)

    assert predicts_rightly()
    shutil.rmtree(tmp_path / "mine")
    if mean == "0.5":
        assert predicts_rightly()
    else:
        with pytest.raises(ncray.InputError, match="needs its training data"):
            predicts_rightly()


def test_a_plugin_whose_state_is_outside_its_weights_is_refused(tmp_path):
    hidden = "\n    def begin_epoch(self, epochs_done):\n        self.mean = 3.0\n"
    (tmp_path / "mine.py").write_text(METHOD.format(mean=0) + hidden)
    key, _ = only_trial(tmp_path / "out", plugins=str(tmp_path / "mine.py"), methods="mine")
    with pytest.raises(ncray.InputError, match="parameters or buffers"):
        ncray.load_model(tmp_path / "out", key)


WITHOUT_NCRAY = """\
import json, sys, torch
sys.modules["ncray"] = None
about = {"ncray.json": ""}
model = torch.export.load(sys.argv[1], extra_files=about).module()
logits = torch.cat([model(image[None]) for image in torch.load(sys.argv[2])])
print(json.dumps([logits.softmax(1).tolist(), json.loads(about["ncray.json"])]))
"""


@pytest.mark.slow
def test_an_exported_model_gives_the_stored_predictions_without_ncray(tmp_path, command):
    key, images, stored = own_photographs(tmp_path, methods="etf_debias")
    assert command("export", tmp_path / "out", "--trial", key, "--to", tmp_path / "model.pt2")[0] == 0
    torch.save(list(map(torch.from_numpy, images)), tmp_path / "images.pt")
    ended = finish(sys.executable, "-c", WITHOUT_NCRAY, tmp_path / "model.pt2", tmp_path / "images.pt")
    probabilities, about = json.loads(ended.stdout)
    assert np.array(probabilities) == pytest.approx(stored, abs=1e-5)
    assert (about["trial"], about["class_names"]) == (key, ["carcinoma", "naevus"])
    assert os.fsencode(ncray.__path__[0]) not in (tmp_path / "model.pt2").read_bytes()


@pytest.mark.slow
def test_an_export_holds_only_what_predicts_and_replaces_only_an_export(tmp_path, command):
    key, _ = only_trial(tmp_path / "out", methods="disent", train={"epochs": 1, "image_size": 12})
    export, train = ("export", tmp_path / "out", "--trial", key, "--to"), helpers.digits().splits["train"]
    for _ in range(2):
        assert command(*export, tmp_path / "model.pt2")[0] == 0
    program = torch.export.load(tmp_path / "model.pt2")
    assert not any(len(train) in tensor.shape for tensor in (program.state_dict | program.constants).values())
    stored = ncray.load(tmp_path / "out").predictions().filter(regex=r"^p\d").to_numpy()
    logits = program.module()(helpers.pixels(helpers.digits().splits["test"]))
    assert logits.softmax(1).numpy() == pytest.approx(stored, abs=1e-5)
    (tmp_path / "mine.pt2").write_text("mine")
    for name, message in {"mine.pt2": "mine.pt2", "model.pt": ".pt2", "no/model.pt2": "no folder"}.items():
        status, _, error = command(*export, tmp_path / name)
        assert (status, message in error) == (2, True)
    assert (tmp_path / "mine.pt2").read_text() == "mine"

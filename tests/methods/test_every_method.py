"""What holds for every registered method."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.plugin.options import bias_labels_of
from ncray.store.predictions import read_predictions
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints
from tests.support import helpers, kinds
from tests.support.helpers import numbers, train, weights
from tests.support.variants import MODERN, UNEVEN, VARIANTS, each_method

# These cut or join their batches, which batch norm must bear.
OWN_BATCHES = (
    "vanilla",
    "lff_be",
    "disent",
    "jtt",
    "dfr",
    "afr",
    "xrm",
    "gerne",
    "logit_correction",
    "biascon",
)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("name", [method.name for method in METHODS])
def test_each_method_learns_with_its_defaults(tmp_path, name):
    """The pins catch any change to a method, so run this when one is added or revised."""
    epochs = 5 if name == "jtt" else 40  # JTT's copies make each of its epochs many times as long.
    folder = train(tmp_path, methods=name, bias_ratios="20%", train={"epochs": epochs}, metrics={"every": 99})
    assert numbers(folder)[-1]["test/acc_unbiased"] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model"),
    [
        (method.name, model.name)
        for method in METHODS
        for model in MODELS
        if "image" in model.takes
        if model.name == "mlp"
        or (model.name == "resnet20" and method.name in OWN_BATCHES)
        # torchvision's ResNets are slow and alike, so two methods with their own heads stand for all.
        or method.name in ("etf_debias", "selecmix")
    ],
)
def test_each_method_works_with_every_model(tmp_path, name, model):
    """Five images have no conflicting sample, and leave most cells empty."""
    data = helpers.digits(0, validation="biased")
    for split, size in {"train": 5, "val": 100, "test": 5}.items():
        data.splits[split] = data.splits[split].subset(np.arange(size))
    precision = "bf16" if model == "mlp" else "float32"
    recipe = {"model": model, "epochs": 1, "batch_size": 8, "precision": precision}
    if model in ("cnn", "timm"):
        recipe |= {
            "image_size": 28,
            "model": {"name": model} | ({"id": "test_resnet"} if model == "timm" else {}),
        }
    loop = helpers.loop(tmp_path, data, methods=VARIANTS[name], train=recipe, keep="none")
    loop.run()
    last = numbers(loop.folder)[-1]
    assert loop.folder.is_done()
    assert 0 <= last["train/nc4"] <= 1
    assert 0 < last["test/loss"] < np.inf


@each_method
def test_each_method_starts_from_the_same_encoder_as_vanilla(name):
    images = torch.rand(4, 3, 8, 8)
    own, vanillas, other_seeds = (
        normalize(helpers.loop(methods=method, seed=seed).method.features(images)[:, :100])
        for method, seed in ((VARIANTS[name], 0), ("vanilla", 0), ("vanilla", 1))
    )
    assert torch.allclose(own, vanillas)
    assert not torch.allclose(own, other_seeds)


def on(kind, scratch, recipe):
    """The changes for a trial on images or on vectors. Those are saved in `scratch` if they are not there."""
    if kind == "images":
        return {"train": recipe}
    if not (path := scratch / "vectors.npz").exists():
        kinds.npz(path)
    # 210 training rows in these batches leave one worker no share of the last.
    train = {name: value for name, value in recipe.items() if name != "augment"} | {"batch_size": 209}
    train["model"] = {"name": "identity", "neck": 16}  # uLA has a pretrained encoder only in this one.
    return {"datasets": {"name": "arrays", "path": str(path)}, "bias_ratios": "none", "train": train}


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("kind", ["images", "vectors"])
def test_resuming_after_every_epoch_equals_a_straight_run(tmp_path, monkeypatch, name, kind):
    """The recipe has every setting that holds state: a schedule, an average and augmentation."""
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    changes = {"methods": VARIANTS[name]} | on(kind, tmp_path, MODERN | {"batch_size": 400})
    straight, trained = train(tmp_path / "a", **changes), []
    for epoch in range(1, len(straight.history())):
        helpers.train_until(epoch, tmp_path / "b", **changes)
    resumed = train(tmp_path / "b", report=trained.append, **changes)
    assert len(trained) == 1
    assert numbers(resumed) == numbers(straight)
    torch.testing.assert_close(weights(resumed), weights(straight), rtol=0, atol=0)


@pytest.mark.slow
@each_method
def test_each_method_reads_bias_labels_only_where_it_says_so(tmp_path, name):
    """Every method's epoch is chosen without bias labels here, so that must not move either."""
    heads, epochs = {}, {}
    for split in ("none", "train", "val"):
        data = helpers.digits()
        if split != "none":
            shuffled = np.random.RandomState(0).permutation(data.splits[split].groups)
            data.splits[split] = data.splits[split].with_groups(shuffled)
        changes = {"select": "val/acc_guessed", "metrics": {"every": 9}, "train": {"batch_size": 157}}
        loop = helpers.loop(tmp_path / split, data, methods=VARIANTS[name], **changes)
        loop.run()
        heads[split], epochs[split] = loop.method.head()[0], loop.state.selected["epoch"]
    read = tuple(split for split in ("train", "val") if not torch.equal(heads[split], heads["none"]))
    assert read == bias_labels_of(loop.method, loop.method.options)
    assert {epochs[split] for split in epochs if split not in read} == {epochs["none"]}


# Three workers add unequal and empty shards, which the methods with their own ways of batching stand for.
BY_WORKERS = {
    2: [(kind, name) for kind in ("images", "vectors") for name in VARIANTS],
    3: [
        ("images", name)
        for name in ("lff_be", "selecmix on lff", "dfr", "xrm", "logit_correction", "biascon")
    ],
}


def train_all(dist, scratch):
    with helpers.float64():
        for kind, name in BY_WORKERS[dist.world_size]:
            changes = on(kind, scratch, UNEVEN)
            train(scratch / f"{name} on {kind}", dist, methods=VARIANTS[name], keep="last", **changes)


@pytest.fixture(scope="module")
def trained_by(tmp_path_factory):
    @functools.cache
    def folder(workers):
        scratch = tmp_path_factory.mktemp("several")
        kinds.npz(scratch / "vectors.npz")
        helpers.on_workers(workers, train_all, scratch)
        return scratch

    return folder


@pytest.mark.slow
@helpers.several_workers
@pytest.mark.parametrize(
    ("workers", "kind", "name"), [(size, *case) for size, cases in BY_WORKERS.items() for case in cases]
)
def test_several_workers_give_the_numbers_of_one(tmp_path, trained_by, workers, kind, name):
    with helpers.float64():
        alone = train(tmp_path / "alone", methods=VARIANTS[name], keep="last", **on(kind, tmp_path, UNEVEN))
    several = TrialFolder(trained_by(workers) / f"{name} on {kind}")
    assert several.result().workers == workers
    torch.testing.assert_close(weights(several), weights(alone), rtol=1e-7, atol=1e-9)
    frames = (pd.DataFrame(numbers(each), dtype=float) for each in (several, alone))
    pd.testing.assert_frame_equal(*frames, rtol=1e-6, atol=1e-12)
    logits = [read_predictions(each.predictions)["test"].logits for each in (several, alone)]
    torch.testing.assert_close(*logits, rtol=1e-6, atol=1e-8)


def resume_all_on_vectors(dist, scratch):
    checkpoints.Checkpoints.is_due = lambda self: True
    with helpers.float64():
        for name, method in VARIANTS.items():
            changes = {"dist": dist, "methods": method, "keep": "last"} | on("vectors", scratch, UNEVEN)
            helpers.train_until(2, scratch / f"{name} resumed", **changes)
            train(scratch / f"{name} resumed", **changes)


@pytest.mark.slow
@helpers.several_workers
def test_two_workers_resume_every_method_exactly_on_vectors(trained_by):
    helpers.on_workers(2, resume_all_on_vectors, scratch := trained_by(2))
    for name in VARIANTS:
        straight, resumed = (TrialFolder(scratch / f"{name} {how}") for how in ("on vectors", "resumed"))
        assert numbers(resumed) == numbers(straight), name
        torch.testing.assert_close(weights(resumed), weights(straight), rtol=0, atol=0)


def resume_with_batch_norm(dist, scratch):
    checkpoints.Checkpoints.is_due = lambda self: True
    changes = {
        "dist": dist,
        "methods": "selecmix",
        "train": {"model": "resnet20", "image_size": 4, "epochs": 2, "batch_size": 549},
    }
    train(scratch / "straight", **changes)
    helpers.train_until(1, scratch / "resumed", **changes)
    train(scratch / "resumed", **changes)


@pytest.mark.slow
@helpers.several_workers
def test_several_workers_resume_exactly_with_batch_norm(tmp_path):
    helpers.on_workers(2, resume_with_batch_norm, tmp_path)
    straight, resumed = (numbers(TrialFolder(tmp_path / name)) for name in ("straight", "resumed"))
    assert len(straight) == 2
    assert resumed == straight

import argparse
import hashlib
import shutil
from collections import defaultdict, deque
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
import torchvision.models.feature_extraction

from ncray import InputError
from ncray.models import MODELS
from ncray.models.weights import pretrained
from ncray.models.weights.files import read_weights
from tests.support import helpers


def build(name, size=32, **options):
    return MODELS.build({"name": name, **options}, size)


@pytest.mark.parametrize(
    ("name", "width", "parameters"),
    [
        ("resnet18", 512, 11_176_512),
        ("resnet34", 512, 21_284_672),
        ("resnet50", 2048, 23_508_032),
        ("resnet20", 64, 269_072),
        ("mlp", 100, 327_500),
        ("cnn", 64, 37_560),
    ],
)
def test_encoders_have_their_published_size(name, width, parameters):
    encoder = build(name).eval()
    assert encoder.width == width
    assert sum(parameter.numel() for parameter in encoder.parameters()) == parameters
    assert encoder(torch.rand(2, 3, 32, 32)).shape == (2, width)
    assert encoder(torch.rand(0, 3, 32, 32)).shape == (0, width)
    assert encoder.batch_norm == any(isinstance(layer, torch.nn.BatchNorm2d) for layer in encoder.modules())


@pytest.mark.parametrize(("small_stem", "side"), [(False, 1), (True, 4)])
def test_the_small_stem_keeps_resolution(small_stem, side):
    encoder, shapes = build("resnet18", small_stem=small_stem), []
    encoder.net.layer4.register_forward_hook(lambda layer, inputs, maps: shapes.append(maps.shape[-1]))
    encoder(torch.rand(2, 3, 32, 32))
    assert shapes == [side]


@pytest.mark.parametrize("size", [8, 32])
def test_maps_of_one_pixel_give_torchvisions_features_and_gradients(size):
    torch.manual_seed(0)
    encoder, plain = build("resnet18", size).double(), torchvision.models.resnet18().double()
    plain.fc = torch.nn.Identity()
    plain.load_state_dict(encoder.net.state_dict())
    images = torch.rand(6, 3, size, size, dtype=torch.float64)

    def computed(network):
        features = network(images)
        return features, torch.autograd.grad(features.square().mean(), list(network.parameters()))

    torch.testing.assert_close(computed(encoder), computed(plain))


def test_torchvision_can_extract_a_resnets_features():
    net, images = build("resnet18").net.eval(), torch.rand(2, 3, 32, 32)
    extractor = torchvision.models.feature_extraction.create_feature_extractor(net, ["layer4"])
    torch.testing.assert_close(extractor(images)["layer4"].flatten(1), net(images))


def test_residuals_can_start_at_zero():
    assert not build("resnet18", zero_init_residual=True).net.layer1[0].bn2.weight.any()


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "mine.pth"
    torch.save(torchvision.models.resnet18().state_dict(), path)
    return path


def key(pretrained, name="resnet18", **options):
    sweep = helpers.small(train={"model": {"name": name, "pretrained": str(pretrained)}})
    return next(helpers.plan(sweep, **options).trials()).key


def test_weights_from_a_file_enter_the_key_by_their_content(weights_file, tmp_path):
    saved = torch.load(weights_file)
    assert torch.equal(
        build("resnet18", pretrained=str(weights_file)).net.layer4[1].conv2.weight,
        saved["layer4.1.conv2.weight"],
    )
    assert key(shutil.copy(weights_file, tmp_path / "copy.pth")) == key(weights_file)
    torch.save(saved | {"bn1.bias": saved["bn1.bias"] + 1}, tmp_path / "copy.pth")
    assert key(tmp_path / "copy.pth") != key(weights_file)


@pytest.mark.parametrize(
    ("pretrained", "name", "cause"),
    [
        (None, "resnet34", "another model's weights"),
        ("absent.pth", "resnet18", "is missing"),
        ("IMAGENET1K_V9", "resnet18", "Did you mean IMAGENET1K_V1"),
    ],
)
def test_weights_that_cannot_serve_are_refused_before_training(weights_file, pretrained, name, cause):
    with pytest.raises(InputError, match=cause):
        key(pretrained or weights_file, name, prepare=True)


def test_weights_by_name_are_downloaded_and_checksummed(weights_file, web, cache, monkeypatch):
    served, address = web
    assert pretrained.url_of("resnet18", "default").endswith("/resnet18-f37072fd.pth")
    own = f"resnet18-{hashlib.sha256(weights_file.read_bytes()).hexdigest()[:8]}.pth"
    for name in ("resnet18-00000000.pth", own):
        (served / name).symlink_to(weights_file)
    monkeypatch.setattr(pretrained, "url_of", lambda *_: f"{address}resnet18-00000000.pth")
    with pytest.raises(InputError, match="wrong checksum"):
        key("IMAGENET1K_V1", prepare=True)
    monkeypatch.setattr(pretrained, "url_of", lambda *_: address + own)
    key("IMAGENET1K_V1", prepare=True)
    assert torch.equal(
        build("resnet18", pretrained="IMAGENET1K_V1").net.conv1.weight,
        torch.load(weights_file)["conv1.weight"],
    )
    (cached,) = cache.glob("weights/*.pth")
    cached.write_bytes(b"cut short")
    key("IMAGENET1K_V1", prepare=True)
    assert cached.read_bytes() == weights_file.read_bytes()


WANTED = {"conv1.weight": torch.zeros(2), "layer1.0.weight": torch.zeros(3)}
SAVED = {name: weight + 1 for name, weight in WANTED.items()}


def under(prefix, weights=SAVED):
    return {prefix + name: weight for name, weight in weights.items()}


@pytest.mark.parametrize(
    "saved",
    [
        {"epoch": 9, "state_dict": under("module.")},
        {
            "model": under("_orig_mod.backbone.") | {"head.weight": torch.ones(1)},
            "optimizer": {"state": {0: {}}},
        },
        {"net": {"weights": SAVED | {"classifier.bias": torch.ones(1)}}, "copy": under("ema.")},
        [SAVED, 9],
        {"state_dict": SAVED, "args": argparse.Namespace(lr=0.1, out=Path("runs")), "best": np.float64(0.9)},
        {"state_dict": SAVED, "losses": defaultdict(list, val=[np.ones(2)])},
        {"model": SAVED, "torch": torch.__version__, "at": datetime.now(UTC), "recent": deque([1.0], 5)},
    ],
    ids=range(7),
)
def test_weights_as_training_scripts_save_them(tmp_path, saved):
    torch.save(saved, tmp_path / "last.pth")
    torch.testing.assert_close(read_weights(tmp_path / "last.pth", WANTED), SAVED)


def test_safetensors(tmp_path):
    safetensors.torch.save_file(under("model."), tmp_path / "model.safetensors")
    torch.testing.assert_close(read_weights(tmp_path / "model.safetensors", WANTED), SAVED)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"state_dict": SAVED, "ema": WANTED}, "several such networks: 'state_dict', 'ema'"),
        ({"state_dict": {"conv1.weight": torch.ones(2)}}, "state_dict.layer1.0.weight does not fit"),
        (under("module.", SAVED | {"layer1.1.weight": torch.ones(3)}), "layer1.1.weight does not fit"),
        (torch.nn.Linear(1, 1), "refers to torch.nn.modules.linear.Linear"),
    ],
    ids=["two networks", "part of one", "a deeper one", "a whole model"],
)
def test_weights_files_that_are_refused(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "last.pth")
    with pytest.raises(InputError, match=cause):
        read_weights(tmp_path / "last.pth", WANTED)


def test_one_of_two_networks_can_be_chosen(weights_file, tmp_path):
    saved = torch.load(weights_file)
    torch.save({"q": saved, "k": saved | {"bn1.bias": torch.ones(64)}}, tmp_path / "both.pth")
    for network, bias in (("q", 0), ("k", 1)):
        assert (
            build("resnet18", pretrained=str(tmp_path / "both.pth"), network=network).net.bn1.bias[0] == bias
        )

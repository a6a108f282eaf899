import hashlib
import http.server
import importlib.util
import threading

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

import ncray
from ncray import InputError
from ncray.analysis.layout import layouts
from ncray.models import MODELS
from ncray.report.figures.inside import class_maps
from tests.support import helpers

RESNET, VIT = "test_resnet.r160_in1k", "test_vit.r160_in1k"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hugging Face on the loopback address. Gives its files by model, and the downloads that it served."""
    files, downloads = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path.split("/")[2]) if self.path.endswith("model.safetensors") else None
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
            self.send_header("Content-Length", len(content or b""))
            self.end_headers()
            return content

        def do_GET(self):
            if content := self.do_HEAD():
                downloads.append(self.path)
                self.wfile.write(content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        changes = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        changes |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": True}
        for name, value in (changes | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield files, downloads
        server.shutdown()


def sweep(train=None, **model):
    recipe = {"model": {"name": "timm", "id": RESNET} | model, "image_size": 32, "epochs": 1}
    return helpers.small(train=recipe | (train or {}))


def cell(train=None, prepare=True, **model):
    return helpers.plan(sweep(train, **model), prepare=prepare).cells[0]


def test_weights_are_fetched_once_before_training_and_are_in_the_key(hub, tmp_path):
    (files, downloads), published = hub, timm.create_model(RESNET).eval()
    with pytest.raises(InputError, match="Downloading them failed"):
        cell(pretrained=True)
    files[RESNET] = safetensors.torch.save(published.state_dict())
    assert "A run downloads them" in " ".join(helpers.plan(sweep(pretrained=True)).notes)
    assert (cell().weights, downloads) == ("", [])
    assert cell(pretrained=True).weights == hashlib.sha256(files[RESNET]).hexdigest()
    assert cell(pretrained=True, id=f"timm/{RESNET}").trials == cell(pretrained=True, prepare=False).trials

    folder = helpers.fill(tmp_path / "out", sweep(pretrained=True, freeze=True))
    assert len(downloads) == 1
    huggingface_hub.constants.HF_HUB_CACHE, files[RESNET] = str(tmp_path / "empty"), None
    model, pixels = ncray.load_model(folder.path, next(folder.plan().trials()).key), torch.rand(2, 32, 32, 3)
    pixels, described = (255 * pixels).byte(), published.pretrained_cfg
    images = (pixels / 255 - torch.tensor(described["mean"])) / torch.tensor(described["std"])
    wanted = published.forward_head(published.forward_features(images.permute(0, 3, 1, 2)), pre_logits=True)
    torch.testing.assert_close(model.features(pixels), wanted)


@pytest.mark.parametrize("source", ["hub", "a file of the usual size", "a file of the sweep's size"])
def test_a_vit_takes_the_sweeps_size(hub, tmp_path, source):
    saved = timm.create_model(VIT, **{"img_size": 32} if "sweep" in source else {}).state_dict()
    hub[0][VIT] = safetensors.torch.save(saved)
    torch.save({"state_dict": {f"module.{name}": each for name, each in saved.items()}}, tmp_path / "last.pt")
    pretrained = source == "hub" or str(tmp_path / "last.pt")
    encoder = MODELS.build({"name": "timm", "id": VIT, "pretrained": pretrained}, 32)
    assert torch.equal(encoder.net.blocks[0].attn.qkv.weight, saved["blocks.0.attn.qkv.weight"])
    assert [encoder(torch.rand(rows, 3, 32, 32)).shape for rows in (0, 2)] == [(0, 64), (2, 64)]


def test_a_file_may_have_a_classifier_inside_a_head_that_is_kept(tmp_path):
    saved = timm.create_model("test_convnext").state_dict()
    safetensors.torch.save_file(saved, path := tmp_path / "model.safetensors")
    encoder = MODELS.build({"name": "timm", "id": "test_convnext", "pretrained": str(path)}, 32)
    assert torch.equal(encoder.net.stem[0].weight, saved["stem.0.weight"])


@pytest.mark.parametrize(
    ("name", "side"), [(RESNET, 2), ("test_convnext", 2), (VIT, 0), ("test_mambaout", 0)]
)
def test_grad_cam_is_drawn_only_from_a_feature_map(name, side):
    method = helpers.loop(train=sweep({"image_size": 64}, id=name, freeze=True)["train"]).method.eval()
    assert class_maps(method, torch.rand(3, 3, 64, 64))[0].shape == (3, side, side)


def test_tables_name_it_by_its_id():
    (layout,) = layouts(helpers.plan(sweep()))
    assert [row[1] for row in layout.rows] == [RESNET]


def test_a_timm_models_input_settings_replace_the_recipes_but_not_the_sweeps():
    def given(train=None, **model):
        own = cell(train, **model).settings["train"]
        return own["normalize"], own["input_scale"]

    halves = {"mean": [0.5] * 3, "std": [0.5] * 3}
    assert given(id=VIT) == (halves, 1)
    assert given(id="resnet10t.c3_in1k") == ("imagenet", 1)
    assert given({"normalize": "none", "input_scale": 2}, id=VIT) == ("none", 2)
    train = {"model": ["resnet20", {"name": "timm", "id": VIT}]}
    cells = helpers.resolve(helpers.small(datasets="corrupted_cifar10", train=train))
    assert [each.settings["train"]["normalize"] for each in cells] == ["cifar", halves]


@pytest.mark.parametrize(
    ("model", "size", "cause"),
    [
        ({"id": "resnet_50"}, 32, "Did you mean resnet50"),
        ({"id": "resnet50.a1_in2k"}, 32, "Did you mean resnet50.a1_in1k"),
        ({"id": "hf-hub:lab/own"}, 32, "give its architecture"),
        ({"id": VIT}, 8, "cannot take a train.image_size of 8"),
        ({"pretrained": "absent.pt"}, 32, "absent.pt is missing"),
        ({"freeze": "maybe"}, 32, "model timm.freeze"),
        ({"name": "cnn"}, 24, "at least 25"),
    ],
)
def test_what_cannot_train_is_refused_by_the_plan(model, size, cause):
    entry = model if "name" in model else {"name": "timm", "id": RESNET} | model
    with pytest.raises(InputError, match=cause):
        helpers.plan(helpers.small(train={"model": entry, "image_size": size}), prepare=True)


def test_without_timm_the_message_has_the_command(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "timm" else find(name))
    with pytest.raises(InputError, match="pip install timm"):
        cell()

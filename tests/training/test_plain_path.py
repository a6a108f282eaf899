"""What makes a CPU faster keeps the numbers of plain torch. `test_gpu.py` has the same for a GPU."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

import ncray
from ncray.core.errors import InputError, SpeedUpFailed
from ncray.data import upload
from ncray.methods.selecmix import partners
from ncray.models.mlp import dense_layers
from ncray.training import checkpoints, cpu, cuda_graphs, gpu
from tests.support import helpers
from tests.training.test_gpu import FAULT


def loader(split, **options):
    samples = list(zip(map(to_tensor, split.inputs()[:]), split.labels.tolist(), strict=True))
    return DataLoader(samples, 64, **options)


def test_a_trial_gives_the_numbers_of_a_data_loader_and_default_adam(tmp_path):
    with helpers.float64():
        data = helpers.digits()
        loop = helpers.loop(tmp_path, data)
        plain, train = copy.deepcopy(loop.method.network), loop.settings.train
        optimiser = torch.optim.Adam(plain.parameters(), train.lr, weight_decay=train.weight_decay)
        loop.run()
        assert len(loop.history) == 3
        for epoch, measured in enumerate(helpers.numbers(loop.folder), 1):
            order = loop.method.order(loop.method.setup.generator("order", epoch)).tolist()
            for images, labels in loader(data.splits["train"], sampler=order):
                optimiser.zero_grad()
                cross_entropy(plain.predict(images), labels).backward()
                optimiser.step()
            images, labels = map(torch.cat, zip(*loader(data.splits["train"]), strict=True))
            wanted = ncray.metrics.collapse(plain.encoder(images), labels, *plain.classifier.parameters())
            wanted["loss"] = cross_entropy(plain.predict(images), labels).item()
            assert {name: measured[f"train/{name}"] for name in wanted} == pytest.approx(wanted, rel=1e-7)


def has_denormals(weights):
    every = torch.cat([weight.flatten() for weight in weights.values()]).abs()
    return ((every > 0) & (every < torch.finfo().tiny)).any()


def test_a_dedicated_process_gives_the_numbers_of_any_other(tmp_path):
    # Decay this strong takes the weights of pixels that are always black down to denormal numbers.
    recipe = {"epochs": 10, "optimizer": "sgd", "momentum": 0, "lr": 0.5, "weight_decay": 0.8}
    loop = helpers.loop(tmp_path / "plain", train=recipe, keep="last")
    loop.run()
    plain = helpers.weights(loop.folder)
    dedicated = helpers.weights(helpers.train(tmp_path / "dedicated", train=recipe, keep="last"))
    assert has_denormals(plain)
    assert not has_denormals(dedicated)
    torch.testing.assert_close(dedicated, plain, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("same", [True, False])
def test_selecmix_finds_the_partners_of_a_search_pair_by_pair(same):
    random = torch.Generator().manual_seed(0)
    similarities, labels = torch.randn(40, 40, generator=random), torch.randint(5, (40,), generator=random)
    choose = min if same else max
    wanted = [
        choose((other for other in range(40) if (labels[other] == label) == same), key=row.__getitem__)
        for row, label in zip(similarities, labels, strict=True)
    ]
    assert partners(similarities, labels, 5, torch.tensor(same)).tolist() == wanted


def test_options_for_a_gpu_change_nothing_on_a_cpu(tmp_path):
    for_gpu = {"cuda_graphs": True, "pinned_memory": True, "compile": True, "deterministic": True}
    asked = helpers.train(tmp_path / "asked", train={"precision": "tf32"}, resources=for_gpu)
    assert helpers.numbers(asked) == helpers.numbers(helpers.train(tmp_path / "plain"))


def test_pinned_uploads_are_checked_against_plain_ones_at_first(monkeypatch):
    images, cpu, rows = helpers.digits().splits["train"].inputs(), torch.device("cpu"), slice(4)
    monkeypatch.setattr(upload, "_upload_pinned", upload.upload_plainly)
    assert upload.PinnedUploads()(cpu, images, rows).tolist() == images[rows].tolist()
    monkeypatch.setattr(upload, "_upload_pinned", lambda *given: upload.upload_plainly(*given).flip(0))
    with pytest.raises(SpeedUpFailed, match="pinned memory"):
        upload.PinnedUploads()(cpu, images, rows)


def test_determinism_lasts_for_one_trial(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with gpu.determinism(True):
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.cudnn.benchmark
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.backends.cudnn.benchmark


@pytest.mark.parametrize(("given", "read"), [("Auto", "auto"), ("off", False), (True, True), (0, False)])
def test_a_speed_up_is_auto_or_a_switch(given, read):
    assert helpers.settings(resources={"cuda_graphs": given}).resources.cuda_graphs == read
    with pytest.raises(InputError, match="pinned_memory: should be auto or false, got 'fast'"):
        helpers.settings(resources={"pinned_memory": "fast"})


def test_the_plugin_of_the_gpu_tests_can_be_imported(monkeypatch):
    """Without a GPU, nothing else would notice that a name in it has moved."""
    monkeypatch.setattr(cuda_graphs, "recorder_for", None)
    exec(FAULT.format(statement="pass"), {"__name__": "mine"})
    assert cuda_graphs.recorder_for(None) is cuda_graphs.record


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_wide_layers_give_torchs_outputs_and_gradients_through_onednn(rows):
    torch.manual_seed(0)
    plain = dense_layers(400, [400, 400, 10])
    fast, inputs = copy.deepcopy(plain), torch.randn(rows, 400)
    cpu.multiply_through_onednn(fast)
    assert [type(layer) is torch.nn.Linear for layer in fast[::2]] == [False, False, True]
    torch.testing.assert_close(fast(inputs), plain(inputs))
    gradients = (
        torch.autograd.grad(each(inputs).square().sum(), each.parameters()) for each in (fast, plain)
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("processor", "through_onednn"), [("AMD EPYC", True), ("Intel Xeon", False)])
def test_a_trial_with_a_wide_layer_resumes_exactly(tmp_path, monkeypatch, processor, through_onednn):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": processor, "avx512_f": True})
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    train = {"model": {"name": "mlp", "widths": [700, 8]}, "average": 0.9}
    assert (
        type(helpers.loop(train=train).method.network.encoder.layers[0]) is not torch.nn.Linear
    ) == through_onednn
    helpers.train_until(1, tmp_path / "resumed", train=train)
    straight, resumed = (helpers.train(tmp_path / name, train=train) for name in ("straight", "resumed"))
    assert helpers.numbers(straight) == helpers.numbers(resumed)

"""A plug-in's weights files, and its names beside newer built-ins'."""

import shutil
import time

import pytest
import safetensors.torch
import torch

from ncray import InputError
from ncray.models import MODELS
from ncray.models.cnn import Cnn
from ncray.runner.placement.packing import _memory_need
from ncray.store import integrity
from ncray.sweep import fingerprints as weights_module
from tests.plugin.support import EXAMPLES, method, saved
from tests.support import helpers

TINY = EXAMPLES["LogitPenalty"]


def write_weights(path):
    state = torch.nn.Linear(192, 16).state_dict()
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(state, path)
    return path


def sweep(tmp_path, code, model="tiny", **changes):
    return helpers.small(plugins=saved(tmp_path, code), train={"model": model, "epochs": 1}, **changes)


def key(own, out="unused"):
    return helpers.plan(own, out, prepare=True).cells[0].trials[0]


def loading(statement, on_import=False):
    imports = "import os, torch\nfrom safetensors.torch import load_file\n"
    if on_import:
        return f"{imports}{statement}\n{TINY}"
    return imports + TINY.replace("super().__init__()", f"super().__init__(); {statement}")


def test_a_user_path_is_in_the_key_by_its_content(tmp_path):
    def with_file(path):
        return sweep(
            tmp_path, EXAMPLES["Projection"], {"name": "projection", "weights": str(path), "freeze": True}
        )

    first = write_weights(tmp_path / "first.pt")
    folder = helpers.fill(tmp_path / "out", with_file(first))
    kept = helpers.weights(folder.trial(before := key(with_file(first))))
    assert torch.equal(kept["network.encoder.encoder.layer.bias"], torch.load(first)["bias"])
    assert key(with_file(shutil.copy(first, tmp_path / "copy.pt"))) == before
    assert key(with_file(write_weights(first))) != before
    with pytest.raises(InputError, match=r"absent\.pt is missing"):
        key(with_file(tmp_path / "absent.pt"))


@pytest.mark.parametrize("on_import", [False, True])
@pytest.mark.parametrize(
    ("reader", "name"),
    [
        ("torch.load", "last"),
        ("(lambda path: torch.load(open(path, 'rb')))", "a.pth.tar"),
        ("load_file", "model.safetensors"),
    ],
)
def test_a_file_that_a_model_reads_by_any_path_is_in_the_key(tmp_path, reader, name, on_import):
    own = sweep(tmp_path, loading(f"{reader}(os.path.join({str(tmp_path)!r}, {name!r}))", on_import))
    write_weights(tmp_path / name)
    before = key(own)
    assert key(own) == before
    write_weights(tmp_path / name)
    assert key(own) != before


def test_a_cached_loader_hides_the_file_from_no_cell(tmp_path):
    path = write_weights(tmp_path / "w.pt")
    code = loading("read()") + f"\nread = __import__('functools').cache(lambda: torch.load({str(path)!r}))"
    cells = helpers.plan(sweep(tmp_path, code, {"name": "tiny", "freeze": [False, True]})).cells
    assert cells[0].weights == cells[1].weights != ""


def test_weights_that_are_converted_on_first_use_have_one_fingerprint(tmp_path):
    first, second = repr(str(write_weights(tmp_path / "a.pt"))), repr(str(tmp_path / "b.pt"))
    converting = (
        f"torch.load({second}) if os.path.exists({second}) else torch.save(torch.load({first}), {second})"
    )
    own = sweep(tmp_path, loading(converting))
    assert key(own) == key(own)


def test_a_file_that_a_model_writes_is_not_in_the_key(tmp_path):
    path = repr(str(tmp_path / "notes.pt"))
    own = sweep(tmp_path, loading(f"torch.save(os.urandom(8).hex(), {path}); torch.load({path})"))
    assert helpers.plan(own).cells[0].weights == ""


def test_an_earlier_releases_trial_stands_until_the_file_changes(tmp_path, monkeypatch):
    path = write_weights(tmp_path / "w.pt")
    own = sweep(tmp_path, loading(f"torch.load({str(path)!r})"))
    with monkeypatch.context() as earlier:
        earlier.setattr(weights_module, "_read_by_model", lambda *_: [])
        time.sleep(0.02)
        (trial,) = helpers.fill(tmp_path / "out", own).plan().trials()
    assert key(own, tmp_path / "out") == trial.key != key(own)
    time.sleep(0.02)
    write_weights(path)
    assert key(own, tmp_path / "out") == key(own)


TRANSFORM = """
class Shift(Transform):
    name = "shift"
    def __call__(self, images, generator):
        return images + torch.load(PATH)["bias"][0]
"""
READERS = {
    "a method": method("self.network.classifier.bias.data += torch.load(PATH)['bias'][:10]"),
    "a later epoch": method(
        "def begin_epoch(self, _): self.optimiser.lr = torch.load(PATH)['bias'][0].item() ** 2"
    ),
    "a model of its own": EXAMPLES["Projection"]
    + method(
        "teacher = setup.encoder('teacher', {'name': 'projection', 'weights': PATH})\n"
        "self.network.classifier.bias.data += teacher.layer.bias.data[:10]"
    ),
    "a transform, in the guesser too": method("") + TRANSFORM,
}


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_a_trial_is_trained_again_when_a_file_that_it_read_has_changed(tmp_path, capsys, reader):
    def losses(out):
        return (
            helpers.run_with_tables(own, tmp_path / out)
            .history[["test/loss", "train/guessed_share"]]
            .to_dict()
        )

    path = write_weights(tmp_path / "teacher.pt")
    own = sweep(
        tmp_path, READERS[reader].replace("PATH", repr(str(path))), "mlp", methods="mine", guesser=True
    )
    own["train"] |= {"transform": "shift"} if "transform" in reader else {}
    first = losses("out")
    assert losses("out") == first
    assert "went stale" not in capsys.readouterr().err
    write_weights(path)
    assert losses("out") == losses("fresh") != first
    assert "1 trial went stale: teacher.pt, which a plug-in reads, has changed" in capsys.readouterr().err


def test_a_file_that_a_method_wrote_itself_does_not_count(tmp_path):
    path = repr(str(tmp_path / "own.pt"))
    body = f"def begin_epoch(self, done): torch.load({path}) if done == 1 else torch.save(done, {path})"
    folder = helpers.fill(
        tmp_path / "out", helpers.small(plugins=saved(tmp_path, method(body)), methods="mine")
    )
    assert integrity.flawed_trials(folder.plan(), folder) == {}


@pytest.mark.parametrize("source", ["options.file", "PATH"])
def test_a_frozen_models_features_follow_a_file_that_is_in_no_weight(tmp_path, monkeypatch, source):
    def loss(name, cache):
        monkeypatch.setenv("NCRAY_CACHE", str(tmp_path / cache))
        folder = helpers.fill(tmp_path / name, own)
        return helpers.numbers(folder.trial(key(own)))[0]["test/loss"]

    path = tmp_path / "scale.pt"
    code = loading(f"self.scale = torch.load({source})").replace("PATH", repr(str(path)))
    code = code.replace("self.layers(images)", "self.scale * self.layers(images)")
    code = code.replace("Options, Vanilla", "Options, UserPath, Vanilla")
    code += "\n    class Options(Options):\n        file: UserPath | None = None\n"
    model = {"name": "tiny", "freeze": True} | ({"file": str(path)} if source != "PATH" else {})
    own = sweep(tmp_path, code, model)
    torch.save(1.0, path)
    first = loss("first", "used")
    torch.save(9.0, path)
    assert loss("second", "used") == loss("fresh", "empty") != first


def test_a_model_named_like_a_newer_built_in_wins_and_keeps_its_own_options(tmp_path):
    code = TINY.replace('"tiny"', '"cnn"') + "\n    class Options(Options):\n        freeze: str = 'never'\n"
    folder = helpers.fill(tmp_path / "out", sweep(tmp_path, code, {"name": "cnn", "freeze": "later"}))
    (trial,) = folder.plan().trials()
    assert "network.encoder.layers.1.weight" in helpers.weights(folder.trial(trial.key))
    assert (MODELS["cnn"], _memory_need(trial.cell, 2**30)) == (Cnn, float("inf"))

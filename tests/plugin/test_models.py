"""A plug-in's weights files, and its names beside newer built-ins'."""

import shutil
import time

import pytest
import safetensors.torch
import torch

from ncray import InputError
from ncray.models import MODELS
from ncray.models.cnn import Cnn
from ncray.runner.packing import _memory_need
from ncray.sweep import weights as weights_module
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
def test_so_is_a_file_that_a_model_reads_by_any_path(tmp_path, reader, name, on_import):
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


def test_a_model_that_only_the_methods_code_names_gets_a_warning(tmp_path):
    entry = {"name": "projection", "weights": str(write_weights(tmp_path / "teacher.pt"))}
    own = sweep(
        tmp_path, EXAMPLES["Projection"] + method(f"setup.encoder('teacher', {entry})"), "mlp", methods="mine"
    )
    assert "it reads teacher.pt" in helpers.fill(tmp_path / "out", own).trial(key(own)).result().caveat


def test_a_file_that_it_writes_is_not(tmp_path):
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


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_method_that_reads_an_unhashed_file_gets_a_warning(tmp_path, is_declared):
    path, kind = str(write_weights(tmp_path / "teacher.pt")), "UserPath | None" if is_declared else "str"
    code = method("torch.load(options.teacher)") + f"    class Options(Options):\n        teacher: {kind}\n"
    own = sweep(tmp_path, code, "mlp", methods={"name": "mine", "teacher": path})
    caveat = helpers.fill(tmp_path / "out", own).trial(before := key(own)).result().caveat
    write_weights(tmp_path / "teacher.pt")
    assert (key(own) != before) == is_declared
    assert caveat is None if is_declared else "it reads teacher.pt, which is in no key" in caveat


def test_a_model_named_like_a_newer_built_in_wins_and_keeps_its_own_options(tmp_path):
    code = TINY.replace('"tiny"', '"cnn"') + "\n    class Options(Options):\n        freeze: str = 'never'\n"
    folder = helpers.fill(tmp_path / "out", sweep(tmp_path, code, {"name": "cnn", "freeze": "later"}))
    (trial,) = folder.plan().trials()
    assert "network.encoder.layers.1.weight" in helpers.weights(folder.trial(trial.key))
    assert (MODELS["cnn"], _memory_need(trial.cell)) == (Cnn, float("inf"))

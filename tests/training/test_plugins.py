import random
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import ncray
from ncray.core.distributed import DistributedContext
from ncray.launch.launch import Launch
from ncray.methods import METHODS
from ncray.plugin import Vanilla
from ncray.sweep import sweep_file
from ncray.training.plugins.loader import load_plugins, plugin_fault
from ncray.training.plugins.source import PluginCode
from tests.support import helpers
from tests.support.commands import PLUGIN_EXAMPLE as CODE

METHOD = "from ncray.plugin import Vanilla\n\nclass Mine(Vanilla):\n    name = 'mine'\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def keys(folder, plugins, methods="[vanilla, mine]", more=""):
    text = f"plugins: {plugins}\ndatasets: colored_digits\nbias_ratios: 20%\nmethods: {methods}\n{more}"
    write(folder, {"sweep.yaml": text})
    plan = Launch(sweep_file.read(folder / "sweep.yaml"), folder / "out", None).preview()
    return {(trial.cell.method, trial.cell.model): trial.key for trial in plan.trials()}


def changed(before, after):
    return {place for place in before if before[place] != after[place]}


def test_an_edit_changes_the_keys_of_the_trials_that_use_it_and_no_others(tmp_path):
    write(tmp_path, {"mine.py": METHOD, "my_parts.py": CODE})
    methods = "[vanilla, mine, {name: selecmix, auxiliary_model: tiny}]"
    arguments = (tmp_path, "[mine.py, my_parts.py]", methods, "train: {model: [mlp, tiny]}")
    first = keys(*arguments)
    write(tmp_path, {"mine.py": METHOD + "# edited\n"})
    second = keys(*arguments)
    assert changed(first, second) == {("mine", "mlp"), ("mine", "tiny")}
    write(tmp_path, {"my_parts.py": CODE + "# edited\n"})
    assert set(second) - changed(second, keys(*arguments)) == {("vanilla", "mlp"), ("mine", "mlp")}
    assert keys(tmp_path, "null", "vanilla").items() <= first.items()


def test_moving_a_plugin_keeps_its_keys_and_loading_leaves_no_trace(tmp_path):
    path = list(sys.path)
    for name in "ab":
        write(tmp_path / name, {"mine.py": METHOD})
    assert keys(tmp_path / "a", "mine.py") == keys(tmp_path / "b", "mine.py")
    assert sys.path == path
    assert "mine" not in sys.modules
    assert "mine" not in METHODS.components
    assert sorted(each.name for each in (tmp_path / "a").iterdir()) == ["mine.py", "sweep.yaml"]


@pytest.mark.parametrize("listed", ["site/lab", "lab", "lab.parts"])
def test_a_package_as_a_folder_or_installed(tmp_path, monkeypatch, listed):
    parts = "from . import near\nimport lab.far\n" + METHOD
    files = {"__init__.py": "from lab import parts", "parts.py": parts, "near.py": "", "far.py": ""}
    write(tmp_path / "site" / "lab", files)
    if "/" not in listed:
        monkeypatch.syspath_prepend(tmp_path / "site")
    before = keys(tmp_path, listed)
    write(tmp_path / "site" / "lab", {"__pycache__/near.pyc": "", ".git/HEAD": ""})
    assert keys(tmp_path, listed) == before
    write(tmp_path / "site" / "lab", {"far.py": "edited = True"})
    assert changed(before, keys(tmp_path, listed)) == {("mine", "mlp")}


def test_a_listed_helper_counts_towards_the_plugin_that_imports_it(tmp_path):
    write(tmp_path, {"mine.py": "import my_helper\n" + METHOD, "my_helper.py": "rate = 1"})
    before = keys(tmp_path, "[mine.py, my_helper.py]")
    write(tmp_path, {"my_helper.py": "rate = 2"})
    assert changed(before, keys(tmp_path, "[mine.py, my_helper.py]")) == {("mine", "mlp")}


@pytest.mark.parametrize(
    ("statement", "helper"),
    [
        ("import my_helper", "my_helper.py"),
        ("def later():\n    from my_tools import losses", "my_tools/losses.py"),
        ("import my_first", "my_helper.py"),
        ("import importlib\nimportlib.import_module('my_helper')", "my_helper.py"),
    ],
)
@pytest.mark.parametrize("is_on_the_path", [False, True])
def test_an_unlisted_helper_is_hashed_and_copied(tmp_path, monkeypatch, statement, helper, is_on_the_path):
    if is_on_the_path:  # `python -m ncray` puts the current folder there.
        monkeypatch.syspath_prepend(tmp_path)
    write(
        tmp_path, {"mine.py": f"{statement}\n{METHOD}", "my_first.py": "import my_helper", helper: "rate = 1"}
    )
    before = keys(tmp_path, "mine.py")
    write(tmp_path, {"unused.py": "rate = 2"})
    assert keys(tmp_path, "mine.py") == before
    write(tmp_path, {helper: "rate = 2"})
    assert changed(before, keys(tmp_path, "mine.py")) == {("mine", "mlp")}
    (code,) = sweep_file.read(tmp_path / "sweep.yaml").plugins
    code.copy_into(tmp_path / "out")
    assert PluginCode.from_copy(tmp_path / "out", code.place).files[helper] == b"rate = 2"
    assert "my_helper" not in sys.modules


@pytest.mark.parametrize("adds_it_itself", [False, True])
def test_a_helper_in_another_folder_is_hashed_and_copied_and_the_copy_runs(
    tmp_path, monkeypatch, adds_it_itself
):
    monkeypatch.setattr(sys, "path", [*sys.path, *([] if adds_it_itself else [str(tmp_path / "lib")])])
    adding = f"import sys\nsys.path.insert(0, {str(tmp_path / 'lib')!r})\n" * adds_it_itself
    write(tmp_path, {"mine.py": f"{adding}import my_far\n{METHOD}", "lib/my_far.py": "rate = 1"})
    (code,) = sweep_file.read({"plugins": str(tmp_path / "mine.py")}).plugins
    before = keys(tmp_path, "mine.py")
    write(tmp_path, {"lib/my_far.py": "rate = 22"})
    assert changed(before, keys(tmp_path, "mine.py")) == {("mine", "mlp")}
    with load_plugins([code]):
        assert (sys.modules["my_far"].rate, sys.modules["my_far"].__file__) == (
            1,
            str(tmp_path / "lib/my_far.py"),
        )


def test_libraries_that_a_plugin_imports_are_not_copied(tmp_path):
    write(tmp_path, {"mine.py": f"import numpy, json, ncray, torch, yaml\n{METHOD}"})
    assert list(sweep_file.read({"plugins": str(tmp_path / "mine.py")}).plugins[0].files) == ["mine.py"]


@pytest.mark.parametrize(
    ("name", "is_refused"),
    [
        ("name", True),
        ("'my_' + name", True),
        ("f'.{name}', __package__", False),
        ("f'{__name__}.{name}'", False),
        ("'torch.nn.' + name", False),
    ],
)
def test_an_import_from_a_computed_package_is_refused(tmp_path, name, is_refused):
    write(tmp_path, {"mine.py": f"import importlib\ndef f(name): importlib.import_module({name})\n{METHOD}"})
    with (
        pytest.raises(ncray.InputError, match="line 2, imports a module whose")
        if is_refused
        else nullcontext()
    ):
        assert len(keys(tmp_path, "mine.py")) == 2


def test_a_helper_finds_its_own_files_which_are_not_hashed(tmp_path):
    reads = "import pathlib\npathlib.Path(__file__).with_name('notes.md').read_text()"
    write(
        tmp_path, {"mine.py": "import my_lab\n" + METHOD, "my_lab/__init__.py": reads, "my_lab/notes.md": ""}
    )
    arguments = (tmp_path, "[mine.py, my_parts.py]", "mine", "train: {model: tiny}")
    write(tmp_path, {"my_parts.py": CODE})
    before = keys(*arguments)
    write(tmp_path, {"my_lab/notes.md": "edited"})
    assert keys(*arguments) == before


def test_two_helpers_of_one_name_are_refused(tmp_path):
    write(tmp_path / "a", {"mine.py": "import my_utils\n" + METHOD, "my_utils.py": "rate = 1"})
    write(tmp_path / "b", {"my_parts.py": "import my_utils\n" + CODE, "my_utils.py": "rate = 2"})
    with pytest.raises(ValueError, match=r"different files named my_utils\.py"):
        keys(tmp_path, "[a/mine.py, b/my_parts.py]")


class Drawing(Vanilla):
    name = "drawing"

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.scale = 1 + self.draw()

    def draw(self):
        return (
            np.random.rand() + random.random() + torch.rand(()) + torch.rand((), generator=self.setup.random)
        )

    def begin_epoch(self, epochs_done):
        self.shift = self.draw()

    def features(self, images):
        return super().features(images) * self.scale

    def loss(self, batch):
        return super().loss(batch) * (self.shift + self.draw())


def test_draws_from_any_global_generator_repeat_and_resume(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS.components, "drawing", Drawing)
    monkeypatch.setenv("NCRAY_CHECKPOINT_SECONDS", "1e-9")
    folder = helpers.fill(tmp_path / "whole", helpers.small(methods="drawing", select="last"))
    (trial,) = folder.plan().trials()
    helpers.train_until(1, tmp_path / "resumed", methods="drawing")
    wanted = helpers.numbers(folder.trial(trial.key))
    assert helpers.numbers(helpers.train(tmp_path / "resumed", methods="drawing")) == wanted
    test = helpers.digits().splits["test"]
    logits = ncray.load_model(folder.path, trial.key).logits(helpers.pixels(test))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(test.labels))
    assert loss.item() == pytest.approx(wanted[-1]["test/loss"], rel=1e-5)


def test_a_package_may_hold_its_own_sweep_and_output(tmp_path):
    write(tmp_path / "lab", {"__init__.py": METHOD})
    before = keys(tmp_path / "lab", ".")
    write(tmp_path / "lab", {"runs/one/sweep.json": "", "runs/one/results.csv": ""})
    assert keys(tmp_path / "lab", ".", more="# edited") == before


def test_names_and_options_that_look_like_ncrays_own(tmp_path):
    options = """
    class Options(Options):
        freeze_model: bool = True
        gate: Literal["ReLU"] = "ReLU"
"""
    write(
        tmp_path,
        {"mine.py": "from typing import Literal\n" + CODE.replace('"tiny"', '"my_model"') + METHOD + options},
    )
    assert list(keys(tmp_path, "mine.py", "{name: mine, gate: relu}", "train: {model: my_model}")) == [
        ("mine", "my_model")
    ]


class Forgetful(Vanilla):
    name = "forgetful"

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.extra = setup.linear(10, 10, "extra")

    def loss(self, batch):
        return self.extra(self.network(batch)).square().mean()


def test_a_layer_left_out_of_every_optimiser_fails_the_trial(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS.components, "forgetful", Forgetful)
    assert (
        "extra.weight has a gradient but no optimiser"
        in helpers.train(tmp_path, methods="forgetful").result().reason
    )


def test_workers_draw_their_own_dropout_and_agree_on_all_else():
    inside, after = [], []
    for rank in (0, 1):
        torch.manual_seed(0)
        with DistributedContext(torch.device("cpu"), rank, world_size=2).fork_rng():
            inside.append(torch.rand(1 + rank)[0])
        after.append(torch.rand(()))
    assert inside[0] != inside[1]
    assert after[0] == after[1]


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("los", "lab/parts.py, line 7: NameError: name 'los' is not defined"),
        ("torch.ones(2) @ torch.ones(3)", "lab/parts.py, line 7: RuntimeError: inconsistent tensor size"),
        ("Vanilla(None, None)", "lab/parts.py, line 7: AttributeError"),
        ("open('absent')", "lab/parts.py, line 7: FileNotFoundError"),
        ("torch.empty(2**60, dtype=torch.uint8)", None),
        ("raise OSError(116, 'Stale file handle')", None),
        ("raise torch.OutOfMemoryError", None),
        ("raise OSError(28, 'No space left on device')", None),
        ("dist.all_reduce(torch.ones(1))", None),
    ],
)
def test_a_bug_in_a_plugin_is_told_from_a_fault_of_the_machine(tmp_path, statement, fault):
    code = f"import torch\n{METHOD}    def fail(dist):\n        {statement}\n"
    write(tmp_path / "lab", {"__init__.py": "from lab import parts", "parts.py": code})
    plugins = [PluginCode.find("lab", tmp_path)]
    without_its_peer = DistributedContext(torch.device("cpu"), world_size=2)
    with load_plugins(plugins), pytest.raises(Exception) as raised:  # noqa: PT011
        METHODS["mine"].fail(without_its_peer)
    found = plugin_fault(raised.value, plugins)
    assert (found and found[: len(fault)]) == fault
    assert str(raised.traceback[1].path) == str(tmp_path / "lab" / "parts.py")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_an_edit_during_a_run_does_not_reach_code_that_torch_compiles_from_its_source(tmp_path):
    code = f"import torch\n{METHOD}\n@torch.jit.script\ndef scaled(x):\n    return x * 1.0\n"
    write(tmp_path, {"mine.py": code})
    plugins = [PluginCode.find("mine.py", tmp_path)]
    write(tmp_path, {"mine.py": code.replace("1.0", "100.0")})
    with load_plugins(plugins):
        assert sys.modules["mine"].scaled(torch.ones(())) == 1


def test_a_breakpoint_under_ray_gets_a_note(tmp_path, capsys):
    for code, notes in ((METHOD + "# breakpoint()", 0), (METHOD + "    def f(): breakpoint()", 1)):
        write(tmp_path, {"mine.py": code})
        keys(tmp_path, "mine.py")
        assert capsys.readouterr().err.count("To stop there, run with --in-process") == notes


def test_an_edited_copy_is_refused(tmp_path):
    write(tmp_path, {"mine.py": METHOD})
    code = PluginCode.find("mine.py", tmp_path)
    write(code.copy_into(tmp_path / "out"), {"mine.py": METHOD + "# edited"})
    with pytest.raises(ValueError, match="has been edited"):
        PluginCode.from_copy(tmp_path / "out", code.place)


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("mine.py", METHOD + "import absent_library\n", "{path}, line 5: ModuleNotFoundError"),
        ("mine.py", METHOD + "def broken(:\n", "{path}, line 5: SyntaxError"),
        ("mine.py", "import json\njson.loads('x')", "{path}, line 2: JSONDecodeError"),
        ("mine.py", "raise SystemExit(0)", "{path}, line 1: SystemExit"),
        ("mine.py", "from ncray.plugin import Vanilla", "defines no subclass"),
        ("mine.py", METHOD.replace("'mine'", "'vanilla'"), "name that is taken"),
        ("mine.py", METHOD.replace("'mine'", "'My-Own'"), "should be named 'my_own'"),
        ("mine.py", METHOD.replace("Vanilla", "Method"), "lacks features, head, step"),
        ("mine.py", METHOD + "    class Options: ...", "do not subclass ncray.plugin.Options"),
        ("mine.py", METHOD + "    Options = 3", "do not subclass ncray.plugin.Options"),
        ("mine.py", METHOD + "    bias_labels = ('train')", "should have bias_labels such as"),
        ("random.py", METHOD, "would hide another module"),
        ("mine.v2.py", METHOD, "cannot import"),
        ("absent.py", None, "neither an installed package"),
        ("absent", None, "neither an installed package"),
    ],
)
def test_a_bad_plugin_gets_one_message(tmp_path, command, name, code, cause):
    write(tmp_path, {"sweep.yaml": f"plugins: [{name}]\ndatasets: colored_digits\nmethods: mine"})
    if code:
        write(tmp_path, {name: code})
    status, _, error = command("run", tmp_path / "sweep.yaml", "--out", tmp_path / "out")
    assert (status, error.count("\n")) == (2, 1)
    assert cause.format(path=tmp_path / name) in error

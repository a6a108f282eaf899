"""What a plug-in's method may use, and the faults that it is saved from."""

import ast
import re

import pytest
import torch

import ncray.plugin
from ncray.store.trial_folder import TrialFolder
from ncray.training import checkpoints
from tests.plugin.support import EXAMPLES, loaded, method, saved
from tests.support import helpers
from tests.support.commands import REPOSITORY
from tests.support.helpers import numbers, train, weights
from tests.support.simulated_gpu import simulated_gpu
from tests.support.variants import UNEVEN, VARIANTS

BUILT_IN = REPOSITORY / "ncray" / "methods"
MANUALS = {
    "Mirrored": {"methods": "mirrored", "train": UNEVEN},
    "Doubting": {"methods": "doubting", "train": UNEVEN},
    "TwoRates": {"methods": "two_rates", "train": UNEVEN},
    "Noise": {"methods": "selecmix", "train": UNEVEN | {"transform": "noise"}},
}


@pytest.fixture(autouse=True)
def saving_after_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)


def straight_and_resumed(tmp_path, code, **changes):
    changes = changes or {"methods": "mine"}
    with loaded(tmp_path, code):
        helpers.train_until(2, tmp_path / "resumed", **changes)
        epochs = []
        resumed = train(tmp_path / "resumed", report=epochs.append, **changes)
        assert epochs[0]["epoch"] == 3
        return train(tmp_path / "straight", **changes), resumed


def trained(tmp_path, body, **changes):
    with loaded(tmp_path, method(body)):
        return train(tmp_path / "trial", methods="mine", **changes)


@pytest.mark.slow
@pytest.mark.parametrize("name", MANUALS)
def test_the_manuals_examples_act_and_resume_exactly(tmp_path, name):
    straight, resumed = straight_and_resumed(tmp_path, EXAMPLES[name], **MANUALS[name])
    assert numbers(resumed) == numbers(straight)
    assert (resumed.result().status, resumed.result().caveat) == ("done", None)
    without = train(tmp_path / "without", methods="selecmix" if name == "Noise" else "vanilla", train=UNEVEN)
    assert numbers(without)[-1]["val/loss"] != numbers(straight)[-1]["val/loss"]


@helpers.float64()
def train_examples(dist, scratch):
    for name, changes in MANUALS.items():
        (scratch / f"{name}{dist.rank}").mkdir(parents=True)
        with loaded(scratch / f"{name}{dist.rank}", EXAMPLES[name]):
            train(scratch / name, dist, keep="last", **changes)


@pytest.mark.slow
@helpers.several_workers
def test_the_manuals_examples_give_the_same_numbers_on_several_workers(tmp_path):
    helpers.on_workers(3, train_examples, tmp_path)
    train_examples(helpers.ALONE, tmp_path / "alone")
    for name in MANUALS:
        several, alone = TrialFolder(tmp_path / name), TrialFolder(tmp_path / "alone" / name)
        torch.testing.assert_close(weights(several), weights(alone), rtol=1e-6, atol=1e-8)
        assert numbers(several) == [pytest.approx(row, rel=1e-5) for row in numbers(alone)]


@pytest.mark.parametrize("name", ["lff", "jtt"])
def test_a_built_in_method_can_be_copied_out(tmp_path, name):
    (tmp_path / "difficulty.py").write_text((BUILT_IN / "difficulty.py").read_text())
    code = (BUILT_IN / f"{name}.py").read_text().replace("ncray.methods.", "").replace(f'"{name}"', '"mine"')
    methods = [VARIANTS[name], VARIANTS[name] | {"name": "mine"}]
    folder = helpers.fill(tmp_path / "out", helpers.small(plugins=saved(tmp_path, code), methods=methods))
    original, copied = (folder.trial(trial.key) for trial in folder.plan().trials())
    assert (numbers(copied), helpers.outcome(copied)) == (numbers(original), helpers.outcome(original))


@pytest.mark.parametrize("file", sorted(BUILT_IN.glob("[!_]*.py")), ids=lambda file: file.stem)
def test_built_in_methods_use_only_what_the_manual_lists(file):
    manual, nodes = (
        (REPOSITORY / "docs" / "reference" / "method-api.md").read_text(),
        list(ast.walk(ast.parse(file.read_text()))),
    )
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and re.match(r"ncray(?!\.methods)", node.module):
            assert node.module == "ncray.plugin"
            assert {alias.name for alias in node.names} <= set(ncray.plugin.__all__)
        if isinstance(node, ast.Attribute):
            owner = re.search(r"(setup|batch|optimiser)$", ast.unparse(node.value))
            assert not owner or f"`{owner[1]}.{node.attr}" in manual


def test_logged_values_are_the_epochs_means_and_cost_no_read(tmp_path):
    body = """
        def step(self, batch):
            loss = super().step(batch)
            self.log("own/loss", loss)
            self.log("epoch", self.setup.epoch)
            self.log("broken", loss / 0)
            return loss
        def begin_epoch(self, epochs_done):
            if epochs_done:
                self.log("step", self.setup.step)
    """
    straight, resumed = straight_and_resumed(tmp_path, method(body))
    rows = numbers(resumed)
    assert rows == numbers(straight)
    assert [row["train/own/loss"] for row in rows] == pytest.approx([row["train/objective"] for row in rows])
    counts = [(row["train/epoch"], row.get("train/step"), row["train/broken"]) for row in rows]
    assert counts == [(1, None, None), (2, 18, None), (3, 36, None)]
    with loaded(tmp_path, method(body)), simulated_gpu() as gpu:
        steps, rows = helpers.loop(dist=helpers.GPU, methods="mine").steps, torch.arange(64, device="cuda")
        steps.method.setup.epoch = 1
        gpu.waits.clear()
        steps.take([rows])
    assert not gpu.waits


def test_no_logged_value_can_pass_for_one_of_ncrays():
    loop = helpers.loop(methods="disent", guesser=True, metrics={"gradients": True})
    logged, measured = loop.method.setup.logged, loop.evaluator.measure("train", 1).scores
    for name in (*measured, "train/lr", "train/objective", "train/tpr/female", "train/a b"):
        with pytest.raises(ncray.plugin.TrialError, match="log: "):
            logged.add(name.removeprefix("train/"), 1)
    for name in ("nc1_batch", "nc2_loss", "n_kept", "grad_norm"):
        logged.add(name, 1)
        assert logged.end_epoch() == {f"train/{name}": 1}


def test_no_diagnostic_can_pass_for_one_of_ncrays_metrics(tmp_path):
    failed = trained(tmp_path, "def diagnostics(self): return {'nc1': 0}")
    assert "diagnostics: ncray keeps train/nc1" in failed.result().reason


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("torch.tensor(0.0) / 0", "the loss of mine is not finite in its very first step"),
        ("(0 * self.network(batch).sum()).abs().sqrt()", "the gradient of mine is not finite"),
        ("(torch.nan if self.setup.step > 5 else 0)", "Try a lower train.lr"),
    ],
)
def test_the_rate_is_not_blamed_for_the_first_step(tmp_path, term, cause):
    assert (
        cause
        in trained(tmp_path, f"def loss(self, batch): return super().loss(batch) + {term}").result().reason
    )


@pytest.mark.slow
def test_logged_values_and_undeclared_reads_reach_mlflow_and_the_tables(tmp_path, command):
    body = """
        def loss(self, batch):
            self.log("group", getattr(batch, "groups"))
            return super().loss(batch)
    """
    sweep = helpers.small(plugins=saved(tmp_path, method(body)), methods="mine")
    with helpers.without_figures():
        results = helpers.run(sweep, tmp_path / "out")
    client, (run,) = helpers.mlflow_runs(results._stored.folder)
    assert [value for _, value in helpers.curve(client, run, "train/group")] == list(
        results.history["train/group"]
    )
    written = (tmp_path / "out" / "report" / "table.md").read_text()
    for text in (written, command("report", tmp_path / "out", "--tables-only")[1]):
        assert "mine†" in text
        assert "No method trains on bias" not in text
    assert 'Declare `bias_labels = ("train",)`' in results.results["caveat"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "splits"),
    [
        ("setup.train.groups", ["train"]),
        ("setup.cell_sizes()", ["train"]),
        ("setup.tied_classes()", ["train"]),
        ("setup.cells(setup.val)", ["val"]),
        ("def begin_epoch(self, epochs_done): epochs_done or self.setup.train.groups", ["train"]),
        ("self.bias_labels = ('train',); setup.train.groups", []),
        ("setup.groups, setup.train.labels", []),
    ],
)
def test_every_way_to_bias_labels_is_noticed_across_a_resume(tmp_path, body, splits):
    folders = straight_and_resumed(tmp_path, method(body))
    assert [folder.result().undeclared_bias_labels for folder in folders] == [splits, splits]


def test_the_plan_warns_of_an_undeclared_read_before_any_training(tmp_path):
    code = method("def loss(self, batch): return batch.groups")
    for declared, notes in (("", 1), ("    bias_labels = ('train',)", 0)):
        plan = helpers.plan(helpers.small(plugins=saved(tmp_path, code + declared), methods="mine"))
        assert sum("mentions batch.groups" in note for note in plan.notes) == notes


STEPPING = """
def step(self, batch):
    loss = super().step(batch)
    {}
    return loss
"""


@pytest.mark.parametrize(
    ("made", "used"),
    [
        ("self.own = torch.optim.lr_scheduler.StepLR(self.optimiser._optimizer, 7, 0.5)", "self.own.step()"),
        (
            "self.own = {'a': [torch.optim.lr_scheduler.LambdaLR(self.optimiser.optimizer, np.cos)]}\n"
            "self.optimiser.include(setup.linear(1, 1))",
            "self.own['a'][0].step()",
        ),
        (
            "self.own = torch.Generator()",
            "self.optimiser.lr = 0.01 * torch.rand((), generator=self.own).item()",
        ),
        (
            "self.own = [nn.BatchNorm1d(1)]",
            "self.own[0](batch.labels[:, None].float()); "
            "self.optimiser.lr = self.own[0].running_mean.item() / 999",
        ),
    ],
    ids=["a scheduler", "one inside others", "a generator", "a hidden module"],
)
def test_whatever_has_a_state_is_saved(tmp_path, made, used):
    straight, resumed = straight_and_resumed(tmp_path, method(made + STEPPING.format(used)))
    assert numbers(resumed) == numbers(straight)
    assert len({row["train/lr"] for row in numbers(resumed)}) == 3
    assert resumed.result().caveat is None


@pytest.mark.parametrize(
    ("made", "used", "value"),
    [
        ("self.own = 0", "self.own += 1", "self.own"),
        ("self.own = torch.zeros(3)", "self.own.data[1] += 1", "self.own.sum().item()"),
        ("self.own = {'losses': []}", "self.own['losses'].append(loss)", "sum(self.own['losses']).item()"),
        ("self.register_buffer('own', torch.zeros(1), persistent=False)", "self.own += 1", "self.own.item()"),
        ("self.network.own = 0", "self.network.own += 1", "self.network.own"),
    ],
)
def test_a_methods_plain_attributes_are_saved(tmp_path, made, used, value):
    body = made + STEPPING.format(f"{used}; self.optimiser.lr = 0.01 / {value}")
    straight, resumed = straight_and_resumed(tmp_path, method(body))
    assert (numbers(resumed), resumed.result().caveat) == (numbers(straight), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("made", "used"),
    [
        ("self.own = np.random.default_rng(0)", "self.optimiser.lr = self.own.random() / 99"),
        ("self.own = __import__('random').Random(0)", "self.optimiser.lr = self.own.random() / 99"),
        ("self.own = (n for n in range(99))", "self.optimiser.lr = next(self.own) / 9999"),
        ("self.own, self.second = self.optimiser, setup.optimiser(self)", "self.own = self.second"),
        ("self.own = []", "self.own.append(self.network.classifier.bias)"),
        ("", "self.own = torch.optim.lr_scheduler.StepLR(self.optimiser.optimizer, 1)"),
    ],
)
def test_with_other_state_that_changes_a_trial_starts_again(tmp_path, made, used):
    with loaded(tmp_path, method(made + STEPPING.format(used))):
        helpers.train_until(2, tmp_path / "resumed", methods="mine")
        with pytest.warns(UserWarning, match="so it starts again"):
            resumed = train(tmp_path / "resumed", methods="mine")
        assert numbers(resumed) == numbers(train(tmp_path / "straight", methods="mine"))
    assert "own, which no checkpoint can hold" in resumed.result().caveat


WRAPPED = """
class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.inner = torch.optim.SGD(self.param_groups, momentum=0.9)
self.own = Wrapper(self.parameters())
"""


@pytest.mark.parametrize(
    "body",
    [
        WRAPPED + STEPPING.format("self.own.inner.step()"),
        "def begin_epoch(self, epochs_done): epochs_done == 1 and self.network.encoder.requires_grad_(False)",
        "self.F, self.sparse = nn.functional, torch.eye(2).to_sparse()",
        "self.spare = nn.utils.spectral_norm(nn.Linear(2, 2))" + STEPPING.format("self.spare(torch.ones(2))"),
    ],
    ids=["a wrapped optimiser", "a part that is held still later", "odd constants", "a derived weight"],
)
def test_methods_with_unusual_state_resume_exactly_and_without_a_warning(tmp_path, body):
    straight, resumed = straight_and_resumed(tmp_path, method(body))
    assert (numbers(resumed), resumed.result().caveat) == (numbers(straight), None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("setup.optimiser(self, learning_rate=1)", "unknown setting 'learning_rate'"),
        ("self.optimiser.optimizer.add_param_group({'params': torch.ones(1)})", "make a second one"),
        ("setup.outputs(self.features, setup.val)", "needs a validation split"),
    ],
)
def test_a_misuse_that_would_pass_in_silence_fails_the_trial(tmp_path, body, cause):
    assert cause in trained(tmp_path, body, validation="none").result().reason


def test_the_rate_is_that_of_the_optimiser_which_trains_the_head(tmp_path):
    body = """
        parts = zip(self.network.children(), (0.1, 0.2))
        self.own = [torch.optim.SGD(part.parameters(), rate) for part, rate in parts]
        def step(self, batch):
            self.zero_grad()
            (loss := self.loss(batch)).backward()
            for own in self.own:
                own.step()
            return loss.detach()
    """
    assert [row["train/lr"] for row in numbers(trained(tmp_path, body))] == [0.2] * 3


def test_a_value_logged_before_the_first_epoch_is_refused(tmp_path):
    reason = trained(tmp_path, "self.log('early', 1)" + STEPPING.format("pass")).result().reason
    assert "early belongs to no epoch" in reason


def test_a_plugins_own_attributes_win(tmp_path):
    own = "self.log, self.epoch, self.steps, self.average = 2, 2, 2, 2"
    check = "assert [self.log, self.epoch, self.steps, self.average] == [2] * 4"
    assert trained(tmp_path, own + STEPPING.format(check)).result().status == "done"


def test_a_pass_without_gradients_leaves_the_method_as_it_was():
    own = helpers.loop(train={"model": "resnet20", "image_size": 4}).method.train()
    before = {name: tensor.clone() for name, tensor in own.state_dict().items()}
    features = own.setup.outputs(lambda images: own.features(images), own.setup.val)
    assert (features.shape, features.requires_grad) == ((len(own.setup.val), 64), False)
    assert all(layer.training for layer in own.modules())
    torch.testing.assert_close(own.state_dict(), before)

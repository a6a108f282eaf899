"""Collapse on the test split, onto the bias and by layer, against NumPy on `Results.features`."""

import numpy as np
import pytest
import torch

import ncray
from ncray.core.locations import Locations
from ncray.metrics.neural_collapse import collapse_over_workers, collapse_without_head
from ncray.runner.worker import run_trial
from ncray.store.output_folder import OutputFolder
from ncray.training.layers import NoLayers, own_layer_features
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from tests.support import helpers, layouts, plain_collapse
from tests.support.helpers import small

MARGIN = """\
import numpy as np
from ncray.plugin import Measure

class Margin(Measure):
    name, splits = "margin", ("train", "test")

    def __call__(self, features, logits, labels, groups):
        right = logits[np.arange(len(labels)), labels]
        return {"mean": (right - logits.mean(1)).mean(), "length": np.linalg.norm(features[groups == 3])}
"""
NAMED_LAYERS = """\
from torch import nn
from ncray.plugin import Encoder

class Mine(Encoder):
    name, width, batch_norm, feature_layers = "mine", 12, False, {layers}

    def __init__(self, options, image_size):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 12, 3), nn.Linear(12, 12)
        self.relu, self.unused = nn.ReLU(inplace=True), nn.ReLU()

    def forward(self, images):
        return self.relu(self.last(self.relu(self.first(images)).mean((2, 3))))
"""


def assert_as_numpy(out, layers):
    results = ncray.load(out)
    for row in results.results.to_dict("records"):
        weight = ncray.load_model(out, row["trial"]).head[0]
        wanted = plain_collapse.of_trial(results, row["trial"], weight, layers)
        for split in ("train", "test") if "test/margin_mean" in row else ():
            got = results.features(row["trial"], split)
            right = got.logits[np.arange(len(got.labels)), got.labels]
            wanted[f"{split}/margin_mean"] = (right - got.logits.mean(1)).mean()
            wanted[f"{split}/margin_length"] = np.linalg.norm(got.features[got.groups == 3])
        assert {name: row[name] for name in wanted} == pytest.approx(wanted, rel=1e-4, nan_ok=True)
        assert f"test/nc1_layer{layers + 1}" not in row
    return results


def with_everything(tmp_path):
    (tmp_path / "margin.py").write_text(MARGIN)
    methods, plugins = ["vanilla", "etf_debias", "disent"], str(tmp_path / "margin.py")
    return small(methods=methods, plugins=plugins, metrics={"layers": True}, train={"epochs": 2})


def test_every_number_is_numpys_on_one_worker(tmp_path):
    helpers.fill(tmp_path / "out", with_everything(tmp_path))
    results = assert_as_numpy(tmp_path / "out", layers=3).results
    assert results["test/nc1_layer3"].tolist() == pytest.approx(results["test/nc1"].tolist())
    assert results["train/margin_mean"].notna().all()


def _train_together(dist, scratch):
    folder = OutputFolder(scratch / "out")
    for trial in folder.plan().trials():
        with load_plugins(PluginCode.from_copies(folder.path, trial.cell.all_plugins)):
            run_trial(trial, folder, Locations.choose(), helpers.worker(dist))


@pytest.mark.slow
@helpers.several_workers
def test_every_number_is_numpys_on_two_workers(tmp_path):
    helpers.fill(tmp_path / "out", with_everything(tmp_path), only=lambda trial: False)
    helpers.on_workers(2, _train_together, tmp_path)
    results = assert_as_numpy(tmp_path / "out", layers=3).results
    assert results["workers"].tolist() == [2, 2, 2]
    assert results["train/margin_mean"].notna().all()


@pytest.mark.parametrize("seed", range(10))
def test_subsets_and_other_labels_match_numpy_in_any_batches(seed):
    draw = np.random.default_rng(seed)
    classes, width, batch = draw.integers(2, 7), draw.integers(7, 20), int(draw.integers(1, 99))
    labels, among = np.arange(90) % classes, draw.random(90) < 0.3
    features = draw.normal(size=(90, width)) + draw.normal(size=(classes, width))[labels]
    weight, samples = draw.normal(size=(classes, width)), (torch.tensor(features), torch.tensor(labels))
    subsets = {"some": torch.tensor(among), "none": torch.zeros(90, dtype=torch.bool)}
    head = (torch.tensor(weight), torch.zeros(classes))
    got = collapse_over_workers(*samples, *head, lambda sums: sums, batch, subsets)
    assert got["nc1_some"] == pytest.approx(plain_collapse.nc1(features, labels, among))
    assert got["nc4_some"] == pytest.approx(plain_collapse.nc4(features, labels, weight, among))
    assert got["nc1_none"] is got["nc4_none"] is None
    headless = collapse_without_head(*samples, classes + 1, lambda sums: sums, batch)  # One class is empty.
    assert headless == pytest.approx(
        {name: getattr(plain_collapse, name)(features, labels) for name in headless}
    )


@pytest.mark.parametrize(
    ("model", "widths"),
    [
        ("cnn", [8, 32, 64]),
        ("resnet20", [16, 16, 32, 64]),
        ("resnet18", [64, 64, 128, 256, 512]),
        ("resnet50", [64, 256, 512, 1024, 2048]),
        ({"name": "timm", "id": "test_vit"}, [64] * 6),
        ({"name": "timm", "id": "test_convnext"}, [24, 32, 48, 64]),
        ({"name": "timm", "id": "test_mambaout"}, [16, 32, 48, 64]),  # Its channels come last.
    ],
    ids=str,
)
def test_each_model_names_its_layers(model, widths):
    data = helpers.digits()
    data.splits["test"] = data.splits["test"].subset(np.arange(3))
    loop = helpers.loop(data=data, train={"model": model, "image_size": 32})
    layers = own_layer_features(loop.method, loop.sources["test"])
    assert [layer.shape for layer in layers] == [(3, width) for width in widths]
    if isinstance(model, str):
        torch.testing.assert_close(layers[-1], loop.method.features(loop.sources["test"].inputs(slice(3))))


def with_layers(tmp_path, layers, **model):
    (tmp_path / "mine.py").write_text(NAMED_LAYERS.format(layers=layers))
    train = {"model": {"name": "mine", **model}, "epochs": 1}
    return small(plugins=str(tmp_path / "mine.py"), train=train, metrics={"layers": True})


@pytest.mark.parametrize("freeze", [False, True])
def test_a_plugins_layers_are_read_before_a_later_one_changes_them(tmp_path, freeze):
    helpers.fill(tmp_path / "out", with_layers(tmp_path, ("first", "last"), freeze=freeze))
    results = assert_as_numpy(tmp_path / "out", layers=2)
    (key,) = results.results["trial"]
    before, after = (results.features(key, layer=layer).features for layer in (2, None))
    assert before.min() < 0
    np.testing.assert_allclose(before.clip(0), after, atol=1e-6)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ((), "names no layers"),
        (("frist",), "'frist'"),
        (("relu",), "runs 2 times"),
        (("unused",), "runs 0 times"),
    ],
)
def test_a_layer_that_cannot_be_read_costs_no_training(tmp_path, capsys, layers, cause):
    results = helpers.run_bare(with_layers(tmp_path, layers) | {"seeds": [0, 1]}, tmp_path / "out")
    assert results.results["test/nc1"].notna().all()
    assert capsys.readouterr().err.count(cause) == 1
    with pytest.raises(NoLayers, match=cause):
        results.features(results.results["trial"][0], layer=1)


def test_asking_for_more_changes_no_key_and_no_other_number(tmp_path):
    noisy = MARGIN.replace("right =", "import torch; torch.rand(9); features[:] = labels[:] = 0; right =")
    (tmp_path / "margin.py").write_text(noisy)
    sweep = small(methods="lff", train={"model": "cnn", "image_size": 25, "epochs": 2})
    more = sweep | {"plugins": str(tmp_path / "margin.py"), "metrics": {"layers": True, "collapse": "val"}}
    for name, each in {"plain": sweep, "more": more}.items():
        helpers.fill(tmp_path / name, each)
    plain, more = (ncray.load(tmp_path / name).history for name in ("plain", "more"))
    assert more[["val/nc1_bias_layer2", "test/margin_mean"]].notna().all(axis=None)
    same = [name for name in plain if not name.startswith("time/")]
    assert plain[same].equals(more[same])


def test_layers_follow_metrics_every_and_the_kept_epochs_are_whole(tmp_path):
    helpers.fill(tmp_path, small(train={"epochs": 5}, select="last", metrics={"layers": True, "every": 2}))
    history = ncray.load(tmp_path).history.set_index("epoch")
    assert history["test/nc1_layer1"].dropna().index.tolist() == [2, 4, 5]
    assert history["train/nc1_aligned"].dropna().index.tolist() == [2, 4, 5]
    assert history[["test/nc1", "test/nc1_bias"]].notna().all(axis=None)


def test_data_without_a_shortcut_has_collapse_onto_its_attribute_and_no_aligned_samples(tmp_path):
    entry = layouts.own(tmp_path / "mine", count=200) | {"name": "csv"}
    train = {"model": "mlp", "image_size": 7, "epochs": 1}
    helpers.fill(tmp_path / "out", small(datasets=entry, bias_ratios="none", train=train))
    results = ncray.load(tmp_path / "out")
    (row,) = results.results.to_dict("records")
    got, stored = results.features(row["trial"]), results.predictions()
    assert row["test/nc1_bias"] == pytest.approx(plain_collapse.nc1(got.features, got.groups), rel=1e-4)
    assert "train/nc1_aligned" not in row
    assert got.conflicting is None
    assert got.ids.tolist() == stored["id"].tolist()
    assert [got.group_names[group] for group in got.groups] == stored["group"].tolist()
    wrongs = [({"layer": 0}, "layers 1 to 3"), ({"layer": 4}, "no layer 4"), ({"layer": "fc"}, "a number")]
    for wrong, message in (*wrongs, ({"split": "tset"}, "Did you mean test"), ({"epoch": 7}, "epoch 7")):
        with pytest.raises(ncray.InputError, match=message):
            results.features(row["trial"], **wrong)
    with pytest.raises(ncray.InputError, match="not in the sweep"):
        results.features("other")


def test_a_part_named_bias_does_not_replace_collapse_onto_the_bias():
    loop = helpers.loop(metrics={"collapse": "test"})
    alone = loop.evaluator.measure("test", 1).scores
    loop.method.feature_parts = lambda: {"bias": slice(None)}
    both = loop.evaluator.measure("test", 1).scores
    assert (both["test/nc1_bias"], both["test/nc1_bias_part"]) == (alone["test/nc1_bias"], alone["test/nc1"])

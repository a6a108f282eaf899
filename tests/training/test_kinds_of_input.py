"""Whole trials on vectors and table columns, and the manual's examples of them."""

import numpy as np
import pytest
import torch
import yaml

import ncray
from tests.support import helpers, kinds

pytestmark = pytest.mark.slow
PLUGIN = """\
import numpy as np
import pandas as pd
from torch import nn

from ncray.plugin import Dataset, Encoder, Sample, texts_of


class Points(Dataset):
    name, input_kind, shortcut = "points", "vector", True

    def samples(self):
        for row, (vector, label, group) in enumerate(zip(*np.load("a.npz").values())):
            groups = {"site": group, "day": label ^ (row % 5 == 0)}
            yield Sample(id=row, input=vector, label=label, groups=groups)


class Reviews(Dataset):
    name, input_kind = "reviews", "text"

    def samples(self):
        for row in pd.read_csv("t.csv").itertuples():
            yield Sample(id=row.Index, input=row.hypothesis, label=row.label)


class Bag(Encoder):
    name, takes, width, batch_norm = "bag", ("text",), 8, False

    def __init__(self, options, size):
        super().__init__()
        self.layer = nn.Linear(2, self.width)

    def forward(self, inputs):
        counts = [[text.split().count(word) for word in ("good", "bad")] for (text,) in texts_of(inputs)]
        return self.layer(self.layer.weight.new_tensor(counts))
"""


def first_key(out):
    return ncray.load(out).results["trial"][0]


def assert_gives_the_stored_predictions(out, inputs_of, key=None, split="test"):
    stored = ncray.load(out).predictions(key := key or first_key(out), split)
    logits = ncray.load_model(out, key).logits(inputs_of(stored["id"].astype(int).to_numpy()))
    np.testing.assert_allclose(logits.softmax(1)[:, 1], stored["p1"], atol=1e-6)


def test_the_how_to_of_arrays(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    exec(helpers.example("arrays", "python"), made := {})
    results = helpers.run_example("arrays", tmp_path)
    assert results["test/acc"].min() > 0.85
    assert results["train/nc1"].notna().all()
    (tmp_path / "embeddings.npz").rename("moved.npz")
    assert_gives_the_stored_predictions("out", made["inputs"].__getitem__)

    assert command("export", "out", "--trial", first_key("out"), "--to", "model.pt2")[0] == 0
    inputs = made["inputs"][:7].astype(np.float32)
    exported = torch.export.load("model.pt2").module()(torch.from_numpy(inputs))
    torch.testing.assert_close(exported, (model := ncray.load_model("out", first_key("out"))).logits(inputs))
    for wrong, message in (
        (inputs[:, 1:], "vectors of 32 numbers"),
        (inputs * np.nan, "non-finite"),
        ("a", "rows of"),
    ):
        with pytest.raises(ncray.InputError, match=message):
            model.predict(wrong)


def test_the_how_to_of_tables_and_an_outside_set(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    frame = kinds.loans()
    frame.loc[::9, "income"] = np.nan
    kinds.table(tmp_path / "loans.csv", frame)
    out = "runs/loans"
    assert helpers.run_example("tables", tmp_path, out)["test/auroc"].min() > 0.7
    exec(helpers.example("tables", "python"))
    assert_gives_the_stored_predictions(out, lambda rows: frame.iloc[rows, ::-1])

    elsewhere = kinds.loans(40, seed=1).assign(town="Bath").eval("income = 2 * income")
    kinds.table(tmp_path / "bath.csv", elsewhere)
    options = ("path=bath.csv", "features=[town, income]", "label=repaid")
    with helpers.bare():
        status, _, error = command(
            "evaluate", out, "csv", "--name", "bath", *(f"--set={each}" for each in options)
        )
    assert status == 0, error
    assert_gives_the_stored_predictions(out, elsewhere.iloc.__getitem__, split="bath")

    status, _, error = command("export", out, "--trial", first_key(out), "--to", "model.pt2")
    assert (status, "cannot be exported" in error) == (2, True)
    with pytest.raises(ncray.InputError, match="unknown column 'town'"):
        ncray.load_model(out, first_key(out)).predict([{"income": 1}])


def test_bias_audits_guessers_and_a_search_work_on_vectors(tmp_path):
    entry = kinds.npz(tmp_path / "a.npz", site=np.arange(300) % 3) | {"audit": "site"}
    blocks = [
        {"datasets": entry | {"bias": "shortcut"}, "methods": "dpr", "bias_ratios": "5%"},
        {"datasets": entry | {"bias": "label", "group": 1, "positive": 1}, "bias_ratios": "25%"},
        {"datasets": entry, "search": {"samples": 2}, "train": {"lr": {"loguniform": [1e-3, 1e-2]}}},
    ]
    done = helpers.run_bare(
        {"methods": "vanilla", "train": {"epochs": 2}, "blocks": blocks}, tmp_path / "out"
    )
    assert list(done.results["status"]) == ["done"] * 3
    assert done.results["test/auroc_gap/site"].notna().all()
    assert done.features(done.results["trial"][0], "train").conflicting.mean() == pytest.approx(
        0.05, abs=0.01
    )
    again = helpers.plan(yaml.safe_load((tmp_path / "out" / "best.yaml").read_text()))
    assert [trial.key for trial in again.trials()] == list(done.results["trial"])


def test_plugins_give_vectors_text_and_several_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds.npz(tmp_path / "a.npz")
    kinds.texts(tmp_path / "t.csv")
    (tmp_path / "mine.py").write_text(PLUGIN)
    blocks = [
        {"datasets": "points", "train": {"model": "identity", "lr": 0.05}, "select": "last"},
        {"datasets": "reviews", "train": {"model": "bag", "lr": 0.1, "epochs": 9}},
    ]
    sweep = {"plugins": str(tmp_path / "mine.py"), "methods": "vanilla", "blocks": blocks}
    out = tmp_path / "out"
    points, reviews = (row for _, row in helpers.run_bare(sweep, out).results.iterrows())
    assert points["train/acc_aligned/site"] > points["train/acc_conflicting/site"]
    assert points["test/acc_conflicting/day"] != points["test/acc_conflicting/site"]
    assert reviews["test/acc"] == 1
    assert_gives_the_stored_predictions(out, kinds.pairs()["hypothesis"].__getitem__, reviews["trial"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {"image_size": 224}}, "train: image_size is for images, and a dataset has vectors"),
        ({"train": {"augment": {"flip": True}}}, "augment is for images"),
        ({"guesser": {"train": {"normalize": "cifar"}}}, "guesser.train: normalize is for images"),
        (
            {"train": {"model": "resnet18"}},
            "has vectors, which the model resnet18 does not take. These do: mlp, identity",
        ),
        ({"methods": {"name": "selecmix", "auxiliary_model": "cnn"}}, "the model cnn does not take"),
        ({"train": {"input_kind": "image"}}, "follows from the data"),
        (
            {"datasets": "colored_digits", "train": {"model": "identity"}},
            "has images, which the model identity",
        ),
    ],
)
def test_settings_for_another_kind_are_refused(tmp_path, changes, message):
    with pytest.raises(ncray.InputError, match=message):
        helpers.plan({"datasets": kinds.npz(tmp_path / "a.npz"), "methods": "vanilla"} | changes)

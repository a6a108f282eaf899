"""The text encoder, on a tiny BERT in a folder."""

import shutil

import numpy as np
import pytest
import torch

import ncray
from ncray.data.contents import given
from ncray.models import MODELS
from ncray.models.transformer import Transformer
from ncray.training import checkpoints
from tests.support import helpers, kinds

pytestmark = helpers.several_workers  # One pytest worker then imports the library, which is slow.
PAIRS = kinds.pairs()[["premise", "hypothesis"]]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return kinds.tiny_bert(tmp_path_factory.mktemp("bert"))


def sweep(tmp_path, model, **changes):
    train = {"model": model, "epochs": 2, "batch_size": 32}
    return {
        "datasets": kinds.texts(tmp_path / "t.csv"),
        "methods": "vanilla",
        "bias_ratios": "none",
        "train": train,
    } | changes


@pytest.mark.parametrize("pooling", ["mean", "first"])
@torch.no_grad()
def test_features_are_the_librarys_for_each_pair_alone(tmp_path, bert, pooling):
    from transformers import AutoModel, AutoTokenizer

    spec = helpers.data_of(kinds.texts(tmp_path / "t.csv")).spec
    encoder = MODELS.build(bert | {"pooling": pooling}, spec.size, "text").eval()
    features = encoder(torch.from_numpy(given.encoded(PAIRS[:20], spec)))
    net, tokeniser = AutoModel.from_pretrained(bert["id"]), AutoTokenizer.from_pretrained(bert["id"])
    for ours, pair in zip(features, PAIRS[:20].to_numpy(), strict=True):
        (tokens,) = net(**tokeniser(*pair, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(
            ours, tokens.mean(0) if pooling == "mean" else tokens[0], atol=1e-5, rtol=0
        )


def test_a_frozen_encoder_embeds_once_saves_no_copy_and_loads_again(tmp_path, bert, cache, monkeypatch):
    model = bert | {"id": str(shutil.copytree(bert["id"], tmp_path / "bert")), "freeze": True, "neck": 8}
    rows, forward = [], Transformer.forward
    monkeypatch.setattr(
        Transformer, "forward", lambda self, inputs: rows.append(len(inputs)) or forward(self, inputs)
    )
    methods = ["vanilla", {"name": "jtt", "copies": 1}, "end", "dpr", "ula", "selecmix"]
    folder = helpers.fill(
        tmp_path / "out", sweep(tmp_path, model, methods=methods), only=lambda trial: not trial.cell.skipped
    )
    assert sum(rows) == 120 + 1  # One text tries the model out.
    assert [cell.method for cell in folder.plan().cells if cell.skipped] == ["selecmix"]
    key = next(folder.plan().trials()).key
    assert sum(map(torch.numel, helpers.weights(folder.trial(key)).values())) == 17 * 8 + 9 * 2

    stored = ncray.load(folder.path).predictions(key)
    probabilities = ncray.load_model(folder.path, key).logits(PAIRS.iloc[stored["id"].astype(int)]).softmax(1)
    np.testing.assert_allclose(probabilities[:, 1], stored["p1"], atol=1e-6)
    with pytest.raises(ncray.InputError, match="takes 2 texts for each sample, and these have 1"):
        ncray.load_model(folder.path, key).predict(["good film"])
    kinds.tiny_bert(tmp_path / "bert", seed=1)
    with pytest.raises(ncray.InputError, match="have changed since it was trained"):
        ncray.load_model(folder.path, key)
    assert next(helpers.plan(sweep(tmp_path, model)).trials()).key != key


def test_fine_tuning_has_its_own_defaults_and_resumes_exactly(tmp_path, bert, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
    changes = sweep(tmp_path, bert, metrics={"layers": True}, keep="last")
    straight = helpers.train(tmp_path / "a", **changes)
    helpers.train_until(1, tmp_path / "b", **changes)
    assert helpers.numbers(helpers.train(tmp_path / "b", **changes)) == helpers.numbers(straight)
    last = helpers.numbers(straight)[-1]
    assert (last["train/lr"], last["test/nc1_layer2"]) == (2e-5, pytest.approx(last["test/nc1"], rel=1e-3))
    before = MODELS.build(bert, 0, "text").state_dict()
    after = helpers.weights(straight)
    assert not torch.equal(
        after[f"network.encoder.{(name := 'net.encoder.layer.0.output.dense.weight')}"], before[name]
    )


def test_naming_a_model_replaces_the_frozen_default(tmp_path, bert):
    entry = {"datasets": kinds.texts(tmp_path / "t.csv"), "methods": "vanilla"}
    cells = helpers.resolve(entry | {"train": [{"model": {"id": bert["id"]}}, {"model": bert}]})
    trains = [cell.settings["train"] for cell in cells]
    assert [(each["model"].get("freeze"), each["lr"], each["epochs"]) for each in trains] == [
        (True, 1e-3, 20),
        (None, 2e-5, 3),
    ]


def test_tables_say_how_many_samples_are_cut(tmp_path, bert):
    (cell,) = helpers.resolve(sweep(tmp_path, bert | {"max_tokens": 20}))
    cut = sum(len(" ".join(pair).split()) + 3 > 20 for pair in PAIRS.to_numpy())
    assert cell.caveats == [f"{cut} of 120 samples are cut to their first 20 tokens"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, "has no tokeniser"),
        ("model.safetensors", "cut short", "cannot read"),
        (
            "config.json",
            lambda text: text.replace('"num_hidden_layers": 2', '"num_hidden_layers": 3'),
            "no weights for",
        ),
    ],
)
def test_a_bad_folder_is_refused_before_training(tmp_path, bert, name, content, message):
    file = shutil.copytree(bert["id"], tmp_path / "bert") / name
    file.write_text(content(file.read_text()) if callable(content) else content) if content else file.unlink()
    with pytest.raises(ncray.InputError, match=message):
        helpers.plan(sweep(tmp_path, bert | {"id": str(file.parent)}), prepare=True)


@pytest.mark.slow
def test_the_manuals_example_and_an_outside_set_with_long_texts(tmp_path, bert, command):
    kinds.texts(tmp_path / "pairs.csv")
    results = helpers.run_example("text", tmp_path, train={"model": bert | {"freeze": True, "neck": [256]}})
    assert list(results["status"]) == ["done", "done"]
    kinds.texts(path := tmp_path / "long.csv", kinds.pairs(6).assign(premise="very " * 40))
    options = (f"--set={each}" for each in (f"path={path}", "text=[hypothesis, premise]", "label=label"))
    with helpers.bare():
        status, _, error = command("evaluate", tmp_path / "out", "csv", "--name", "long", *options)
    assert (status, "6 of 6 samples are cut to their first 32 tokens" in error) == (0, True)

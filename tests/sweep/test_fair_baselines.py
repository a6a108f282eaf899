"""Recipes, each method's defaults, `settings: authors`, and what tables say each column knew."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

import ncray
from ncray.analysis.bias_label_use import NOWHERE, SELECTION, TRAINING, use_of_bias_labels
from ncray.analysis.layout import baseline_column, layouts
from ncray.config.trial import Settings
from ncray.core.errors import InputError
from ncray.data import DATASETS
from ncray.data.images.decoding import decode
from ncray.guessers import guesser_settings
from ncray.report.figures.canvas import Looks
from ncray.report.figures.gradients import gradient_curves
from ncray.report.scores import Scores
from ncray.report.tables import grids
from ncray.sweep import method_defaults
from ncray.sweep.shipped import shipped_sweeps
from tests.plugin.support import saved
from tests.support import helpers, kinds
from tests.support.helpers import small


def test_the_fields_recipe_is_the_default_and_the_medical_one_has_a_name():
    sweep = {"datasets": ["waterbirds", "celeba"], "methods": "vanilla"}
    assert helpers.settings_halves(sweep) == helpers.settings_halves(sweep | {"recipe": "standard"})
    medical = helpers.plan(sweep | {"recipe": "medical"})
    assert {(cell.model, cell.select) for cell in medical.cells} == {("resnet34", "val/loss")}
    assert "pretrained" not in str(medical.notes)
    plan = helpers.plan(sweep)
    for cell in plan.cells:
        assert (cell.model, cell.select, cell.table_metric) == (
            "resnet50",
            "val/acc_worst_group",
            "test/acc_worst_group",
        )
        assert cell.settings["early_stopping"] is None
        assert not helpers.Settings(**cell.settings).train.augments
    assert plan.cells[1].settings["dataset"]["centre_crop"]
    assert helpers.resolve(sweep | {"recipe": "standard", "headline": "acc"})[0].table_metric == "test/acc"


def test_training_can_see_the_centre_alone():
    source = helpers.loop(train={"crop": 0.8, "random_crop": False, "augment": {"flip": True}}).sources[
        "train"
    ]
    drawn, centres = helpers.batch(source, torch.arange(20)).images, source.inputs(slice(20))
    same, mirrored = ((drawn == each).flatten(1).all(1) for each in (centres, centres.flip(3)))
    assert (same | mirrored).all()
    assert 0 < same.sum() < 20


def test_a_centre_crop_takes_the_middle_square(tmp_path):
    pixels = np.random.RandomState(0).randint(256, size=(218, 178, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := tmp_path / "face.png")
    whole, square = (
        decode([file], 178, tmp_path, "faces", True, square=each).images([file])[:][0]
        for each in (False, True)
    )
    assert np.array_equal(square, pixels[20:198])
    assert not np.array_equal(whole, square)


def authors(name, dataset, **rest):
    return helpers.plan(
        {"datasets": dataset, "methods": [name, {"name": name, "settings": "authors"}]} | rest
    )


def test_authors_settings_follow_the_dataset_and_ratio_in_one_column():
    plan = authors("disent", "corrupted_cifar10")
    own = [(cell.settings["train"], cell.settings["method"]) for cell in plan.cells[1::2]]
    found = [(train["optimizer"], train["lr"], method["lambda_dis"]) for train, method in own]
    assert found == [("adam", 5e-4, 1), ("adam", 1e-3, 5), ("adam", 1e-3, 5), ("adam", 1e-3, 1)]
    (layout,) = layouts(plan)
    assert (layout.columns, len(layout.rows)) == (["disent", "disent settings=authors"], 4)
    assert "train.optimizer" in layout.unequal


def usual(method, dataset, ratio=None, **rest):
    ratios = {"bias_ratios": ratio} if ratio else {}
    return helpers.resolve({"datasets": dataset, "methods": method, **ratios, **rest})[0]


SGD, ADAM = {"train": {"optimizer": "sgd"}}, {"train": {"optimizer": "adam"}}


@pytest.mark.parametrize(
    ("method", "dataset", "ratio", "rest", "options"),
    [
        ("disent", "colored_mnist", "1%", {}, {"lambda_dis": 10}),
        ("disent", "colored_mnist", "1%", {"recipe": "cnn"}, {"lambda_dis": 1}),
        ("disent", "corrupted_cifar10", "1%", {}, {"lambda_dis": 1}),
        ("disent", "corrupted_cifar10", "1%", ADAM, {"lambda_dis": 5}),
        ("disent", "bffhq", "1%", {}, {"lambda_dis": 2, "lambda_swap": 0.1, "lr_factor": 0.1}),
        ({"name": "disent", "lambda_dis": 10}, "colored_digits", "5%", SGD, {"lambda_dis": 10}),
        ("selecmix", "colored_mnist", "1%", {}, {"auxiliary_lr": 0.01}),
        ("selecmix", "colored_mnist", "5%", {}, {"auxiliary_lr": 0.02}),
        ("selecmix", "colored_mnist", "5%", SGD, {"auxiliary_lr": None}),
        ("afr", "celeba", None, {}, {"gamma": 1.44, "anchor": 0.001, "steps": 1000, "refit_lr": 0.02}),
        ("end", "colored_mnist", "5%", SGD, {"length": 8}),
        ("end", "corrupted_cifar10", "5%", {}, {"length": 8, "alpha": 3, "beta": 10}),
        ("end", "corrupted_cifar10", "5%", ADAM, {"alpha": 0.1, "beta": 0.1}),
        ("afr", "waterbirds", None, {}, {"gamma": 10}),
        ("logit_correction", "waterbirds", None, {}, {"q": 0.8, "temperature": 0.1, "guesser_weight": 2}),
        ("biascon", "celeba", None, {}, {"cap": 30}),
        ("jtt", "waterbirds", None, {}, {"first_share": 0.2, "copies": 100}),
        ("jtt", "colored_mnist", "5%", {}, {"copies": 50}),
        ("jtt", "adult", None, {}, {"copies": 1}),
        ("dpr", "multi_color_mnist", "1%", {}, {"temperature": 3}),
        ("jtt", "ham10000", None, {}, {"copies": None}),
    ],
)
def test_a_methods_options_follow_the_dataset_optimiser_and_ratio(method, dataset, ratio, rest, options):
    assert options.items() <= usual(method, dataset, ratio, **rest).settings["method"].items()


def with_shortcut(path, in_positives, in_negatives):
    """A sweep on vectors with a quarter of positives, and these shares of each class in the group 1."""
    random = np.random.default_rng(0)
    labels = (random.random(12000) < 0.25).astype(int)
    groups = (random.random(12000) < np.where(labels, in_positives, in_negatives)).astype(int)
    inputs = random.normal(size=(12000, 4)) + np.outer(labels, [2, 0, 0, 0]) + np.outer(groups, [0, 4, 0, 0])
    entry = kinds.npz(path / "vectors.npz", inputs=inputs, labels=labels, groups=groups)
    return {"datasets": entry, "methods": "etf_debias", "train": {"lr": 0.01, "epochs": 5}}


def test_etf_debias_narrows_a_weak_bias_which_the_papers_target_reverses(tmp_path):
    def lead_of_group_1(name, method):
        sweep = with_shortcut(tmp_path, 0.85, 0.6) | {"methods": method}
        last = helpers.numbers(helpers.train_sweep(sweep, tmp_path / name, helpers.worker()))[-1]
        return last["test/tpr/1"] - last["test/tpr/0"]

    assert lead_of_group_1("a", "vanilla") > 0.2
    assert abs(lead_of_group_1("b", "etf_debias")) < 0.15
    assert lead_of_group_1("c", {"name": "etf_debias", "target": "tie"}) < -0.5


@pytest.mark.parametrize("class_weights", ["none", "balanced"])
def test_etf_debias_leaves_no_prior_in_the_features_under_a_weak_shortcut(tmp_path, class_weights):
    """The classes overlap, and are equally far from 0. So without a prior, their recalls are equal."""
    random, count = np.random.default_rng(0), 30_000
    groups = (random.random(count) < 0.15).astype(int)
    labels = (random.random(count) < np.where(groups, 0.5, 0.3)).astype(int)
    inputs = random.normal(size=(count, 4)) + np.outer(labels - 0.5, [1, 0, 0, 0])
    sweep = {
        "datasets": kinds.npz(tmp_path / "vectors.npz", inputs=inputs, labels=labels, groups=groups),
        "methods": {"name": "etf_debias", "target": "label"},
        "train": {"lr": 0.01, "epochs": 8, "schedule": "cosine", "class_weights": class_weights},
    }
    last = helpers.numbers(helpers.train_sweep(sweep, tmp_path / "out", helpers.worker()))[-1]
    assert last["test/tpr/0"] == pytest.approx(1 - last["test/fpr/0"], abs=0.1)


@pytest.mark.parametrize(
    ("in_negatives", "options", "target"),
    [
        (0.6, {}, "label"),
        (0.05, {}, None),
        (0.6, {"target": "tie"}, "tie"),
        (0.6, {"tie": {0: 0, 1: 1}}, None),
        (0.6, {"groups": "guessed"}, None),
    ],
)
def test_the_plan_gives_etf_debias_another_target_only_for_a_weak_shortcut(
    tmp_path, in_negatives, options, target
):
    sweep = with_shortcut(tmp_path, 0.85, in_negatives) | {"methods": {"name": "etf_debias"} | options}
    plan = helpers.plan(sweep, prepare=True)
    assert plan.cells[0].settings["method"].get("target") == target
    assert any("`target: label`" in note for note in plan.notes) == (target == "label")


def test_a_rare_class_does_not_make_a_weak_shortcut_look_strong(tmp_path):
    """The tie is right for 85% of all samples, but for only 20% of the small group."""
    cells = np.repeat([[0, 0], [1, 0], [0, 1], [1, 1]], [3320, 280, 320, 80], axis=0)
    inputs = np.random.default_rng(0).normal(size=(len(cells), 4))
    entry = kinds.npz(tmp_path / "vectors.npz", inputs=inputs, labels=cells[:, 0], groups=cells[:, 1])
    plan = helpers.plan({"datasets": entry, "methods": "etf_debias"}, prepare=True)
    assert plan.cells[0].settings["method"]["target"] == "label"


def test_a_table_names_the_target_that_is_not_the_papers(tmp_path):
    plan = helpers.plan(with_shortcut(tmp_path, 0.85, 0.6), prepare=True)
    assert layouts(plan)[0].columns == ["etf_debias† target=label"]


def test_an_ablation_keeps_the_target_that_the_plan_chose(tmp_path):
    def targets(**ablate):
        sweep = with_shortcut(tmp_path, 0.85, 0.6) | {"methods": {"name": "etf_debias", "ablate": ablate}}
        return [cell.settings["method"]["target"] for cell in helpers.plan(sweep, prepare=True).cells]

    assert targets(groups="guessed", target="tie") == ["label", "label", "tie"]
    with pytest.raises(InputError, match="tie would be ignored"):
        targets(tie={0: 0, 1: 1})


@pytest.mark.parametrize("row", method_defaults.ROWS, ids=lambda row: row.method.name)
def test_each_row_names_real_datasets_and_valid_options(row):
    assert set(row.datasets) <= DATASETS.components.keys()
    options = row.options | (row.authors.options if row.authors else {})
    assert options.items() <= dict(row.method.Options(**options)).items()


def test_a_subclass_gets_them_too_and_a_plugin_of_the_same_name_does_not(tmp_path):
    code = """
from ncray.methods.disent import DisEnt
from ncray.plugin import Vanilla
class Same(DisEnt): name = "same"
class Own(DisEnt):
    name = "own"
    class Options(DisEnt.Options): lambda_dis: float = 3
class Afr(Vanilla): name = "afr"
"""
    sweep = {"plugins": saved(tmp_path, code), "datasets": "celeba", "methods": ["same", "own", "afr"]}
    assert [cell.settings["method"].get("lambda_dis") for cell in helpers.resolve(sweep)] == [1, 3, None]


def test_strong_weight_decay_reaches_a_subclass_and_any_list_of_settings_but_no_guesser(tmp_path):
    plugin = saved(tmp_path, "from ncray.methods.group_dro import GroupDro\nclass G(GroupDro): name = 'g'")
    methods = ["g", {"name": "group_dro", "groups": "guessed"}, "dpr"]
    sweep = {"plugins": plugin, "datasets": "waterbirds", "methods": methods}
    cells = helpers.resolve(sweep | {"train": [{"batch_size": 32}, {"epochs": 5}]})
    decays = {(cell.method, cell.settings["train"]["weight_decay"]) for cell in cells}
    assert decays == {("g", 1), ("group_dro", 1), ("dpr", 1e-4)}
    _, guessed, dpr = (Settings.model_validate(cell.settings) for cell in helpers.resolve(sweep))
    assert guesser_settings(guessed) == guesser_settings(dpr)


@pytest.mark.parametrize("method", ["group_dro", "jtt"])
def test_strong_weight_decay_is_the_default_where_it_belongs_and_its_lack_is_marked(method):
    cell = usual(method, "waterbirds")
    assert cell.identity == usual({"name": method, "settings": "authors"}, "waterbirds").identity
    assert (cell.settings["train"]["weight_decay"], cell.caveats) == (1, [])
    for other in (
        usual({"name": method, "settings": "recipe"}, "waterbirds"),
        usual(method, "waterbirds", train={"lr": 0.01}),
        usual(method, "waterbirds", train={"model": "resnet18"}),
        usual(method, "waterbirds", **ADAM),
    ):
        assert other.settings["train"]["weight_decay"] == 1e-4
        assert "settings" not in other.settings["method"]
        assert "without the strong weight decay" in other.caveats[0]


@pytest.mark.slow
@pytest.mark.long
def test_under_sgd_no_method_that_depends_on_its_optimiser_falls_well_below_vanilla(tmp_path):
    train = {"optimizer": "sgd", "lr": 0.05, "weight_decay": 1e-3, "epochs": 60, "schedule": "cosine"}
    methods = ["vanilla", "disent", "biascon", "sd"]
    helpers.fill(tmp_path, small(methods=methods, train=train, metrics={"every": 99}))
    scores = ncray.load(tmp_path).results.set_index("method")["val/acc_unbiased"]
    assert (scores > scores["vanilla"] - 0.08).all(), scores


def test_ula_is_skipped_without_a_pretrained_encoder():
    assert "pretrained" in usual("ula", "colored_digits").skipped
    assert usual("ula", "waterbirds").skipped is None


@pytest.mark.parametrize(
    ("method", "dataset", "rest", "epochs"),
    [
        ("dpr", "waterbirds", {}, 2),
        ("dpr", "ham10000", {}, 8),
        ("dpr", "ham10000", {"train": {"epochs": 12}}, 3),
        ("dpr", "ham10000", {"train": {"epochs": {"choice": [99, 200]}}, "search": {"samples": 2}}, 8),
        ("dpr", "ham10000", {"guesser": {"train": {"epochs": 50}}}, 50),
        ("dpr", "colored_mnist", {"recipe": "cnn"}, 1),
        ("xrm", "colored_mnist", {"recipe": "cnn"}, 2),
        ("xrm", "colored_mnist", {"guesser": {"train": {"epochs": 1}}}, 1),
    ],
)
def test_a_guesser_has_its_recipes_length(method, dataset, rest, epochs):
    assert (
        guesser_settings(helpers.Settings(**usual(method, dataset, **rest).settings)).train.epochs == epochs
    )


@pytest.mark.parametrize(
    ("dataset", "rest", "wanted"),
    [
        ("colored_digits", {}, ("imagenet", 1)),
        ("colored_mnist", {"recipe": "published"}, ("imagenet", 1)),
        ("bffhq", {}, ("imagenet", 1)),
        ("bar", {}, ("cifar", 1)),
    ],
)
def test_imagenet_weights_bring_imagenets_input(dataset, rest, wanted):
    model = {"name": "resnet18", "pretrained": "IMAGENET1K_V1"}
    train = usual("vanilla", dataset, train={"model": model}, **rest).settings["train"]
    assert (train["normalize"], train["input_scale"]) == wanted
    own = usual("vanilla", dataset, train={"model": model, "normalize": "none"}, **rest)
    assert own.settings["train"]["normalize"] == "none"


def test_what_the_sweep_states_wins_over_them():
    sweep = {"methods": {"name": "jtt", "settings": "authors", "copies": 20}, "train": {"lr": 0.5}}
    (cell,) = authors("jtt", "waterbirds", recipe="standard", **sweep).cells
    train, method = cell.settings["train"], cell.settings["method"]
    assert (train["lr"], train["weight_decay"], method["copies"], method["first_share"]) == (0.5, 1, 20, 0.2)


def test_a_setting_that_only_some_entries_state_is_refused():
    with pytest.raises(ncray.InputError, match="give lr in every entry"):
        authors("lff", "colored_mnist", train=[{"lr": 0.01}, {"epochs": 3}])


def test_data_without_authors_settings_is_refused():
    with pytest.raises(ncray.InputError, match="no settings for colored_digits"):
        authors("group_dro", "colored_digits")
    with pytest.raises(ncray.InputError, match=r"at 20%\. They have some for 0\.5%, 1%, 2%, 5%"):
        authors("disent", "corrupted_cifar10", bias_ratios="20%")


@pytest.mark.parametrize("name", ["etf_debias", "resnet34"])
def test_the_shipped_tables_have_one_column_for_each_method_and_sound_settings(name):
    plan = helpers.plan(name)
    (layout,) = layouts(plan)
    assert len(layout.columns) == 8
    assert not re.search("lambda_dis|auxiliary_lr", shipped_sweeps()[name].read_text())
    assert layout.by_row["selecmix"] == ["method.auxiliary_lr"]
    assert baseline_column(layout, "selecmix auxiliary_lr=0.02") == "selecmix"


BIASED, GUESSED = {"validation": "biased"}, {"validation": "biased", "select": "val/acc_guessed"}
SEARCH = {"train": {"lr": {"uniform": [0.1, 0.2]}}, "search": {"samples": 1}}


@pytest.mark.parametrize(
    ("changes", "use"),
    [
        ({"methods": "end", "select": "last"}, TRAINING),
        ({"methods": "dfr", "select": "last"}, TRAINING),
        (BIASED, SELECTION),
        ({"select": "val/acc_guessed"}, SELECTION),
        ({"select": "last", "early_stopping": {"monitor": "val/loss"}}, SELECTION),
        (BIASED | SEARCH | {"select": "last"}, SELECTION),
        ({"select": "last", "early_stopping": {"monitor": "val/loss", "train_on": True}}, NOWHERE),
        (GUESSED | SEARCH, NOWHERE),
        (GUESSED | {"tuned": {"train.lr": "searched"}}, SELECTION),
        (GUESSED | {"methods": {"name": "end", "groups": "guessed"}}, NOWHERE),
    ],
)
def test_what_a_cell_knew(changes, use):
    plan = helpers.plan(small(**changes))
    assert use_of_bias_labels(plan.cells[0], plan.cells[0].select, plan) == use


def test_the_epoch_at_which_candidates_were_ranked_counts_too():
    plan = helpers.plan(small(**BIASED | SEARCH | {"search": {"samples": 1, "metric": "val/acc_guessed"}}))
    assert use_of_bias_labels(plan.cells[0], "last", plan) == SELECTION


def test_the_notes_and_the_figure_reach_the_report(tmp_path):
    methods = ["vanilla", "etf_debias", "ccdb"]
    helpers.fill(tmp_path, small(methods=methods, metrics={"gradients": True}, **GUESSED))
    scores = Scores(ncray.load(tmp_path))
    (layout,) = layouts(plan := scores.stored.plan)
    notes = " ".join(grids.score_table(layout, scores).notes)
    assert "Bias labels are used in training by etf_debias†; nowhere by vanilla, ccdb." in notes
    assert "Reconstructed without the authors' code: ccdb." in notes
    (figure,) = gradient_curves(layout, scores, Looks(plan))
    assert [len(axes.lines) for axes in figure.draw().axes] == [4] * 6

"""`recipe: standard`, `settings: authors`, and what tables say each column knew."""

import numpy as np
import pytest
import torch
from PIL import Image

import ncray
from ncray.data.sources.decoding import decode
from ncray.report.figures.canvas import Looks
from ncray.report.figures.gradients import gradient_curves
from ncray.report.scores import Scores
from ncray.report.tables import grids
from ncray.results.baselines import baseline_column
from ncray.results.knowledge import NOWHERE, SELECTION, TRAINING, use_of_bias_labels
from ncray.results.layout import layouts
from tests.support import helpers
from tests.support.helpers import small


def test_the_standard_recipe_is_the_fields_and_the_plan_points_to_it():
    sweep = {"datasets": ["waterbirds", "celeba"], "methods": "vanilla"}
    assert str(helpers.plan(sweep).notes).count("`recipe: standard`") == 2
    plan = helpers.plan(sweep | {"recipe": "standard"})
    assert "`recipe: standard`" not in str(plan.notes)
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
    drawn, centres = helpers.batch(source, torch.arange(20)).images, source.images(slice(20))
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
    assert "Use `lambda_dis: 1`" in str(plan.notes)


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
    assert "lambda_dis" not in str(plan.notes)
    assert layout.by_row["selecmix"] == ["method.auxiliary_lr"]
    assert baseline_column(layout, "disent lambda_dis=1.0") == "disent"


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

"""Figures and the page, from real trials."""

import json
import shutil

import numpy as np
import pytest
import torch

import ncray
from ncray.analysis.report_folder import ReportFolder
from ncray.core.locations import Locations
from ncray.report import writing
from ncray.report.contents import Report
from ncray.report.document import CannotDraw
from ncray.report.figures import curves, inside, summaries
from ncray.report.scores import Scores
from ncray.store.output_folder import OutputFolder
from tests.support import helpers, layouts, made_up, study
from tests.support.helpers import small


def figures(folder):
    """Undrawn, by name."""
    report = Report(folder.plan(), folder, Scores(ncray.load(folder.path)), Locations.choose())
    return {" ".join(each.name.split()): each for section in report.sections for each in section.figures}


def test_a_curve_is_the_mean_of_the_seeds_and_ends_with_the_shortest(tmp_path):
    def epochs(trial):
        return [{"train/nc1": value} for value in [[4, 3, None, 1, 9], [2, 1, 7, 1], []][trial.seed]]

    folder = made_up.folder(tmp_path, small(seeds=[0, 1, 2]), epochs)
    drawn = figures(folder)["curves colored_digits mlp 5%"].draw()
    assert drawn.axes[0].lines[0].get_xydata().tolist() == [[1, 3], [2, 2], [4, 1]]
    assert {*drawn.axes[0].collections[0].get_paths()[0].vertices[:, 1]} == {1, 2, 3, 4}
    assert drawn.legends[0].texts[0].get_text() == "vanilla (n=2)"


def test_a_method_keeps_its_colour_and_its_points_are_the_tables(tmp_path):
    def epochs(trial):
        return [{"test/acc_unbiased": 10 * trial.cell.bias_ratio + trial.seed / 10, "train/nc1": 1}]

    blocks = [{}, {"name": "few", "methods": "lff", "bias_ratios": "1%"}]
    sweep = small(methods=["vanilla", "lff"], bias_ratios=["5%", "2%"], seeds=[0, 1], blocks=blocks)
    found = figures(made_up.folder(tmp_path, sweep, epochs))
    vanilla, lff = (bars.lines[0] for bars in found["ratio colored_digits mlp"].draw().axes[0].containers)
    assert np.allclose(lff.get_xydata(), [[0.02, 25], [0.05, 55]])
    alone = found["curves few colored_digits mlp 1%"].draw().axes[0].lines[0]
    assert alone.get_color() == lff.get_color() != vanilla.get_color()
    assert alone.get_marker() == lff.get_marker() != vanilla.get_marker()


def test_the_heat_map_averages_to_the_tables_score(tmp_path):
    folder = helpers.fill(tmp_path, small(seeds=[0, 1], train={"epochs": 2}))
    results, (cell,) = ncray.load(tmp_path), folder.plan().cells
    accuracies, seeds = summaries.cell_accuracies(cell, Scores(results, "test/acc_gap"), folder)
    wanted = Scores(results, "test/acc_gap").entry(cell, "test/acc_unbiased").estimate.mean
    assert (seeds, accuracies.mean()) == (2, pytest.approx(wanted))


def test_calibration_has_one_scale_for_all_methods(tmp_path):
    sweep = study.sweep(tmp_path, methods=["vanilla", "group_balance"], seeds=0)
    found = figures(helpers.fill(tmp_path / "out", sweep))
    for name in ("forest csv mlp none test", "roc csv mlp none test by sex"):
        assert found[name].caption.endswith("The positive class is malignant.")
    first, second = found["calibration csv mlp none test by sex"].draw().axes
    assert first.lines[0].get_xdata().max() != second.lines[0].get_xdata().max()
    assert (first.get_xlim(), first.get_ylim()) == (second.get_xlim(), second.get_ylim())


def test_grad_cam_is_the_class_activation_map_where_the_head_reads_pooled_maps():
    """Selvaraju et al. prove that, for the last feature map of such a network."""
    method = helpers.loop(train={"model": "resnet20"}).method.eval()
    images = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    maps, predicted = inside.class_maps(method, images)
    activations = method.network.encoder.layers(images)
    assert torch.equal(predicted, method.network.predict(images).argmax(1))
    wanted = torch.einsum("nc,nchw->nhw", method.head()[0][predicted], activations).relu() / 4
    assert wanted.max() > 0
    torch.testing.assert_close(maps, wanted)


def test_a_figure_that_fails_costs_only_itself(tmp_path, monkeypatch, command):
    made_up.folder(tmp_path, small(), lambda _: [{"test/acc_unbiased": 0.5}])
    monkeypatch.setattr(curves, "_collapse", lambda *_: 1 / 0)
    status, _, error = command("report", tmp_path)
    page = (tmp_path / "report" / "index.html").read_text()
    assert status == 0
    assert "ZeroDivisionError" in error
    assert "ZeroDivisionError" in page
    assert "the weights are not in this folder" in page
    assert "50.0" in (tmp_path / "report" / "table.md").read_text()


def test_reading_a_folder_runs_no_plug_in_code_unasked(tmp_path):
    folder = made_up.folder(tmp_path, small(), lambda _: [{}], plugins=["plugins/0/theirs"])
    folder.trial(next(folder.plan().trials()).key).weights.touch()
    with pytest.raises(CannotDraw, match="it would run plug-in code"):
        figures(folder)["features colored_digits mlp 5%"].draw()


def test_a_new_report_removes_its_own_old_files_and_no_others(tmp_path):
    folder = ReportFolder(OutputFolder(tmp_path))
    with folder.rewriting(private=False) as report:
        report.save("figures/old.png", b"")
    for mine in ("report/figures/mine.png", "results.csv"):
        (tmp_path / mine).touch()
    (folder.path / "files.json").write_text(json.dumps({"files": ["figures/old.png", "../results.csv"]}))
    with folder.rewriting(private=False):
        assert sorted(path.name for path in tmp_path.rglob("*.[pc]??")) == ["mine.png", "results.csv"]


def drawn(out):
    pictures = {
        suffix: {path.stem for path in out.glob(f"report/figures/*.{suffix}")} for suffix in ("png", "pdf")
    }
    assert pictures["png"] == pictures["pdf"]
    return {name.partition("-")[0] for name in pictures["png"]}


@pytest.mark.slow
def test_patients_images_and_file_names_stay_out_unless_asked_for(tmp_path, command):
    entry = layouts.own(tmp_path / "ward7") | {
        "name": "csv",
        "bias": "label",
        "positive": "carcinoma",
        "group": "Oslo",
    }
    train = {"model": "resnet20", "image_size": 7, "epochs": 1, "batch_size": 16}
    sweep = small(datasets=entry, bias_ratios=0, seeds=[0, 1], train=train)
    folder = helpers.fill(out := tmp_path / "out", sweep, lambda trial: trial.seed == 0)
    folder.trial(folder.plan().cells[0].trials[1]).fail("cannot read scans/17.png", "")

    def leaks():
        content = b"".join(path.read_bytes() for path in out.glob("report/**/*.*"))
        return [
            b"ward7" in content,
            b"17.png" in content,
            "grad" in drawn(out),
            not ReportFolder(folder).shareable_files(),
        ]

    writing.write_report(folder.plan(), folder, ncray.load(out), Locations.choose())
    assert drawn(out) == {"curves", "bias", "cells", "features", "study", "roc", "calibration", "forest"}
    assert (leaks(), list(out.rglob("grad-cam.npz"))) == ([False] * 4, [])
    assert "17.png" in command("report", out, "--images")[1]
    assert leaks() == [True] * 4
    with_images = [*out.rglob("grad-cam*"), out / "report" / "index.html"]
    assert {path.stat().st_mode & 0o077 for path in with_images} == {0}
    command("report", out, "--tables-only")
    assert leaks() == [False] * 4


@pytest.mark.slow
def test_figures_are_drawn_again_from_a_copy_without_weights(tmp_path, command, monkeypatch):
    train = {"model": "resnet20", "epochs": 1, "batch_size": 256}
    folder = helpers.fill(tmp_path / "out", small(methods="disent", train=train))
    first = figures(folder)
    for name in first:
        if name.startswith(("features", "grad-cam")):
            first[name].draw()
    copy = shutil.copytree(folder.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pt"))
    monkeypatch.setattr("ncray.store.memo._CODE", b"another release")
    assert "failed" not in command("report", copy)[2]
    assert drawn(copy) == {"curves", "training", "bias", "shortcut", "cells", "features", "grad"}
    assert (copy / "report" / "index.html").read_text().count("<img ") == len(first) == 7

    trial = OutputFolder(copy).trial(next(folder.plan().trials()).key)
    made_up.rewrite(trial, [made_up.record(1, {})])  # as if trained anew
    with pytest.raises(CannotDraw, match="weights"):
        figures(OutputFolder(copy))["features colored_digits resnet20 5%"].draw()


def test_damaged_arrays_of_a_figure_are_made_again(tmp_path):
    figure = figures(helpers.fill(tmp_path, small()))["features colored_digits mlp 5%"]
    points = figure.draw().axes[0].lines[0].get_xydata()
    whole = (path := next(tmp_path.glob("trials/*/features.npz"))).read_bytes()
    path.write_bytes(whole[:60] + b"\xff" * 8 + whole[68:])  # Its first array then cannot be decompressed.
    assert not figure.is_final()
    assert np.array_equal(figure.draw().axes[0].lines[0].get_xydata(), points)
    assert figure.is_final()


def test_a_figure_of_other_weights_than_the_tables_says_so(tmp_path):
    folder = helpers.fill(tmp_path, small(keep="last", select="val/acc", train={"lr": 1e-9, "epochs": 2}))
    title = figures(folder)["features colored_digits mlp 5%"].draw().axes[0].get_title()
    assert "epoch 2 (tables: 1)" in title

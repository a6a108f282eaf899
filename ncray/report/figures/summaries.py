"""Scores at the chosen epoch: against the bias ratio, against collapse, and by label and group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ncray.analysis.display import DisplayNames
from ncray.analysis.layout import Layout, RowKey
from ncray.core.text import percent
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import Looks, Strip
from ncray.report.measures import COLLAPSE, FOUR, SPLITS, with_unit
from ncray.report.scores import Floats, Scores
from ncray.report.selection import describe
from ncray.report.tables import grids
from ncray.report.tables.notes import about_score, oracle_warning
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

Series = dict[str, list[Cell]]  # The cells of each method's column.
_MOST_TICKS = 12


def _over_ratios(layout: Layout, scores: Scores) -> dict[RowKey, Series]:
    """Join the table rows that differ only in their bias ratio."""
    joined: dict[RowKey, Series] = defaultdict(lambda: defaultdict(list))
    for (dataset, model, _, *rest), cells in layout.cells.items():
        for name, cell in cells.items():
            if scores.finished(cell):
                joined[dataset, model, "none", *rest][name].append(cell)
    return joined


def _labelled(series: Series) -> list[tuple[str, Cell]]:
    return [(name, cell) for name, cells in series.items() for cell in cells]


def chosen_epoch(scores: Scores, cells: list[tuple[str, Cell]], names: DisplayNames) -> str:
    """The caption's sentence on how the epoch was chosen."""
    rules = dict.fromkeys(describe(scores.rule(cell), cell, names) for _, cell in cells)
    return f"Shown at {' or '.join(rules)}."


def _about_headline(series: Series, scores: Scores, names: DisplayNames) -> str:
    cells = [cell for _, cell in _labelled(series)]
    return about_score(cells, scores, cells[0].table_metric, names)


def against_ratio(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    """Figures of the headline score against the bias ratio, wherever there are several ratios."""
    for row, series in _over_ratios(layout, scores).items():
        ratios = sorted(
            {
                cell.bias_ratio
                for column_cells in series.values()
                for cell in column_cells
                if cell.bias_ratio is not None
            }
        )
        if len(ratios) > 1:
            means = next(
                cell.ratio_means
                for column_cells in series.values()
                for cell in column_cells
                if cell.ratio_means
            )
            cells = _labelled(series)
            caption = (
                f"{layout.label(row)}: the test score against the ratio, which is {means}. Bars are one "
                f"standard deviation over the seeds that the table counts. "
                f"{chosen_epoch(scores, cells, layout.names)}{_about_headline(series, scores, layout.names)}"
            )
            draw = partial(_against_ratio, layout.label(row), series, ratios, scores, looks, layout.names)
            yield Figure(layout.file_name("ratio", (*row[:2], *row[3:])), caption, draw, cells, can_lead=True)


def _against_ratio(
    label: str, series: Series, ratios: list[float], scores: Scores, looks: Looks, names: DisplayNames
) -> matplotlib.figure.Figure:
    metric = grids.headline({name: cells[0] for name, cells in series.items()})
    legend = {name: looks.of(cells[0]) for name, cells in series.items()}
    figure, (axes,) = canvas.panels(label + oracle_warning(scores), 1, 1, legend, size=(4.4, 2.6))
    for name, cells in series.items():
        by_ratio = {cell.bias_ratio: cell for cell in cells}
        points = [(ratio, by_ratio[ratio]) for ratio in ratios if ratio in by_ratio]
        canvas.bars(axes, scores, points, metric, legend[name])
    canvas.finish(axes, "", "bias ratio", with_unit(metric, names))
    if ratios[0] > 0:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(ratios, [percent(ratio) for ratio in ratios])
    return figure


def against_collapse(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    """Figures of the headline score against NC1 to NC4, with a point for each trial."""
    for row, series in _over_ratios(layout, scores).items():
        if sum(len(scores.finished(cell)) for cells in series.values() for cell in cells) > 1:
            split = scores.collapse_splits(cell for _, cell in _labelled(series))[0]
            chosen = chosen_epoch(scores, _labelled(series), layout.names)
            chosen += _about_headline(series, scores, layout.names)
            caption = (
                f"{layout.label(row)}: the test score against collapse on {SPLITS[split]}, with a point "
                f"for each trial. Larger points have larger ratios, which move both. {chosen}"
            )
            draw = partial(_against_collapse, layout.label(row), series, split, scores, looks, layout.names)
            yield Figure(layout.file_name("collapse", (*row[:2], *row[3:])), caption, draw, _labelled(series))


def _against_collapse(
    label: str, series: Series, split: str, scores: Scores, looks: Looks, names: DisplayNames
) -> matplotlib.figure.Figure:
    metric = grids.headline({name: cells[0] for name, cells in series.items()})
    legend = {name: looks.of(cells[0]) | canvas.DOTS for name, cells in series.items()}
    ratios = sorted({cell.bias_ratio or 0 for cells in series.values() for cell in cells})
    sizes = dict(zip(ratios, np.linspace(4, 8, len(ratios)), strict=True))
    figure, panels = canvas.panels(label + oracle_warning(scores), 4, 4, legend, size=(1.6, 1.75))
    for axes, score in zip(panels, FOUR, strict=True):
        for name, cells in series.items():
            for cell in cells:
                look = legend[name] | {"markersize": sizes[cell.bias_ratio or 0]}
                canvas.dots(axes, scores, cell, f"{split}/{score}", metric, look)
        axes.xaxis.set_major_locator(canvas.at_most(3))
        canvas.logarithmic(axes, "x")
        canvas.finish(
            axes, "", f"{COLLAPSE[score]} on {split}", with_unit(metric, names) if axes is panels[0] else ""
        )
    canvas.refuse_empty(panels)
    return figure


def heat_maps(layout: Layout, scores: Scores, folder: OutputFolder) -> Iterator[Figure]:
    """For each row, a figure of test accuracy by label and group."""

    def has_counts(cell: Cell) -> bool:
        results = (folder.trial(key).result() for key in scores.finished(cell).values())
        return any(result and result.test_sizes for result in results)

    for strip in canvas.strips(layout, has_counts):
        caption = (
            f"{strip.label}: test accuracy for each label and group, as a mean over seeds. A blank has no "
            f"test sample. {chosen_epoch(scores, strip.labelled, layout.names)}"
        )
        draw = partial(_heat_maps, strip, scores, folder)
        yield Figure(layout.file_name("cells", strip.row), caption, draw, strip.labelled)


def cell_accuracies(cell: Cell, scores: Scores, folder: OutputFolder) -> tuple[Floats, int]:
    """Test accuracy by label and group, averaged over seeds, and the number of seeds."""
    seeds = []
    for seed, epoch in scores.epochs(cell).items():
        trial_folder = folder.trial(cell.trials[seed])
        result, right = trial_folder.result(), trial_folder.history()[epoch - 1].get("test_right")
        if result and result.test_sizes and right:
            seeds.append(np.ma.array(right) / np.ma.masked_equal(result.test_sizes, 0))
    return np.ma.stack(seeds).mean(axis=0).filled(np.nan) if seeds else np.empty((0, 0)), len(seeds)


def _heat_maps(strip: Strip, scores: Scores, folder: OutputFolder) -> matplotlib.figure.Figure:
    first = next(iter(strip.cells.values()))
    longest = max(len(name[:14]) for name in first.class_names + first.group_names)
    gaps = (0.55 + 0.065 * longest, 0.72 + 0.04 * longest * _slanted(first.group_names))
    title = strip.label + oracle_warning(scores)
    figure, panels = canvas.panels(title, len(strip.cells), 4, size=(1.9, 1.9), gaps=gaps, right=0.85)
    image = None
    for axes, (name, cell) in zip(panels, strip.cells.items(), strict=True):
        accuracies, seeds = cell_accuracies(cell, scores, folder)
        axes.set_title(canvas.wrapped(f"{name} (n={seeds})"))
        if seeds:
            image = axes.imshow(100 * accuracies, cmap="cividis", vmin=0, vmax=100, aspect="auto")
            _label_cells(axes, cell, accuracies, strip.names)
        else:
            canvas.blank(axes, "no value")
    canvas.refuse_empty(panels)
    if image:
        bar = panels[min(len(panels), 4) - 1].inset_axes((1.08, 0, 0.06, 1))
        figure.colorbar(image, bar, label="test accuracy (%)", ticks=[0, 50, 100])
    return figure


def _slanted(names: list[str]) -> bool:
    return len(names) * max(map(len, names)) > 24


def _label_cells(axes: Axes, cell: Cell, accuracies: Floats, shown: DisplayNames) -> None:
    axes.set(xlabel="group", ylabel="label")
    for axis, names in ((axes.xaxis, cell.group_names), (axes.yaxis, cell.class_names)):
        places = range(0, len(names), -(-len(names) // _MOST_TICKS))
        axis.set_ticks(places, [shown.text(names[place])[:14] for place in places])
    if _slanted(cell.group_names):
        for label in axes.get_xticklabels():
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    if max(accuracies.shape) <= 6:
        for (row, group), value in np.ndenumerate(accuracies):
            if not np.isnan(value):
                ink = "black" if value > 0.55 else "white"
                axes.text(group, row, f"{100 * value:.0f}", ha="center", va="center", color=ink)

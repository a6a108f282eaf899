"""Collapse onto the bias beside collapse onto the class: by epoch, and by layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ncray.analysis.layout import Layout
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import BANDS, Look, Looks, Strip
from ncray.report.figures.summaries import chosen_epoch
from ncray.report.scores import Scores
from ncray.report.tables.collapse import measured_layers
from ncray.report.tables.notes import oracle_warning
from ncray.store.plan import Cell

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_TITLES = {"nc1_bias": "onto the bias", "nc1": "onto the class"}
_WHAT = "NC1 on the test split, by the bias label and by the class. Lower is more collapsed."


def by_epoch(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    for strip in canvas.strips(layout, lambda cell: canvas.has_curve(scores, cell, "test/nc1_bias")):
        caption = (
            f"{strip.label}: {_WHAT} A network that learns the bias first starts lower on the left. {BANDS}"
        )
        draw = partial(_by_epoch, strip, scores, looks)
        yield Figure(layout.file_name("bias", strip.row), caption, draw, strip.labelled)


def _by_epoch(strip: Strip, scores: Scores, looks: Looks) -> matplotlib.figure.Figure:
    legend = {canvas.with_seeds(name, scores, cell): looks.of(cell) for name, cell in strip.cells.items()}
    figure, panels = canvas.panels(strip.label, 2, 2, legend, **canvas.IN_A_COLUMN)
    for axes, score in zip(panels, _TITLES, strict=True):
        for cell in strip.cells.values():
            canvas.band(axes, scores, cell, f"test/{score}", looks.of(cell))
    _finish(panels, list(_TITLES), "epoch")
    return figure


def by_layer(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    for strip in canvas.strips(layout, partial(_by_depth, scores, "nc1")):
        shown = [score for score in _TITLES if measured_layers(strip.cells.values(), scores, score)]
        what = _WHAT if len(shown) > 1 else "NC1 on the test split. Lower is more collapsed."
        caption = (
            f"{strip.label}, by layer from the input on: {what} Lines are means over seeds, and bands span "
            f"the lowest to the highest seed. {chosen_epoch(scores, strip.labelled, strip.names)}"
        )
        draw = partial(_by_layer, strip, shown, scores, looks)
        yield Figure(layout.file_name("depth", strip.row), caption, draw, strip.labelled)


def _by_layer(strip: Strip, shown: list[str], scores: Scores, looks: Looks) -> matplotlib.figure.Figure:
    seeds = {
        name: max(map(len, _by_depth(scores, "nc1", cell).values())) for name, cell in strip.cells.items()
    }
    legend = {f"{name} (n={seeds[name]})": looks.of(cell) for name, cell in strip.cells.items()}
    title = strip.label + oracle_warning(scores)
    figure, panels = canvas.panels(title, len(shown), 2, legend, **canvas.IN_A_COLUMN)
    for axes, score in zip(panels, shown, strict=True):
        for cell in strip.cells.values():
            _depth_band(axes, _by_depth(scores, score, cell), looks.of(cell))
    _finish(panels, shown, "layer")
    return figure


def _by_depth(scores: Scores, score: str, cell: Cell) -> dict[int, list[float]]:
    """The seeds' values of a test score, for each layer that has any."""
    found = {n: scores.values(cell, f"test/{score}_layer{n}") for n in measured_layers([cell], scores, score)}
    return {layer: [*values.values()] for layer, values in found.items() if values}


def _depth_band(axes: Axes, by_seed: dict[int, list[float]], line: Look) -> None:
    """Plot the mean and range over seeds, layer by layer."""
    if by_seed:
        low, mean, high = ([take(each) for each in by_seed.values()] for take in (np.min, np.mean, np.max))
        axes.fill_between(list(by_seed), low, high, color=line["color"], alpha=0.15, linewidth=0)
        axes.plot(list(by_seed), mean, **line)
        axes.xaxis.set_major_locator(canvas.at_most(6, integer=True, min_n_ticks=1))


def _finish(panels: Sequence[Axes], shown: Sequence[str], x_label: str) -> None:
    """Label the panels, and give them one scale, so that the two collapses can be compared."""
    canvas.refuse_empty(panels)
    drawn = [axes for axes in panels if axes.has_data()]
    corners = np.concatenate([axes.dataLim.get_points() for axes in drawn])
    for axes in drawn:
        axes.update_datalim(corners)
    for axes, score in zip(panels, shown, strict=True):
        canvas.finish(axes, _TITLES[score], x_label, "test NC1" if axes is panels[0] else "", log=True)
        axes.autoscale_view()

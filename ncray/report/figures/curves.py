"""Collapse and accuracy, epoch by epoch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ncray.analysis.layout import Layout
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import BANDS, Looks, Strip
from ncray.report.measures import COLLAPSE, SPLITS, with_unit
from ncray.report.scores import Scores
from ncray.report.tables.grids import headline_by_epoch
from ncray.report.tables.notes import about_score
from ncray.store.plan import Cell

if TYPE_CHECKING:
    import matplotlib.figure


def collapse_curves(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    """For each row, a figure of Neural Collapse and the headline score by epoch.

    Where the test split leads, a second figure has the training split.
    """
    for strip in canvas.strips(layout, partial(canvas.seeds_with_curves, scores)):
        cells = [*strip.cells.values()]
        leads = scores.collapse_splits(cells)[0] == "test"
        has_curves = leads and any(canvas.has_curve(scores, cell, "test/nc_classes") for cell in cells)
        stems = {"test": "curves", "train": "training-curves"} if has_curves else {"train": "curves"}
        for split, stem in stems.items():
            caption = f"{strip.label}: Neural Collapse on {SPLITS[split]}, and the test score. {BANDS}"
            caption += about_score(cells, scores, headline_by_epoch(strip.cells, scores), strip.names)
            draw = partial(_collapse, strip, split, scores, looks)
            yield Figure(layout.file_name(stem, strip.row), caption, draw, strip.labelled, can_lead=True)


def _collapse(strip: Strip, split: str, scores: Scores, looks: Looks) -> matplotlib.figure.Figure:
    headline = headline_by_epoch(strip.cells, scores)
    titles = {f"{split}/{score}": f"{label} on {split}" for score, label in COLLAPSE.items()}
    titles[headline] = with_unit(headline, strip.names)
    if not all(map(scores.is_multiclass, strip.cells.values())):
        del titles[f"{split}/nc2_etf_means"]
    legend = {canvas.with_seeds(name, scores, cell): looks.of(cell) for name, cell in strip.cells.items()}
    figure, panels = canvas.panels(strip.label, len(titles), 3, legend)
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        for cell in strip.cells.values():
            canvas.band(axes, scores, cell, metric, looks.of(cell))
        canvas.finish(axes, title, log=metric.endswith(("/nc1", "/nc2")))
    canvas.refuse_empty(panels)
    return figure


def shortcut_curves(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    """For each row, a figure of test accuracy on aligned and on conflicting samples by epoch."""

    def has_shortcut(cell: Cell) -> bool:
        curves = (scores.curve(key, "test/acc_conflicting") for key in canvas.seeds_with_curves(scores, cell))
        return any(np.isfinite(curve).any() for curve in curves)

    for strip in canvas.strips(layout, has_shortcut):
        caption = (
            f"{strip.label}: test accuracy where the shortcut gives the label, and where it conflicts with "
            f"it. A model that has learnt the shortcut keeps the two apart. {BANDS}"
        )
        draw = partial(_shortcut, strip, scores, looks)
        yield Figure(layout.file_name("shortcut", strip.row), caption, draw, strip.labelled)


def _shortcut(strip: Strip, scores: Scores, looks: Looks) -> matplotlib.figure.Figure:
    kinds = {
        "aligned": {"linestyle": "--", "marker": "o", "markerfacecolor": "white"},
        "conflicting": {"linestyle": "-", "marker": "s"},
    }
    legend = {kind: line | {"color": "#555555"} for kind, line in kinds.items()}
    figure, panels = canvas.panels(strip.label, len(strip.cells), 3 if len(strip.cells) < 7 else 4, legend)
    for axes, (name, cell) in zip(panels, strip.cells.items(), strict=True):
        for kind, line in kinds.items():
            canvas.band(axes, scores, cell, f"test/acc_{kind}", looks.of(cell) | line)
        canvas.finish(axes, canvas.with_seeds(name, scores, cell), y_label="test accuracy (%)")
        axes.set_ylim(-3, 103)
    return figure

"""Each number of a user's measure: by epoch, and against the test score."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ncray.analysis.layout import Layout
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import BANDS, Looks, Strip
from ncray.report.figures.summaries import chosen_epoch
from ncray.report.measures import with_unit
from ncray.report.scores import Scores
from ncray.report.tables.grids import headline
from ncray.report.tables.notes import about_score, oracle_warning

if TYPE_CHECKING:
    import matplotlib.figure

_MOST_METRICS = 12  # A measure may give a number for each class. The table has them all.


def measure_figures(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    for metric in list(scores.stored.measures)[:_MOST_METRICS]:
        for strip in canvas.strips(layout, partial(scores.has, metric=metric)):
            cells = [*strip.cells.values()]
            has_curves = any(canvas.has_curve(scores, cell, metric) for cell in cells)
            by_epoch, bands = (" by epoch, and", f" {BANDS}") if has_curves else ("", "")
            caption = (
                f"{strip.label}: {strip.names.metric(metric)}{by_epoch} against the test score, with a point "
                f"for each trial. {chosen_epoch(scores, strip.labelled, strip.names)}{bands}"
                f"{about_score(cells, scores, headline(strip.cells), strip.names)}"
            )
            draw = partial(_draw, strip, metric, has_curves, scores, looks)
            yield Figure(layout.file_name(f"measure {metric}", strip.row), caption, draw, strip.labelled)


def _draw(
    strip: Strip, metric: str, has_curves: bool, scores: Scores, looks: Looks
) -> matplotlib.figure.Figure:
    style = {} if has_curves else canvas.DOTS
    legend = {name: looks.of(cell) | style for name, cell in strip.cells.items()}
    title, label = strip.label + oracle_warning(scores), canvas.wrapped(with_unit(metric, strip.names))
    figure, panels = canvas.panels(title, 1 + has_curves, 2, legend, **canvas.IN_A_COLUMN)
    score = headline(strip.cells)
    for cell in strip.cells.values():
        canvas.dots(panels[-1], scores, cell, metric, score, looks.of(cell))
        if has_curves:
            canvas.band(panels[0], scores, cell, metric, looks.of(cell))
    panels[-1].xaxis.set_major_locator(canvas.at_most(3))
    canvas.finish(panels[-1], with_unit(score, strip.names), label)
    if has_curves:
        canvas.finish(panels[0], label)
    canvas.refuse_empty(panels)
    return figure

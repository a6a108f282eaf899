"""The figure of `ncray plot`: any metric against a setting, or against another metric."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from ncray.analysis import positive_class
from ncray.analysis.display import DisplayNames
from ncray.core.errors import InputError, unknown
from ncray.report.contents import Report
from ncray.report.document import Figure
from ncray.report.figures import canvas, sensitivity
from ncray.report.figures.canvas import Strip
from ncray.report.figures.summaries import chosen_epoch
from ncray.report.measures import full_name, with_unit
from ncray.report.tables.notes import oracle_warning

if TYPE_CHECKING:
    import matplotlib.figure


def asked_figure(report: Report, x: str, y: str, metrics: Collection[str]) -> Figure:
    """The figure of the metric `y` against `x`. `metrics` are all that the sweep has."""
    cells = [cell for layout in report.layouts for cell in layout.all_cells]
    if not any(report.scores.values(cell, y) for cell in cells):
        raise InputError(f"--y: no finished trial has {y} at the epoch that tables show")
    settings = {name for cell in cells for name in sensitivity.settings_of(cell)}
    meant = [name for name in settings if name == x] or [name for name in settings if name.endswith(f".{x}")]
    if len(meant) > 1:
        raise InputError(f"--x: {x} may be {' or '.join(sorted(meant))}. Write it in full.")
    if meant:
        return _against_setting(report, meant[0], y)
    try:
        across = full_name(x, metrics)
    except InputError:
        raise InputError(f"--x: {unknown('setting or metric', x, {*settings, *metrics})}") from None
    for cell in cells:
        positive_class.check_metric(cell, "--x", across)
    return _against_metric(report, across, y)


def _against_setting(report: Report, setting: str, metric: str) -> Figure:
    scores, names = report.scores, report.names
    panels = [
        panel._replace(title=f"{layout.title}, {panel.title}" if layout.block else panel.title)
        for layout, baseline in report.baselines(None)
        for panel in sensitivity.panels_of(layout, setting, scores, baseline)
    ]
    if not panels:
        cause = "no method has finished trials at two values of it. List several in the sweep"
        if any(setting in cell.searched for cell in report.plan.cells):
            cause = (
                "it was searched, and only its winner was trained on the seeds. The report's figure `search` "
                "has the candidates' validation scores. For this one, list values under `ablate`"
            )
        raise InputError(f"--x: {setting} gives no curve, because {cause}.")
    caption = sensitivity.caption_of(panels, setting, metric, scores, names)
    draw = partial(sensitivity.against_setting, panels, setting, metric, scores, report.looks, names)
    return Figure("plot", caption, draw, [])


def _against_metric(report: Report, across: str, up: str) -> Figure:
    scores, names = report.scores, report.names
    strips = [
        strip
        for layout in report.layouts
        for strip in canvas.strips(
            layout, lambda cell: scores.values(cell, across) and scores.values(cell, up)
        )
    ]
    labelled = [pair for strip in strips for pair in strip.labelled]
    caption = (
        f"{names.metric(up)} against {names.metric(across)}, with a point for each trial. "
        f"{chosen_epoch(scores, labelled, names)}"
    )
    return Figure("plot", caption, partial(_dots, strips, across, up, report, names), [])


def _dots(
    strips: list[Strip], across: str, up: str, report: Report, names: DisplayNames
) -> matplotlib.figure.Figure:
    if not strips:
        raise InputError(f"--x: no finished trial has both {across} and {up}")
    legend = {name: report.looks.of(cell) | canvas.DOTS for strip in strips for name, cell in strip.labelled}
    labels = [strip.label for strip in strips]
    figure, panels, titles = canvas.titled_panels(labels, oracle_warning(report.scores), legend)
    for axes, strip, title in zip(panels, strips, titles, strict=True):
        for name, cell in strip.labelled:
            canvas.dots(axes, report.scores, cell, across, up, legend[name])
        axes.xaxis.set_major_locator(canvas.at_most(4))
        canvas.logarithmic(axes, "x")
        canvas.finish(axes, title, with_unit(across, names), with_unit(up, names))
    return figure

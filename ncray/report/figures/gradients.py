"""The pulling and forcing parts of the gradient by epoch, for sweeps that set `metrics.gradients`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ncray.analysis.layout import Layout
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import BANDS, Looks, Strip
from ncray.report.scores import Scores

if TYPE_CHECKING:
    import matplotlib.figure

_TITLES = {
    "train/grad_pull_aligned": "pull, aligned",
    "train/grad_force_aligned": "force, aligned",
    "train/grad_residual_aligned": "1 − p(label), aligned",
    "train/grad_pull_conflicting": "pull, conflicting",
    "train/grad_force_conflicting": "force, conflicting",
    "train/grad_conflicting_share": "1 − p(label), conflicting share",
}
_PLAIN = {"markerfacecolor": "white", "linestyle": ":", "alpha": 0.6}


def gradient_curves(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    for strip in canvas.strips(
        layout, lambda cell: canvas.has_curve(scores, cell, "train/grad_pull_aligned")
    ):
        caption = (
            f"{strip.label}: the gradient on the head's rows, summed over aligned and over conflicting "
            "training samples. Pull comes from a class's own samples, and force from the others'. "
            f"Faint lines leave out a method's primes or offsets. {BANDS}"
        )
        draw = partial(_draw, strip, scores, looks)
        yield Figure(layout.file_name("gradients", strip.row), caption, draw, strip.labelled)


def _draw(strip: Strip, scores: Scores, looks: Looks) -> matplotlib.figure.Figure:
    lines = {}
    for name, cell in strip.cells.items():
        lines[canvas.with_seeds(name, scores, cell)] = (cell, "", looks.of(cell))
        if scores.has(cell, "train/grad_pull_aligned_plain"):
            lines[f"{name}, no offsets"] = (cell, "_plain", looks.of(cell) | _PLAIN)
    legend = {name: look for name, (_, _, look) in lines.items()}
    figure, panels = canvas.panels(strip.label, len(_TITLES), 3, legend)
    for axes, (metric, title) in zip(panels, _TITLES.items(), strict=True):
        for cell, suffix, look in lines.values():
            canvas.band(axes, scores, cell, metric + suffix, look)
        canvas.finish(axes, title, log=not metric.endswith("share"))
    return figure

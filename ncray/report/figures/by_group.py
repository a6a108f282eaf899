"""Figures of stored predictions, group by group: ROC, calibration, and scores with their intervals."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ncray.analysis.layout import Layout
from ncray.report.audits import Audit, audits
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import Look, Looks, Strip
from ncray.report.measures import scale, with_unit
from ncray.report.scores import Scores
from ncray.report.tables.notes import positive_in_caption
from ncray.scoring import curves
from ncray.scoring.cohort import probabilities
from ncray.scoring.names import FEW, Metric
from ncray.scoring.scored import Scored

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_MOST_CURVES, _MOST_ROWS = 14, 60
_Plot = Callable[["Axes", Sequence[Scored], str, str, Look], None]


def group_figures(layout: Layout, scores: Scores, looks: Looks) -> Iterator[Figure]:
    """For each audit, a forest plot and, with two classes, ROC and calibration curves."""
    for whole in canvas.strips(layout, scores.finished):
        for audit in audits(whole.cells, scores):
            strip = whole._replace(cells=audit.cells)
            where, row = f"{strip.label}, {audit.split}", (*strip.row, audit.split)
            positive = positive_in_caption(strip.cells.values(), layout.names)
            if audit.attributes:
                caption = (
                    f"{where}: each group's mean score over seeds, with its 95% interval. Brackets hold the "
                    f"group's samples. A hollow point rests on under {FEW} samples, positives or negatives."
                )
                draw = partial(_forest, where, strip, audit, scores, looks)
                yield Figure(layout.file_name("forest", row), caption + positive, draw, strip.labelled)
            for attribute, groups in _curves(audit).items():
                by = audit.attributes[attribute].name if groups.keys() != {""} else ""
                title = f"{where} by {layout.names.text(by)}" if by else where
                for kind, (plot, labels, caption) in _KINDS.items():
                    draw = partial(_panels, title, strip, audit, scores, attribute, groups, plot, labels)
                    name = layout.file_name(kind, (*row, by and f" by {by}"))
                    yield Figure(name, f"{title}: {caption}{positive}", draw, strip.labelled)


def _curves(audit: Audit) -> dict[str, dict[str, str]]:
    """The groups of each attribute that can be drawn, or else everyone as one group."""
    if not audit.example.is_binary:
        return {}
    by_attribute = {key: dict(each.group_names) for key, each in audit.attributes.items()}
    return {key: groups for key, groups in by_attribute.items() if len(groups) <= _MOST_CURVES} or {
        "": {"": "all"}
    }


def _panels(
    title: str,
    strip: Strip,
    audit: Audit,
    scores: Scores,
    attribute: str,
    groups: dict[str, str],
    plot: _Plot,
    labels: tuple[str, str],
) -> matplotlib.figure.Figure:
    lines = {key: canvas.look(number) for number, key in enumerate(groups)}
    legend = {
        f"{strip.names.text(name)} ({audit.size(attribute, key)})": lines[key] for key, name in groups.items()
    }
    figure, panels = canvas.panels(title, len(strip.cells), 3, legend, size=(2.1, 2.1))
    for axes, (name, cell) in zip(panels, strip.cells.items(), strict=True):
        predictions = scores.predictions(cell, audit.split)
        seeds = [seed for seed in predictions if not attribute or attribute in seed.groupings]
        for key, line in lines.items():
            if seeds and seeds[0].members(attribute, key).any():
                plot(axes, seeds, attribute, key, line)
        canvas.finish(axes, f"{name} (n={len(seeds)})", *labels)
    canvas.refuse_empty(panels)
    # The diagonal is as long in every panel, which gives all methods one scale.
    end = min(100, max(max(axes.dataLim.max) for axes in panels if axes.has_data()))
    for axes in panels:
        axes.plot([0, end], [0, end], color="#bbbbbb", linewidth=0.8, zorder=0)
    return figure


def _roc(axes: Axes, seeds: Sequence[Scored], attribute: str, group: str, line: Look) -> None:
    by_seed = []
    for seed in seeds:
        members_n = seed.members(attribute, group)
        by_seed.append(
            curves.roc(seed.logits_nk[members_n, 1] - seed.logits_nk[members_n, 0], seed.labels_n[members_n])
        )
    if defined := [curve for curve in by_seed if curve is not None]:
        hits = np.mean(defined, axis=0)
        axes.plot(
            [0, *100 * curves.FALSE_ALARMS],
            [0, *100 * hits],
            color=line["color"],
            linestyle=line["linestyle"],
        )
        specificity, sensitivity = (
            100 * np.mean([seed.value(Metric(seed.split, rate, attribute, group)) for seed in seeds])
            for rate in ("specificity", "sensitivity")
        )
        axes.plot(100 - specificity, sensitivity, markersize=6, **line)


def _calibration(axes: Axes, seeds: Sequence[Scored], attribute: str, group: str, line: Look) -> None:
    by_seed = []
    for seed in seeds:
        members_n = seed.members(attribute, group)
        by_seed.append(
            curves.calibration(probabilities(seed.logits_nk[members_n])[:, 1], seed.labels_n[members_n])
        )
    bins = min(curve.shape[1] for curve in by_seed)  # A generated set's groups differ a little by seed.
    axes.plot(*100 * np.mean([curve for curve in by_seed if curve.shape[1] == bins], axis=0), **line)


def _forest(title: str, strip: Strip, audit: Audit, scores: Scores, looks: Looks) -> matplotlib.figure.Figure:
    """A forest plot: each group's mean and interval under each method, with a panel for each score."""
    rows = {("", ""): "all"} | {
        (attribute, key): f"{strip.names.text(grouping.name)}: {strip.names.text(name)}"
        for attribute, grouping in audit.attributes.items()
        for key, name in grouping.group_names.items()
    }
    rows = dict(list(rows.items())[:_MOST_ROWS])
    labels = [f"{name[:44]} ({audit.size(*row)})" for row, name in rows.items()]
    legend: dict[str, Look] = {
        name: looks.of(cell) | {"linestyle": "none"} for name, cell in strip.cells.items()
    }
    count, height = len(audit.group_scores), len(rows) * (0.14 + 0.07 * len(legend))
    left = 0.062 * max(map(len, labels))
    figure, panels = canvas.panels(title, count, count, legend, (2.0, height), (0.3, 0.72), left=left)
    offsets = np.linspace(-0.42, 0.42, len(legend) + 2)[1:-1]
    for axes, score in zip(panels, audit.group_scores, strict=True):
        for place, row in enumerate(rows):
            for offset, (name, cell) in zip(offsets, strip.cells.items(), strict=True):
                metric, models = Metric(audit.split, score, *row), scores.models(cell)
                mean, low, high = scale(str(metric)) * np.array(scores.intervals.of(models, metric)[1:])
                fill = "white" if scores.intervals.few(models, metric) else legend[name]["color"]
                axes.plot([low, high], [place + offset] * 2, color=legend[name]["color"], linewidth=0.9)
                axes.plot(mean, place + offset, markerfacecolor=fill, **legend[name])
            if place % 2:
                axes.axhspan(place - 0.5, place + 0.5, color="#f3f3f3", zorder=0)
        axes.set(
            xlabel=with_unit(f"{audit.split}/{score}", strip.names), ylim=(len(rows) - 0.5, -0.5), yticks=[]
        )
    panels[0].set_yticks(range(len(rows)), labels)
    return figure


_KINDS: dict[str, tuple[_Plot, tuple[str, str], str]] = {
    "roc": (
        _roc,
        ("1 − specificity (%)", "sensitivity (%)"),
        "ROC curves, as the mean sensitivity over seeds. A point is the group's mean at the operating point.",
    ),
    "calibration": (
        _calibration,
        ("mean probability (%)", "positives (%)"),
        "calibration in up to ten bins of equal size, as means over seeds. On the diagonal, probabilities "
        "are right.",
    ),
}

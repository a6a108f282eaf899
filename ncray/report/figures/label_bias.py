"""The fairness study's figures: clean against biased, group by group."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ncray.analysis.display import DisplayNames
from ncray.core.text import percent
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import BANDS, Look
from ncray.report.scores import Scores, span
from ncray.report.tables import study
from ncray.report.tables.notes import positive_in_caption
from ncray.report.tables.study import Family
from ncray.scoring.names import EARLY_STOP
from ncray.store.plan import Cell, Plan

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_COLLAPSE = {
    "nc1": "NC1, shared means",
    "nc1_own": "NC1, own means",
    "nc1_dist": "distance to the class mean",
    "nc2_own": "NC2, own means",
    "nc3_own": "NC3, own means",
    "nc4": "NC4, shared means",
}
_CLEAN: Look = {"linestyle": "-"}
_BIASED: Look = {"linestyle": (0, (3, 1.5)), "markerfacecolor": "white"}
_Conditions = dict[str, tuple[Cell, Look]]


def study_figures(plan: Plan, scores: Scores, names: DisplayNames) -> Iterator[Figure]:
    """For each family and biased ratio, a figure of collapse by epoch and one of test scores by stage."""
    for raw, family in zip(study.families(plan), study.families(plan, names), strict=True):
        clean = {"clean": (family.clean, _CLEAN)} if family.clean else {}
        contrasts = [
            clean | {f"{percent(cell.bias_ratio)} relabelled": (cell, _BIASED)} for cell in family.biased
        ]
        for conditions in contrasts or [clean]:
            cells, name = [cell for cell, _ in conditions.values()], f"{raw} {list(conditions)[-1]}"
            labelled = [(condition, cell) for condition, (cell, _) in conditions.items()]
            if any(canvas.seeds_with_curves(scores, cell) for cell in cells):
                caption = (
                    f"{family}: Neural Collapse for each group on the training split, under the labels that "
                    "were trained on. Shared means are those of all groups, and own means treat a group as a "
                    "dataset. * marks the relabelled group, and a grey vertical the mean early-stopping "
                    f"epoch. {BANDS}{positive_in_caption(cells, names)}"
                )
                draw = partial(_collapse, family, conditions, scores)
                yield Figure(f"study collapse {name}", caption, draw, labelled)
            if any(map(scores.finished, cells)):
                caption = (
                    f"{family}: test scores for each group, and how well a linear probe reads the attribute, "
                    "at each stage. Points are seeds and bars their mean. Brackets hold a group's test "
                    f"positives.{positive_in_caption(cells, names)}"
                )
                draw = partial(_stages, family, conditions, scores)
                yield Figure(f"study stages {name}", caption, draw, labelled, can_lead=True)


def _collapse(family: Family, conditions: _Conditions, scores: Scores) -> matplotlib.figure.Figure:
    lines = {
        canvas.with_seeds(f"{group}, {condition}", scores, cell): (key, cell, canvas.look(2 - number) | line)
        for number, (key, group) in enumerate(family.groups.items())
        for condition, (cell, line) in conditions.items()
    }
    legend = {name: line for name, (_, _, line) in lines.items()}
    figure, panels = canvas.panels(str(family), len(_COLLAPSE), 3, legend)
    for axes, (name, title) in zip(panels, _COLLAPSE.items(), strict=True):
        for key, cell, line in lines.values():
            canvas.band(axes, scores, cell, f"train/{name}/{key}", line)
        canvas.finish(axes, title, log=name in ("nc1", "nc1_own", "nc2_own"))
    canvas.refuse_empty(panels)
    for cell, line in conditions.values():
        if any(scores.outcomes[key]["stop_epoch"] for key in scores.finished(cell).values()):
            stop = float(np.mean(list(scores.epochs(cell, EARLY_STOP).values())))
            for axes in panels:
                axes.axvline(stop, color="#999999", linewidth=0.8, linestyle=line["linestyle"], zorder=0)
    return figure


def _stages(family: Family, conditions: _Conditions, scores: Scores) -> matplotlib.figure.Figure:
    cells = [cell for cell, _ in conditions.values()]
    stages = study.stages(scores, *cells)
    dots: list[Look] = [
        {"linestyle": "none", "color": "#222222", "marker": "o"}
        if line is _CLEAN
        else {"linestyle": "none", "color": "#D55E00", "marker": "s", "markerfacecolor": "white"}
        for _, line in conditions.values()
    ]
    names = (f"{name} (n={len(scores.finished(cell))})" for name, (cell, _) in conditions.items())
    width = max(2.6, 0.9 * len(stages) * len(family.groups))
    legend = dict(zip(names, dots, strict=True))
    figure, panels = canvas.panels(str(family), 4, 2, legend, size=(width, 1.6), gaps=(0.6, 0.82))

    def dot_plot(axes: Axes, title: str, spots: list[tuple[str, str, str]]) -> None:
        for place, (_, metric, rule) in enumerate(spots):
            for side, (cell, dot) in enumerate(zip(cells, dots, strict=True)):
                if values := [100 * value for value in scores.values(cell, metric, rule).values()]:
                    centre = place + 0.36 * (side - (len(cells) - 1) / 2)
                    axes.plot(centre + np.linspace(-0.1, 0.1, len(values) + 2)[1:-1], values, **dot)
                    axes.plot([centre - 0.14, centre + 0.14], [np.mean(values)] * 2, color=dot["color"])
        canvas.finish(axes, title, "")
        axes.set_xticks(range(len(spots)), [label for label, _, _ in spots])
        axes.set_xlim(-0.5, len(spots) - 0.5)
        if len(stages) > 1 and axes.has_data():
            axes.axvline((len(spots) - 1) / 2, color="#dddddd", linewidth=0.8)

    for axes, (name, title) in zip(panels, study.CHANGES.items(), strict=False):
        spots = []
        for stage, rule in stages.items():
            for key, group in family.groups.items():
                positives = [
                    n for cell in cells for n in scores.values(cell, f"test/positives/{key}").values()
                ]
                spots.append((f"{group[:10]} ({span(positives)})\n{stage}", f"test/{name}/{key}", rule))
        dot_plot(axes, f"test {title} (%)", spots)
    probes = [(stage, "test/probe_auroc", rule) for stage, rule in stages.items()]
    dot_plot(panels[-1], "probe AUROC (%)", probes)
    canvas.refuse_empty(panels)
    panels[-1].axhline(50, color="#999999", linewidth=0.8, zorder=0)
    return figure

"""A score against a setting, with all other settings held fixed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ncray.analysis.display import DisplayNames
from ncray.analysis.layout import Layout, RowKey, marks
from ncray.analysis.statistics import estimate
from ncray.core.text import percent, some
from ncray.report.document import Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import Looks
from ncray.report.figures.summaries import chosen_epoch
from ncray.report.measures import scale, with_unit
from ncray.report.scores import Scores
from ncray.report.tables.notes import about_score, oracle_warning
from ncray.store.plan import OF_A_METHOD, Cell, varying

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

RATIO = "bias_ratio"
_TICK_INCHES, _LEAST_LOG_SPAN = 0.38, 8
_LEVEL: canvas.Look = {"linestyle": (0, (4, 2)), "marker": "", "linewidth": 1}


class Panel(NamedTuple):
    """The cells of the table rows that differ only in one setting."""

    row: RowKey  # Without that setting, and those that change with it.
    title: str
    series: dict[str, dict[Any, Cell]]  # For each method, its cell at each value.
    levels: dict[str, Cell]  # The baseline, if the setting is another method's option.
    tied: list[str]  # The other settings that change with it.

    @property
    def values(self) -> set[Any]:
        return {value for by_value in self.series.values() for value in by_value}

    @property
    def labelled(self) -> list[tuple[str, Cell]]:
        cells = [(name, cell) for name, by_value in self.series.items() for cell in by_value.values()]
        return [*cells, *self.levels.items()]


def settings_of(cell: Cell) -> dict[str, Any]:
    """The settings that a score can be drawn against."""
    return cell.unstated | cell.details_as_drawn | {RATIO: cell.bias_ratio}


def sensitivity_figures(layout: Layout, scores: Scores, looks: Looks, baseline: str) -> Iterator[Figure]:
    """For each numeric setting that varies, and each dataset and model, a figure of the headline.

    An ablation to a single value gets none, because its table says it all.
    """
    swept = varying(layout.all_cells)
    ablated = (f"method.{each.option}" for cell in layout.all_cells for each in cell.ablations)
    for setting in dict.fromkeys([*swept, *ablated]):
        by_data = defaultdict(list)
        for panel in panels_of(layout, setting, scores, baseline):
            in_tables = sum(bool(cell.tables) for cells in panel.series.values() for cell in cells.values())
            if sum(map(_is_a_number, panel.values)) >= (2 if in_tables > len(panel.series) else 3):
                by_data[panel.row[:2]].append(panel)
        for row, panels in by_data.items():
            cells = [pair for panel in panels for pair in panel.labelled]
            metric = cells[0][1].table_metric
            caption = f"{', '.join(row)}: {caption_of(panels, setting, metric, scores, layout.names)}"
            draw = partial(against_setting, panels, setting, metric, scores, looks, layout.names)
            yield Figure(layout.file_name(f"sensitivity {setting}", row), caption, draw, cells)


def panels_of(layout: Layout, setting: str, scores: Scores, baseline: str) -> list[Panel]:
    """The layout's panels in which some method has finished trials at several values of the setting."""
    is_an_option, own = setting.startswith(OF_A_METHOD), f"{setting.removeprefix('method.')}="
    panels: dict[RowKey, Panel] = {}
    for row, cells in layout.cells.items():
        tied = [] if is_an_option else _tied_places(layout, row, setting)
        merged = tuple(("none" if at == 2 else "–") if at in tied else name for at, name in enumerate(row))
        others = {layout.headings[at] for at in tied} - {layout.names.text(setting), "ratio"}
        panel = panels.setdefault(merged, Panel(merged, layout.label(merged), {}, {}, sorted(others)))
        for column, cell in cells.items():
            options = [option for option in layout.options[column] if not option.startswith(own)]
            name = layout.names.variant(cell.method, marks(cell), options)
            if points := _points(cell, setting, scores):
                panel.series[name] = panel.series.get(name, {}) | points
        # A method with one value of an option lacks it, or has another option of that name.
        for name in [name for name, by_value in panel.series.items() if is_an_option and len(by_value) < 2]:
            del panel.series[name]
        drawn = {cell.method for _, cell in panel.labelled}
        if (
            is_an_option
            and (base := cells.get(baseline))
            and scores.finished(base)
            and base.method not in drawn
        ):
            panel.levels[baseline] = base
    return [panel for panel in panels.values() if any(len(each) > 1 for each in panel.series.values())]


def _points(cell: Cell, setting: str, scores: Scores) -> dict[Any, Cell]:
    """The cell and its ablations of the setting, by their values, if they have finished trials."""
    ablated = (each for each in cell.ablations if f"method.{each.option}" == setting)
    variants = [scores.stored.plan.cell_of(each.trial) for each in ablated]
    if setting in cell.searched and not variants:  # Nothing is held fixed beside the winner.
        return {}
    return {settings_of(each).get(setting): each for each in (*variants, cell) if scores.finished(each)}


def _tied_places(layout: Layout, row: RowKey, setting: str) -> list[int]:
    """The places in a row's names that the setting's value decides: its own, and those that go with it."""
    fixed = 2 if setting == RATIO else 3
    alike = [
        (other, settings_of(cell).get(setting))
        for other, cells in layout.cells.items()
        for cell in cells.values()
        if other[:fixed] == row[:fixed]
    ]

    def is_decided(place: int) -> bool:
        pairs = {(value, other[place]) for other, value in alike}
        return len(pairs) == len(dict(pairs)) and len({name for _, name in pairs}) > 1

    return list(filter(is_decided, range(fixed, len(row))))


def caption_of(
    panels: Sequence[Panel], setting: str, metric: str, scores: Scores, names: DisplayNames
) -> str:
    labelled = [pair for panel in panels for pair in panel.labelled]
    tied = some(dict.fromkeys(name for panel in panels for name in panel.tied))
    cells = [cell for panel in panels for by_value in panel.series.values() for cell in by_value.values()]
    tuned = some(dict.fromkeys(name for cell in cells for name in cell.searched if name != setting))
    where = (
        "at each value"
        if all(cell.tables for cell in cells)
        else "for the full method, and all points keep that"
    )
    levels = some(dict.fromkeys(name for panel in panels for name in panel.levels))
    return (
        f"{names.metric(metric)} against {_axis_name(setting, names)}. Bars are one standard deviation over "
        f"the finished seeds. {levels and f'The level line is the mean of {levels}. '}"
        f"{tied and f'These change with it: {tied}. '}{tuned and f'A search chose {tuned} {where}. '}"
        f"{chosen_epoch(scores, labelled, names)}"
        f"{about_score([cell for _, cell in labelled], scores, metric, names)}"
    )


def against_setting(
    panels: Sequence[Panel], setting: str, metric: str, scores: Scores, looks: Looks, names: DisplayNames
) -> matplotlib.figure.Figure:
    legend: dict[str, canvas.Look] = {}
    for panel in panels:
        for name, by_value in panel.series.items():
            colour = looks.of(next(iter(by_value.values())))["color"]
            legend.setdefault(name, canvas.look(len(legend)) | {"color": colour})
    legend |= {name: looks.of(cell) | _LEVEL for panel in panels for name, cell in panel.levels.items()}
    figure, all_axes, titles = canvas.titled_panels(
        [each.title for each in panels], oracle_warning(scores), legend
    )
    for axes, panel, title in zip(all_axes, panels, titles, strict=True):
        places = _places(panel.values)
        for name, by_value in panel.series.items():
            points = [(places[value], by_value[value]) for value in places if value in by_value]
            canvas.bars(axes, scores, points, metric, legend[name])
        for name, cell in panel.levels.items():
            axes.axhline(scale(metric) * estimate(scores.values(cell, metric).values()).mean, **legend[name])
        canvas.finish(axes, title, _axis_name(setting, names), with_unit(metric, names))
        _scale(axes, places, setting)
    canvas.refuse_empty(all_axes)
    return figure


def _axis_name(setting: str, names: DisplayNames) -> str:
    if setting == RATIO:
        return "bias ratio"
    short = setting.removeprefix("method.").removeprefix("train.")
    return names.own.get(setting) or names.text(short)


def _is_a_number(value: object) -> bool:
    return type(value) in (int, float)


def _places(values: set[Any]) -> dict[Any, float]:
    """Each value's place on the axis, in order. Unless all are numbers, they are evenly spaced."""
    ordered = sorted(values, key=lambda value: (1, value) if _is_a_number(value) else (0, str(value)))
    if all(map(_is_a_number, values)):
        return {value: value for value in ordered}
    return {value: place for place, value in enumerate(ordered)}


def suits_a_log_axis(values: Sequence[float]) -> bool:
    """Whether these rising values span a wide range, and lie more evenly as logarithms. 0 may be one."""
    positive = np.array([value for value in values if value > 0], float)
    if values[0] < 0 or len(positive) < 2 or positive[-1] < _LEAST_LOG_SPAN * positive[0]:
        return False
    linear, log = (np.diff(places).min() / np.ptp(places) for places in (positive, np.log(positive)))
    return bool(log >= linear)


def _scale(axes: Axes, places: dict[Any, float], setting: str) -> None:
    """Choose the horizontal axis's scale, and put its ticks at the values."""
    values, is_numeric = list(places), all(map(_is_a_number, places))
    if is_numeric and suits_a_log_axis(values):
        if values[0] == 0:  # This axis is linear up to the least positive value.
            axes.set_xscale("symlog", linthresh=values[1], linscale=0.9)
        else:
            axes.set_xscale("log")
        axes.minorticks_off()
    axes.margins(x=0.08)
    axes.autoscale_view()
    shown = _spaced(axes, values) if is_numeric else values
    axes.set_xticks([places[value] for value in shown], [_tick(value, setting) for value in shown])


def _spaced(axes: Axes, values: list[float]) -> list[float]:
    """Those of the values whose ticks have room, from the left."""
    inches = axes.transData.transform([(value, 1) for value in values])[:, 0] / axes.figure.dpi
    shown, last = list[float](), -np.inf
    for value, place in zip(values, inches, strict=True):
        if place - last >= _TICK_INCHES:
            shown, last = [*shown, value], place
    return shown


def _tick(value: Any, setting: str) -> str:
    if setting == RATIO:
        return percent(value)
    return canvas.short_tick(value) if _is_a_number(value) else "none" if value is None else str(value)[:14]

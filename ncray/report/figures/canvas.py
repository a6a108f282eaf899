"""What all figures share: panels, each method's look, curves over seeds, and saving.

matplotlib is slow to import and tables do not need it, so only the functions that draw import it.
"""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.analysis.display import COLOURS, DisplayNames, method_colours
from ncray.analysis.layout import Layout
from ncray.analysis.statistics import estimate
from ncray.report.document import CannotDraw
from ncray.report.measures import scale
from ncray.report.scores import Floats, Scores
from ncray.store.plan import OF_A_METHOD, Cell, Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import Locator

Look = dict[str, Any]  # matplotlib's keywords for a line's colour, marker and dash.

MARKERS = "os^DvPX<>p*hd"
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
BANDS = (
    "Lines are means over seeds, and end with the shortest seed. Bands span the lowest to the highest seed."
)
DOTS: Look = {"linestyle": "none", "markerfacecolor": "none"}
# Two panels of this size make the narrowest figure, whose text is still 6 points in a column of 3.3 inches.
IN_A_COLUMN: dict[str, Any] = {"size": (1.8, 1.6), "gaps": (0.62, 0.72), "right": 0.16}
FORMATS = ("png", "pdf")  # Those of a report.
# Without a date, equal figures are equal files.
METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_MOST_METHODS = 14
_STYLE = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # STIX matches Times, and is quick to embed.
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Placing titles automatically takes much of the drawing time.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "text.parse_math": False,  # A $ in a user's name must stay a $.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "ncray",
}


def render(draw: Callable[[], Figure], formats: Iterable[str] = FORMATS) -> dict[str, bytes]:
    """Draw the figure in each format, ignoring the user's own matplotlib settings."""
    import matplotlib.style

    saved = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for suffix in formats:
            file = io.BytesIO()
            figure.savefig(file, format=suffix, dpi=150, metadata=METADATA[suffix])
            saved[suffix] = file.getvalue()
    return saved


class Looks:
    """Gives each method one colour in all figures. Markers and dashes tell lines apart in greyscale too."""

    def __init__(self, plan: Plan) -> None:
        self._colours = method_colours(plan)
        self._variants: dict[str, dict[str, int]] = defaultdict(dict)
        for cell in plan.cells:
            variants = self._variants[cell.method]
            variants.setdefault(_variant(cell), len(variants))

    def of(self, cell: Cell) -> Look:
        method = list(self._variants).index(cell.method)
        variant = self._variants[cell.method].get(
            _variant(cell), 0
        )  # A search's candidate may be in no table.
        return look(method + variant) | {"color": self._colours[cell.method]}


def _variant(cell: Cell) -> str:
    return str({name: value for name, value in cell.details.items() if name.startswith(OF_A_METHOD)})


def look(number: int) -> Look:
    """The colour, marker and dash with this number. Each list starts again when it runs out."""
    choices: dict[str, Sequence[Any]] = {"color": COLOURS, "marker": MARKERS, "linestyle": DASHES}
    return {key: options[number % len(options)] for key, options in choices.items()}


class Strip(NamedTuple):
    """The cells of one table row that go into one figure."""

    label: str
    row: tuple[str, ...]
    cells: dict[str, Cell]
    names: DisplayNames

    @property
    def labelled(self) -> list[tuple[str, Cell]]:
        return list(self.cells.items())


def strips(layout: Layout, has_something: Callable[[Cell], object]) -> Iterator[Strip]:
    """Each row's cells that have something to show. A row with too many cells for one figure is split."""
    for row, cells in layout.cells.items():
        shown = [(name, cell) for name, cell in cells.items() if has_something(cell)]
        for start in range(0, len(shown), _MOST_METHODS):
            part = [f"part {start // _MOST_METHODS + 1}"] if len(shown) > _MOST_METHODS else []
            label = ", ".join([layout.label(row), *part])
            yield Strip(label, (*row, *part), dict(shown[start : start + _MOST_METHODS]), layout.names)


def panels(
    title: str,
    count: int,
    across: int,
    legend: Mapping[str, Look] | None = None,
    size: tuple[float, float] = (2.25, 1.75),
    gaps: tuple[float, float] = (0.7, 0.72),
    right: float = 0.2,
    left: float = 0.0,
) -> tuple[Figure, list[Axes]]:
    """A figure with a title, a legend and `count` axes, of which `across` go side by side.

    The axes are placed by hand, in inches, because matplotlib's layout engines draw everything several times.
    """
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    across, legend = min(across, count), legend or {}
    down = math.ceil(count / across)
    used = across * (size[0] + gaps[0]) + left + right
    width = max(used, 5.0)
    heading = textwrap.wrap(title, int(width * 13))
    entry = 0.62 + 0.068 * max(map(len, legend), default=0)
    per_line = max(1, min(len(legend), int(width / entry)))
    lines = math.ceil(len(legend) / per_line)
    top = 0.12 + 0.17 * len(heading) + 0.21 * lines + (0.36 if legend else 0.48)
    height = top + down * (size[1] + gaps[1]) - 0.22
    figure = Figure((width, height))
    figure.text(0.5, 1 - 0.08 / height, "\n".join(heading), ha="center", va="top", fontsize=11)
    if legend:
        figure.legend(
            [Line2D([], [], **each) for each in legend.values()],
            list(legend),
            loc="upper center",
            bbox_to_anchor=(0.5, 1 - (0.06 + 0.17 * len(heading)) / height),
            ncols=math.ceil(len(legend) / lines),
            frameon=False,
            handlelength=2.8,
            columnspacing=1.2,
        )
    axes = []
    for place in range(count):
        start = (width - used) / 2 + left + gaps[0] + place % across * (size[0] + gaps[0])
        bottom = height - top - size[1] - place // across * (size[1] + gaps[1])
        axes.append(figure.add_axes((start / width, bottom / height, size[0] / width, size[1] / height)))
    return figure, axes


def titled_panels(
    labels: Sequence[str], after_title: str, legend: Mapping[str, Look]
) -> tuple[Figure, list[Axes], list[str]]:
    """A figure with a panel for each label of a table's row, and what each panel's title must add to its own.

    Up to four panels fit into one column of a paper.
    """
    parts = [label.split(", ") for label in labels]
    shared = [part for part in parts[0] if all(part in others for others in parts)]
    shape = {"size": (4.0, 2.3)} if len(labels) == 1 else IN_A_COLUMN if len(labels) <= 4 else {}
    across = 2 if len(labels) <= 4 else 3
    figure, axes = panels(", ".join(shared) + after_title, len(labels), across, legend, **shape)
    return figure, axes, [", ".join(part for part in own if part not in shared) for own in parts]


def wrapped(name: str, width: int = 32) -> str:
    """Wrap a panel's title into at most two lines."""
    return "\n".join(textwrap.wrap(name, width, max_lines=2, placeholder="…"))


def seeds_with_curves(scores: Scores, cell: Cell) -> list[str]:
    """The keys of the cell's finished trials or, if there is none yet, of the trials that have started."""
    outcomes = [scores.outcomes[key] for key in cell.trials.values()]
    under_way = [each["trial"] for each in outcomes if each["status"] == "pending" and each["epochs_run"]]
    return list(scores.finished(cell).values()) or under_way


def with_seeds(name: str, scores: Scores, cell: Cell) -> str:
    """The name, followed by the number of seeds whose curves are shown."""
    seeds = len(seeds_with_curves(scores, cell))
    return f"{name} (n={seeds})" if scores.finished(cell) else f"{name} (n={seeds}, unfinished)"


def _common_curves(scores: Scores, cell: Cell, metric: str) -> tuple[NDArray[np.intp], Floats]:
    """The epochs at which all seeds have the metric, and its values by seed and epoch."""
    curves = [scores.curve(key, metric) for key in seeds_with_curves(scores, cell)] or [np.empty(0)]
    values = np.array([curve[: min(map(len, curves))] for curve in curves])
    places = np.flatnonzero(~np.isnan(values).any(axis=0))
    return places + 1, values[:, places]


def has_curve(scores: Scores, cell: Cell, metric: str) -> bool:
    """Whether the metric was recorded during training. `ncray measure` gives only the kept epochs a value."""
    epochs = len(_common_curves(scores, cell, metric)[0])
    return epochs >= min(3, max(1, len(_common_curves(scores, cell, "train/nc_classes")[0])))


def band(axes: Axes, scores: Scores, cell: Cell, metric: str, line: Look) -> None:
    """Plot the mean and range over seeds. Only epochs that all seeds have count, so the mean cannot jump."""
    epochs, values = _common_curves(scores, cell, metric)
    if len(epochs):
        values = scale(metric) * values
        axes.fill_between(epochs, values.min(0), values.max(0), color=line["color"], alpha=0.15, linewidth=0)
        axes.plot(epochs, values.mean(0), markevery=max(1, len(epochs) // 6), **line)


def bars(axes: Axes, scores: Scores, points: Sequence[tuple[float, Cell]], metric: str, line: Look) -> None:
    """Plot each cell's mean at its place, with a bar of one standard deviation over the seeds."""
    over_seeds = [estimate(scores.values(cell, metric).values()) for _, cell in points]
    means, stds = scale(metric) * np.array([(each.mean, each.std) for each in over_seeds]).reshape(-1, 2).T
    axes.errorbar([place for place, _ in points], means, stds, capsize=2.5, elinewidth=0.9, **line)


def dots(axes: Axes, scores: Scores, cell: Cell, across: str, up: str, line: Look) -> None:
    """Plot one metric against another, with a point for each of the cell's trials."""
    xs, ys = scores.values(cell, across), scores.values(cell, up)
    if points := [(scale(across) * xs[seed], scale(up) * ys[seed]) for seed in xs if seed in ys]:
        axes.plot(*zip(*points, strict=True), **line | DOTS)


def finish(axes: Axes, title: str, x_label: str = "epoch", y_label: str = "", log: bool = False) -> None:
    """Label the axes. `log` applies only if the values are positive and span over a factor of ten."""
    axes.set(title=wrapped(title), xlabel=x_label, ylabel=y_label)
    if not axes.has_data():
        blank(axes, "no value")
        return
    if x_label == "epoch":
        axes.xaxis.set_major_locator(at_most(4, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(at_most(5, steps=[1, 2, 5, 10]))
    if log:
        logarithmic(axes, "y")


def at_most(intervals: int, **options: Any) -> Locator:
    """Round places for ticks, with at most this many intervals between them."""
    from matplotlib.ticker import MaxNLocator

    return MaxNLocator(intervals, **options)


def logarithmic(axes: Axes, which: str) -> None:
    """Make the axis `which` logarithmic, if its values are positive and span over a factor of ten."""
    from matplotlib import ticker

    low, high = getattr(axes.dataLim, f"interval{which}")
    if low > 0 and high > 10 * low:
        axes.set(**{f"{which}scale": "log"})
        axis = getattr(axes, f"{which}axis")
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=7))
        axis.set_major_formatter(ticker.FuncFormatter(short_tick))
        axis.set_minor_locator(ticker.NullLocator())


def short_tick(value: float, _place: int = 0) -> str:
    """Write 100000 as 1e5, since a longer tick would push the axis's label out of the figure."""
    if value == 0 or 1e-3 <= abs(value) < 1e4:
        return f"{value:g}"
    return np.format_float_scientific(value, 2, trim="-", exp_digits=1).replace(".e", "e").replace("+", "")


def blank(axes: Axes, why: str) -> None:
    """Show the reason `why` in an empty panel."""
    axes.set(xticks=[], yticks=[])
    text = textwrap.fill(why, 26)
    axes.text(0.5, 0.5, text, ha="center", va="center", color="#666666", transform=axes.transAxes)


def refuse_empty(axes: Sequence[Axes]) -> None:
    """Raise `CannotDraw` if no panel has data."""
    if not any(each.has_data() for each in axes):
        raise CannotDraw("no trial has these values yet")

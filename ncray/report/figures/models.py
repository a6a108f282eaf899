"""What trained models see: their features in two dimensions, and Grad-CAM maps."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ncray.analysis.layout import Layout
from ncray.report.document import CannotDraw, Figure
from ncray.report.figures import canvas
from ncray.report.figures.canvas import Strip
from ncray.report.figures.views import Kind, Views
from ncray.report.scores import Scores
from ncray.store.plan import Cell

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_MOST_IN_LEGEND, _ROOM_FOR_EPOCH = 14, 12
_OVERLAY: dict[str, Any] = {"alpha": 0.6, "interpolation": "bilinear", "extent": (0, 1, 0, 1)}
_SMALL_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 9, "labelspacing": 0.25, "markerscale": 1.6}


def _shared_seed(strip: Strip, scores: Scores) -> int:
    """The seed that most methods have finished. Using one seed gives all methods the same test images."""
    seeds = [seed for cell in strip.cells.values() for seed in scores.finished(cell)]
    return max(seeds, key=seeds.count)


def _gather(strip: Strip, seed: int, views: Views, kind: Kind) -> dict[str, dict[str, Any] | str]:
    """Each method's arrays, or why it has none."""
    by_method: dict[str, dict[str, Any] | str] = {}
    for name, cell in strip.cells.items():
        key = views.scores.finished(cell).get(seed)
        try:
            by_method[name] = views.of(key, kind) if key else f"seed {seed} is not done"
        except CannotDraw as cause:
            by_method[name] = str(cause)
    if all(isinstance(each, str) for each in by_method.values()):
        raise CannotDraw("; ".join(dict.fromkeys(map(str, by_method.values()))))
    return by_method


def _epoch(arrays: dict[str, Any], cell: Cell, seed: int, scores: Scores) -> str:
    """A label with the epoch of the kept weights, and the tables' if `keep` or `--select` sets them apart."""
    shown = scores.epochs(cell).get(seed, arrays["epoch"])
    return f"epoch {arrays['epoch']}" + f" (tables: {shown})" * bool(shown != arrays["epoch"])


def _has_all(strip: Strip, seed: int, views: Views, kind: Kind) -> bool:
    """False if a method's panel is blank for want of weights or data, which may yet come."""
    keys = (views.scores.finished(cell).get(seed) for cell in strip.cells.values())
    return all(views.saved(key, kind) for key in keys if key)


def feature_planes(layout: Layout, views: Views) -> Iterator[Figure]:
    """For each row, a figure of test features on their first two principal components."""
    for strip in canvas.strips(layout, views.scores.finished):
        seed = _shared_seed(strip, views.scores)
        caption = (
            f"{strip.label}, seed {seed}: the features of some test samples on their first two principal "
            "components, by class and by group. A title gives the epoch of the kept weights, and the share "
            "of the variance that the plane holds. Points that overlap here may lie apart in other "
            "directions."
        )
        draw, is_final = (
            partial(_planes, strip, seed, views),
            partial(_has_all, strip, seed, views, "features"),
        )
        yield Figure(
            layout.file_name("features", strip.row), caption, draw, strip.labelled, is_final=is_final
        )


def _planes(strip: Strip, seed: int, views: Views) -> matplotlib.figure.Figure:
    from matplotlib.lines import Line2D

    by_method = _gather(strip, seed, views, "features")
    first = next(iter(strip.cells.values()))
    across = min(len(by_method), 5)
    bands = math.ceil(len(by_method) / across)
    title, count = f"{strip.label}, seed {seed}", 2 * bands * across
    figure, panels = canvas.panels(title, count, across, size=(1.9, 1.9), gaps=(0.3, 0.45), right=1.5)
    kinds = {"labels": ("class", first.class_names), "groups": ("group", first.group_names)}
    unused = set(panels)
    for place, (method, arrays) in enumerate(by_method.items()):
        for down, (key, (kind, names)) in enumerate(kinds.items()):
            axes = panels[(2 * (place // across) + down) * across + place % across]
            unused.remove(axes)
            axes.set(xticks=[], yticks=[], ylabel=f"by {kind}" if place % across == 0 else "")
            if isinstance(arrays, str):
                axes.set_title(canvas.wrapped(method, 28))
                canvas.blank(axes, arrays)
            else:
                epoch = _epoch(arrays, strip.cells[method], seed, views.scores)
                share = f"{arrays['share']:.0%}" + " of variance" * (len(epoch) < _ROOM_FOR_EPOCH)
                title = f"{method[:30]}\n{epoch}, {share}"
                axes.set_title(title if down == 0 else "")
                _scatter(axes, arrays["points"], arrays[key])
            if place == across - 1 and len(names) <= _MOST_IN_LEGEND:
                handles = [Line2D([], [], **_dot(number)) for number in range(len(names))]
                shown = [strip.names.text(name)[:16] for name in names]
                axes.legend(handles, shown, loc="center left", bbox_to_anchor=(1, 0.5), **_SMALL_LEGEND)
    for axes in unused:
        axes.remove()
    return figure


def _dot(number: int) -> canvas.Look:
    return canvas.look(number) | {"linestyle": "none", "markersize": 3, "markeredgewidth": 0, "alpha": 0.8}


def _scatter(axes: Axes, points_n2: Any, kinds_n: Any) -> None:
    kinds, counts = np.unique(kinds_n[kinds_n >= 0], return_counts=True)
    for kind in kinds[np.argsort(-counts, kind="stable")]:  # Rare kinds are drawn last, on top.
        axes.plot(*points_n2[kinds_n == kind].T, **_dot(kind))
    if not len(kinds):
        canvas.blank(axes, "the test split has no bias labels")


def grad_cams(layout: Layout, views: Views, private_images: bool) -> Iterator[Figure]:
    """For each row, a figure of Grad-CAM maps. Private data is shown only with `private_images`."""

    def may_have_maps(cell: Cell) -> bool:
        may_convolve = cell.input_kind == "image" and (cell.model != "mlp" or "model" in cell.plugin_kinds)
        return may_convolve and bool(views.scores.finished(cell))

    for strip in canvas.strips(layout, may_have_maps):
        seed, private = _shared_seed(strip, views.scores), any(cell.private for cell in strip.cells.values())
        caption = (
            f"{strip.label}, seed {seed}: Grad-CAM maps of the same test images under each method. Brighter "
            "is more evidence for the predicted class, which stands below, and each map is scaled to its own "
            "peak."
        )
        draw = _withheld if private and not private_images else partial(_grad_cams, strip, seed, views)
        is_final = partial(_has_all, strip, seed, views, "grad-cam")
        yield Figure(
            layout.file_name("grad-cam", strip.row), caption, draw, strip.labelled, is_final=is_final
        )


def _withheld() -> matplotlib.figure.Figure:
    raise CannotDraw("the images may be of patients. `ncray report OUT --images` shows them")


def _grad_cams(strip: Strip, seed: int, views: Views) -> matplotlib.figure.Figure:
    by_method = _gather(strip, seed, views, "grad-cam")
    usable = [arrays for arrays in by_method.values() if not isinstance(arrays, str) and arrays["maps"].size]
    if not usable:
        raise CannotDraw("the model has no convolutional feature map")
    images, names = usable[0]["images"], next(iter(strip.cells.values())).class_names
    title, count = f"{strip.label}, seed {seed}", len(images) * (len(by_method) + 1)
    figure, panels = canvas.panels(title, count, len(images), size=(0.85, 0.85), gaps=(0.08, 0.42), right=1.7)
    rows = [panels[start : start + len(images)] for start in range(0, len(panels), len(images))]
    for axes in panels:
        axes.set_axis_off()
    for axes, image, label in zip(rows[0], images, usable[0]["labels"], strict=True):
        axes.imshow(image, interpolation="nearest")
        _below(axes, names[label])
    _beside(rows[0][-1], "image and label")
    for row, (method, arrays) in zip(rows[1:], by_method.items(), strict=True):
        if isinstance(arrays, str):
            _beside(row[-1], f"{method}: {arrays}")
            continue
        height, width = arrays["maps"].shape[1:]
        epoch = _epoch(arrays, strip.cells[method], seed, views.scores)
        _beside(row[-1], f"{method}\n{epoch}, {height}×{width} map")
        # Each method shows the images as it saw them, because input settings may differ within a row.
        for axes, image, heat, predicted in zip(
            row, *(arrays[key] for key in ("images", "maps", "predicted")), strict=False
        ):
            axes.imshow(image.mean(axis=2), cmap="gray", vmin=0, vmax=255, extent=(0, 1, 0, 1))
            axes.imshow(heat / (heat.max() or 1), cmap="inferno", vmin=0, vmax=1, **_OVERLAY)
            _below(axes, names[predicted])
    return figure


def _below(axes: Axes, text: str) -> None:
    axes.text(0.5, -0.06, text[:13], ha="center", va="top", fontsize=9, transform=axes.transAxes)


def _beside(axes: Axes, text: str) -> None:
    wrapped = "\n".join(textwrap.fill(line, 24) for line in text.split("\n"))
    axes.text(1.12, 0.5, wrapped, va="center", transform=axes.transAxes)

"""What `ncray slices` prints and writes: a table of a model's slices, and examples of each."""

from __future__ import annotations

import textwrap
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ncray.analysis.csv_files import csv_text
from ncray.analysis.report_folder import ReportFolder
from ncray.analysis.slices.conditions import Mask
from ncray.analysis.slices.evidence import LEVEL
from ncray.analysis.slices.finding import Slice, Slicing
from ncray.core import terminal
from ncray.core.text import plural
from ncray.data.inputs import Inputs
from ncray.report.document import Figure, Front, Line, Section, Table, TableEntry
from ncray.report.figures import canvas
from ncray.report.formats import latex, page
from ncray.report.formats.screen import print_sections
from ncray.report.measures import written
from ncray.store.plan import Trial

if TYPE_CHECKING:
    import matplotlib.figure

_ACROSS, _IMAGES, _ROWS, _TRAITS = 6, 18, 6, 3
_MOST_COLUMNS, _LONGEST_CELL = 12, 120
_APART, _SHARES = "set apart by", "its share (%)"


@dataclass(frozen=True)
class Examined:
    """A model's slices, and the validation samples that they are of."""

    trial: Trial
    epoch: int
    slicing: Slicing
    labels_n: NDArray[Any]
    called_n: NDArray[Any]  # The model's predictions.
    rows: pd.DataFrame  # The user's table, with the samples' ids as its index.
    pixels: Inputs | None

    @cached_property
    def wrong_n(self) -> Mask:
        return self.labels_n != self.called_n

    def verdict(self, row: int) -> str:
        """A sample's label and, if the model is wrong, what it called the sample."""
        label, called = (self.trial.cell.class_names[each[row]] for each in (self.labels_n, self.called_n))
        return f"{label} as {called}" if self.wrong_n[row] else label

    def examples(self, members_n: Mask, count: int) -> list[int]:
        """Rows that are drawn at random from the members, with the errors among them first."""
        drawn = np.random.default_rng(0).permutation(np.flatnonzero(members_n))[:count]
        return sorted(drawn.tolist(), key=lambda row: not self.wrong_n[row])


def slice_table(examined: Examined) -> Table:
    slices, noun = examined.slicing.slices, examined.trial.cell.noun
    lines = []
    for number, each in enumerate(slices, 1):
        first, *others = _traits(each)
        lines.append(Line([str(number)], _entries(each, examined) | first))
        lines += [Line([""], trait) for trait in others]
    notes = [
        f"Slices were found on one half of the validation {noun}s. The accuracy, with Wilson's 95% "
        f"interval, is over their {noun}s in the other half, which the brackets count.",
        f"Each is below the rest by Fisher's test at {LEVEL}. The lowest upper end comes first.",
        "A trait has its share in the slice, and then that outside it.",
        *(f"Data: {caveat}." for caveat in examined.trial.cell.caveats),
    ]
    columns = ["size", "accuracy (%)", "commonest error", _APART, _SHARES]
    return Table("slices", f"Slices of {examined.trial}", ["slice"], columns, lines, notes)


def _entries(of: Slice, examined: Examined) -> dict[str, TableEntry]:
    errors = Counter(map(examined.verdict, np.flatnonzero(of.members_n & examined.wrong_n).tolist()))
    (error, count), *_ = errors.most_common()
    accuracy, low, high = (written("val/acc", each) for each in (of.accuracy, of.low, of.high))
    return {
        "size": TableEntry(f"{of.members_n.sum():,}", f"{of.scored:,}"),
        "accuracy (%)": TableEntry(f"{accuracy} [{low}, {high}]"),
        "commonest error": TableEntry(error, f"{count:,} of {errors.total():,}"),
    }


def _traits(of: Slice) -> list[dict[str, TableEntry]]:
    entries = [
        {
            _APART: TableEntry(str(condition)),
            _SHARES: TableEntry(f"{100 * inside:.0f}", f"{100 * outside:.0f}"),
        }
        for condition, inside, outside in of.traits[:_TRAITS]
    ]
    return entries or [{_APART: TableEntry("no column")}]


def summary(examined: Examined) -> str:
    """A sentence on the model's errors, and on how many of them the slices hold."""
    wrong_n, slicing = examined.wrong_n, examined.slicing
    said = (
        f"At epoch {examined.epoch}, {examined.trial} gets {wrong_n.sum():,} of "
        f"{plural(len(wrong_n), 'validation ' + examined.trial.cell.noun)} wrong."
    )
    if not slicing.slices:
        return f"{said} No slice is clearly worse than the rest."
    held = (wrong_n & (slicing.numbers_n > 0)).sum()
    return f"{said} Of those, {held:,} are in {plural(len(slicing.slices), 'slice')}."


def show(examined: Examined) -> None:
    """Print the table of slices, with each one's traits on a line of their own."""
    screen, table = terminal.console(), slice_table(examined)
    screen.print(f"\n{summary(examined)}", soft_wrap=True)
    if table.lines:
        lines = [line for line in table.lines if line.names[0]]
        short = replace(table, columns=table.columns[:-2], lines=lines, notes=[])
        print_sections([Section("", tables=[short])])
        screen.print()
        for number, each in enumerate(examined.slicing.slices, 1):
            traits = "; ".join(map(str, each.traits[:_TRAITS])) or "no column"
            screen.print(f"Slice {number} is {_APART} {traits}.", soft_wrap=True)
        screen.print("\n" + "\n".join(table.notes), style="dim", soft_wrap=True)


def write(examined: Examined, target: ReportFolder) -> None:
    """Write the page, the contact sheets, and the table as LaTeX and CSV."""
    table, examples = slice_table(examined), _examples(examined)
    pictures = {figure.name: canvas.render(figure.draw, ["png"])["png"] for figure in examples.figures}
    texts = {"slices.csv": _slices_csv(examined), "samples.csv": _samples_csv(examined)}
    if table.lines:
        front = Front("Slices", summary(examined), [], [])
        texts["index.html"] = page.document(
            front, [Section("", tables=[table]), examples], pictures, is_open=True
        )
        texts["slices.tex"] = latex.documents(examined.trial.key, [Section("", tables=[table])])[
            "tables/slices.tex"
        ]
    target.path.parent.mkdir(exist_ok=True)
    with target.rewriting(private=examined.trial.cell.private) as folder:
        for name, text in texts.items():
            folder.save(name, text.encode())
        for name, content in pictures.items():
            folder.save(f"{name}.png", content)


def _examples(examined: Examined) -> Section:
    """A contact sheet or some rows of each slice. Images in no slice get a sheet too, to compare with."""
    section, numbers_n = Section("Examples"), examined.slicing.numbers_n

    def sheet(name: str, title: str, members_n: Mask) -> Figure:
        caption = f"{title}: images drawn at random, under their labels. Errors come first, in red."
        return Figure(name, caption, partial(_sheet, members_n, examined), [])

    for number, each in enumerate(examined.slicing.slices, 1):
        if examined.pixels is None:
            section.tables.append(_example_rows(number, each, examined))
        else:
            section.figures.append(sheet(f"slice-{number}", f"Slice {number}", each.members_n))
    if section.figures:
        section.figures.append(sheet("others", "In no slice", numbers_n == 0))
    return section


def _slices_csv(examined: Examined) -> str:
    header = ["slice", "size", "scored", "accuracy", "low", "high", "set_apart_by"]
    rows = [
        [
            number,
            each.members_n.sum(),
            each.scored,
            each.accuracy,
            each.low,
            each.high,
            "; ".join(map(str, each.traits)),
        ]
        for number, each in enumerate(examined.slicing.slices, 1)
    ]
    return csv_text([header, *rows])


def _samples_csv(examined: Examined) -> str:
    slicing = examined.slicing
    columns = {
        "id": examined.rows.index,
        "slice": [number or "" for number in slicing.numbers_n.tolist()],
        "half": np.where(slicing.is_scored_n, "scoring", "finding"),
        "label": examined.labels_n,
        "predicted": examined.called_n,
    }
    return csv_text([list(columns), *map(list, zip(*columns.values(), strict=True))])


def _example_rows(number: int, of: Slice, examined: Examined) -> Table:
    """Some of a slice's rows. The columns that set it apart come first."""
    rows = examined.rows
    traits = [trait.condition.column for trait in of.traits if trait.condition.column in rows]
    columns = list(dict.fromkeys([*traits, *map(str, rows.columns)]))[:_MOST_COLUMNS]
    outcome = next(name for name in ("outcome", "the model's outcome") if name not in columns)
    lines = [
        Line(
            [str(rows.index[row])],
            {outcome: TableEntry(examined.verdict(row))}
            | {name: TableEntry(_cut(rows[name].iloc[row])) for name in columns},
        )
        for row in examined.examples(of.members_n, _ROWS)
    ]
    notes = ["The outcome is the label, and for an error what the model took the sample as."]
    return Table(
        f"slice-{number}", f"Slice {number}: rows drawn at random", ["id"], [outcome, *columns], lines, notes
    )


def _cut(text: str, longest: int = _LONGEST_CELL) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _sheet(members_n: Mask, examined: Examined) -> matplotlib.figure.Figure:
    from matplotlib.figure import Figure

    assert examined.pixels is not None
    rows = examined.examples(members_n, _IMAGES)
    down = -(-len(rows) // _ACROSS)
    figure = Figure((_ACROSS * 1.1, down * 1.4))
    for place, (row, pixels) in enumerate(zip(rows, examined.pixels[np.array(rows)], strict=True)):
        above, left = divmod(place, _ACROSS)
        axes = figure.add_axes(
            ((left + 0.04) / _ACROSS, 1 - (above + 0.98) / down, 0.92 / _ACROSS, 0.72 / down)
        )
        axes.imshow(pixels)
        axes.set_axis_off()
        title = textwrap.fill(examined.verdict(row), 18, max_lines=2, placeholder="…")
        axes.set_title(title, fontsize=9, pad=2, color="#C00000" if examined.wrong_n[row] else "black")
    return figure

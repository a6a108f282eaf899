"""The seed-averaged tables: dataset and ratio down, methods across."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ncray.analysis import comparability
from ncray.analysis.display import DisplayNames
from ncray.analysis.layout import Layout
from ncray.analysis.prediction_scores import CUTOFF
from ncray.core.text import plural
from ncray.report import selection
from ncray.report.document import Line, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import scale, with_unit, written
from ncray.report.scores import SCARCE, Scores
from ncray.report.tables.notes import (
    MEAN_AND_STD,
    epoch_rules,
    knowledge,
    oracle_warning,
    positive_class,
    positive_of,
    remarks,
    terms,
)
from ncray.report.tables.statements import by_cell
from ncray.scoring import cutoffs
from ncray.scoring.names import AT_CUTOFF, LAST, Metric, direction, split_of
from ncray.store.plan import Cell

_MARGIN = "margin"
_BOLD = "Bold is the best mean."
_MARGIN_NOTE = "The margin is the best mean's lead over the best other method, which may be chance."


def score_table(layout: Layout, scores: Scores, metrics: Sequence[str] = ()) -> Table:
    """The table of each row's headline scores, or of `metrics` if any are given."""
    lines, shown = [], []
    for row, cells in layout.cells.items():
        for metric in metrics or _headline_lines(cells, scores):
            label = layout.names.metric(metric)
            label = label if metrics else label.removeprefix("test/")
            lines.append(Line([*row, label], ranked(cells, scores, metric)))
            shown.append(metric)
    what = "scores" if metrics else "test scores"
    in_percent = {layout.names.metric(metric): scale(metric) == 100 for metric in shown}
    notes = [
        *if_ranked(lines, _BOLD),
        *directions(metrics or [metric for metric in shown if direction(metric) < 0], layout),
    ]
    if all(in_percent.values()):
        what += " (%)"
    elif any(in_percent.values()):
        notes.append(f"In percent: {', '.join(name for name, share in in_percent.items() if share)}.")
    notes += positive_class(layout, scores, shown, lines)
    return table_of("scores", what, layout, scores, "metric", lines, notes)


def _headline_lines(cells: dict[str, Cell], scores: Scores) -> list[str]:
    """The metrics that a row shows by default: its headline, and any scores on outside sets."""
    main = headline(cells)
    # Inverting the shortcut scores 100% on conflicting samples, so aligned accuracy is shown too.
    lines = [main, "test/acc_aligned"] if main == "test/acc_conflicting" else [main]
    shown = (Metric.parse(main), Metric("test", "auroc"))
    outside = (str(each._replace(split=split)) for split in scores.stored.outside_names for each in shown)
    lines += (metric for metric in outside if any(scores.values(cell, metric) for cell in cells.values()))
    return list(dict.fromkeys(lines))


def operating_table(layout: Layout, scores: Scores) -> Table:
    """The table of cutoffs and of the scores at them. It has lines only for data with two classes."""
    lines, points = [], dict[str, None]()
    for row, cells in layout.cells.items():
        for split in scores.stored.test_sets:
            fitted = [cell for cell in cells.values() if scores.values(cell, f"{split}/specificity")]
            points |= {cutoffs.describe(scores.stored.operating_point(cell)): None for cell in fitted}
            metrics = [f"{split}/{name}" for name in (*AT_CUTOFF, "auroc", "auprc", "brier")]
            for metric in [CUTOFF] * (split == "test") + metrics if fitted else ():
                lines.append(Line([*row, with_unit(metric, layout.names)], _entries(cells, scores, metric)))
    notes = [
        f"A model's cutoff is the probability that gives {' or '.join(points)} on its own validation data. "
        "It is the same for every group and test set. auroc, auprc and brier need no cutoff.",
        *by_cell(layout, lambda cell: _positives(cell, scores, layout.names)),
    ]
    return table_of(
        "operating point", "scores at the operating point", layout, scores, "metric", lines, notes
    )


def _positives(cell: Cell, scores: Scores, names: DisplayNames) -> str | None:
    val = next(scores.predictions(cell, "val"), None) if len(cell.class_names) == 2 else None
    if val is None:
        return None
    return f"{positive_of(cell, names)}, of which validation has {plural(val.labels_n.sum(), cell.noun)}"


def selection_table(layout: Layout, scores: Scores, metrics: Sequence[str] = ()) -> Table:
    """The same trials under the three ways in which papers choose an epoch."""

    def validation(cell: Cell) -> str:
        rules = (scores.rule(cell), cell.select, f"val/{cell.headline}")
        return next(rule for rule in rules if split_of(rule) == "val")

    asked = [
        name for name in metrics if selection.is_oracle(name) and direction(name) and scores.is_by_epoch(name)
    ]
    lines, shown = [], list[str]()
    for row, cells in layout.cells.items():
        for metric in asked or [headline_by_epoch(cells, scores)]:
            shown += [metric, *map(validation, cells.values())]
            rules = {"validation": validation, "last": _always(LAST), "test (oracle)": _always(metric)}
            for label, rule in rules.items():
                name = with_unit(metric, layout.names).removeprefix("test/")
                lines.append(Line([*row, name, label], ranked(cells, scores, metric, rule)))
    notes = [
        MEAN_AND_STD,
        *if_ranked(lines, _BOLD),
        *remarks(lines),
        *positive_class(layout, scores, shown, lines),
        "The oracle takes the epoch with the best test score, so it is optimistic.",
        "The last epoch of a trial that stopped early is the one at which it stopped.",
        *terms(layout),
    ]
    title = layout.titled("test scores under three ways to choose the epoch")
    headings = [*layout.headings, "metric", "epoch"]
    chosen = by_cell(
        layout, lambda cell: f"validation takes {selection.describe(validation(cell), cell, layout.names)}"
    )
    asides = _asides(lines)
    columns = [*layout.columns, *asides]
    table = Table(layout.file_name("selection"), title, headings, columns, lines, notes, chosen, asides)
    return lettered(table, layout.names)


def headline(cells: dict[str, Cell]) -> str:
    """The metric that the tables show for this row."""
    return next(iter(cells.values())).table_metric


def headline_by_epoch(cells: dict[str, Cell], scores: Scores) -> str:
    """The row's headline or, if that is not measured in every epoch, the dataset's usual score."""
    usual = f"test/{next(iter(cells.values())).headline}"
    return headline(cells) if scores.is_by_epoch(headline(cells)) else usual


def directions(metrics: Iterable[str], layout: Layout) -> Iterator[str]:
    for sign, words in {1: "Higher is better", -1: "Lower is better", 0: "Not ranked"}.items():
        if names := dict.fromkeys(layout.names.metric(each) for each in metrics if direction(each) == sign):
            yield f"{words}: {', '.join(names)}."


def _always(rule: str) -> Callable[[Cell], str]:
    return lambda _: rule


def _entries(
    cells: dict[str, Cell], scores: Scores, metric: str, rule: Callable[[Cell], str] | None = None
) -> dict[str, TableEntry]:
    rules = {name: rule(cell) if rule else None for name, cell in cells.items()}
    entries = {name: scores.entry(cell, metric, rules[name]) for name, cell in cells.items()}
    return with_obstacles(entries, cells, scores, metric)


def with_obstacles(
    entries: dict[str, TableEntry], cells: dict[str, Cell], scores: Scores, metric: str
) -> dict[str, TableEntry]:
    """Mark each score of a line that is over other images, groups or classes than one to its left."""
    marked, earlier = dict(entries), list[Cell]()
    for name, entry in entries.items():
        if entry.estimate and entry.estimate.n:
            obstacles = (
                scores.stored.obstacle(cells[name], other, Metric.parse(metric)) for other in earlier
            )
            if obstacle := next(filter(None, obstacles), None):
                marked[name] = replace(entry, caveat=f"{entry.caveat}, {obstacle}")
            else:
                earlier.append(cells[name])
    return marked


def ranked(
    cells: dict[str, Cell], scores: Scores, metric: str, rule: Callable[[Cell], str] | None = None
) -> dict[str, TableEntry]:
    """A line's entries. If they can be ranked, the best two are marked and the margin is added."""
    entries = _entries(cells, scores, metric, rule)
    estimates = {name: entry.estimate for name, entry in entries.items()}
    means = {name: over_seeds.mean for name, over_seeds in estimates.items() if over_seeds and over_seeds.n}
    if len(means) < 2 or not direction(metric):
        return entries
    if any(word in entry.caveat for entry in entries.values() for word in (SCARCE, *comparability.OBSTACLES)):
        return entries
    # Under a new rule for the epoch, the seeds that still have predictions are no fair sample.
    split = Metric.parse(metric).split
    if not scores.is_by_epoch(metric) and any(
        scores.lacks_predictions(cell, split) for cell in cells.values()
    ):
        return entries
    order = sorted(means, key=lambda name: -direction(metric) * means[name])

    def tied_with(first: str) -> list[str]:
        return [name for name in order if math.isclose(means[name], means[first], rel_tol=1e-12)]

    best = tied_with(order[0])
    entries |= {name: replace(entries[name], bold=True) for name in best}
    if len(best) == 1 and len(order) > 2:  # Of two methods, the second is merely the worse.
        entries |= {name: replace(entries[name], underlined=True) for name in tied_with(order[1])}
    # The margin is over the best other method, and not over a variant of the same one.
    if rival := next((name for name in order if cells[name].method != cells[order[0]].method), None):
        lead = written(metric, means[order[0]] - means[rival], signed=True)
        entries[_MARGIN] = TableEntry("tie") if rival in best else TableEntry(lead, order[0])
    return entries


def if_ranked(lines: list[Line], note: str) -> list[str]:
    return [note] if any(entry.bold for line in lines for entry in line.entries.values()) else []


def _asides(lines: list[Line]) -> dict[str, str]:
    return {_MARGIN: _MARGIN_NOTE} if any(_MARGIN in line.entries for line in lines) else {}


def table_of(
    name: str, what: str, layout: Layout, scores: Scores, heading: str, lines: list[Line], notes: list[str]
) -> Table:
    """A table of these lines, with the title, notes and footnotes that tables of scores share."""
    title = layout.titled(f"{what}{oracle_warning(scores)}")
    notes = [MEAN_AND_STD, *notes, *remarks(lines), *knowledge(layout, scores), *terms(layout)]
    headings, asides, chosen = [*layout.headings, heading], _asides(lines), epoch_rules(layout, scores)
    columns = [*layout.columns, *asides]
    table = Table(layout.file_name(name), title, headings, columns, lines, notes, chosen, asides)
    return lettered(table, layout.names)

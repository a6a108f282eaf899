"""The tables of Neural Collapse and of users' measures."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count, takewhile

from ncray.analysis.layout import Layout
from ncray.analysis.statistics import Estimate, rank_correlation
from ncray.report.document import Line, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import COLLAPSE, FOUR, SPLITS, with_unit
from ncray.report.scores import SCARCE, Scores
from ncray.report.tables import grids
from ncray.report.tables.notes import epoch_rules, oracle_warning, positive_class
from ncray.store.plan import Cell

_BY_KIND = {f"nc{n}_{kind}": f"NC{n} on train, {kind}" for n in (1, 4) for kind in ("aligned", "conflicting")}
_FEWEST_TRIALS = 4
_WHY_TEST = (
    "In training the bias nearly gives the class, so there collapse onto the bias looks like collapse onto "
    "the class. The test split tells them apart."
)
_OF_THE_BIAS = (
    "NC1 of the bias takes each sample's bias label for its class. Low means collapsed onto the bias."
)
_ADD = "`ncray measure` adds what a finished trial lacks, from its kept weights."


def collapse_table(layout: Layout, scores: Scores) -> Table:
    """NC1 to NC4 on each split that has them, the leading split first."""
    lines, notes = [], []
    for row, cells in layout.cells.items():
        shown = dict(_collapse_lines(cells, scores))
        lines += [Line([*row, label], grids.ranked(cells, scores, metric)) for metric, label in shown.items()]
        lines.append(Line([*row, "epoch"], {name: scores.epoch_entry(cell) for name, cell in cells.items()}))
        if scores.collapse_splits(cells.values())[0] == "test":
            notes.append(_WHY_TEST)
        if "test/nc1_bias" in shown:
            notes.append(_OF_THE_BIAS)
        if any(_lacks(cell, scores, "test/nc_classes") for cell in cells.values()):
            notes.append(_ADD)
    notes = [*grids.if_ranked(lines, "Bold is the lowest mean."), *dict.fromkeys(notes)]
    if scores.select and any(cell.settings["metrics"]["every"] != 1 for cell in layout.all_cells):
        notes.append("A seed has no value where metrics.every passed over the epoch now chosen.")
    notes += positive_class(layout, scores, [], lines)
    what = "Neural Collapse (lower is more collapsed)"
    return grids.table_of("collapse", what, layout, scores, "metric", lines, notes)


def _collapse_lines(cells: dict[str, Cell], scores: Scores) -> Iterator[tuple[str, str]]:
    """Yield each metric that a row shows, with its label."""
    is_multiclass = all(map(scores.is_multiclass, cells.values()))
    for split in scores.collapse_splits(cells.values()):
        for score, label in COLLAPSE.items():
            if is_multiclass or score != "nc2_etf_means":
                yield f"{split}/{score}", f"{label} on {split}"
        further = _BY_KIND if split == "train" else {"nc1_bias": f"NC1 of the bias on {split}"}
        for score, label in further.items():
            if any(scores.has(cell, f"{split}/{score}") for cell in cells.values()):
                yield f"{split}/{score}", label


def _lacks(cell: Cell, scores: Scores, metric: str) -> bool:
    return len(scores.values(cell, metric)) < len(scores.epochs(cell))


def brief_collapse(layout: Layout, scores: Scores) -> Table:
    """A table with the leading split's NC1 to NC4 across, and a line for each cell.

    An entry counts its seeds only where the count differs from that of the headline score.
    """
    splits = {row: scores.collapse_splits(cells.values())[0] for row, cells in layout.cells.items()}
    is_mixed, lines = len({*splits.values()}) > 1, []
    for row, cells in layout.cells.items():
        names = [*row, splits[row]] if is_mixed else row
        for column, cell in cells.items():
            headline = scores.entry(cell, cell.table_metric).caveat.split(", ")
            usual = ", ".join(part for part in headline if not part.startswith(SCARCE))
            entries = {COLLAPSE[score]: scores.entry(cell, f"{splits[row]}/{score}") for score in FOUR}
            brief = {
                name: replace(entry, caveat="") for name, entry in entries.items() if entry.caveat == usual
            }
            lines.append(Line([*names, column], entries | brief))
    title = layout.titled("Neural Collapse" if is_mixed else f"Neural Collapse on {SPLITS[splits[row]]}")
    headings = [*layout.headings, "split", "method"] if is_mixed else [*layout.headings, "method"]
    columns = [COLLAPSE[each] for each in FOUR]
    return Table("collapse", title, headings, columns, lines, ["Lower NC is more collapsed."])


def correlation_table(layout: Layout, scores: Scores) -> Table:
    """The rank correlation of each NC with the headline score, over the trials of one row.

    Rows are never pooled: the bias ratio moves both, and would pass for a correlation.
    """
    lines = []
    for row, cells in layout.cells.items():
        headline = grids.headline(cells)
        first, *others = cells.values()
        if any(scores.obstacle(other, first, headline) for other in others):
            continue
        for split in scores.collapse_splits(cells.values()):
            entries = {
                COLLAPSE[each]: _correlation(cells, scores, f"{split}/{each}", headline) for each in FOUR
            }
            if any(entry.estimate for entry in entries.values()):
                lines.append(Line([*row, layout.names.metric(headline), split], entries))
    notes = [
        "Spearman's coefficient over the n trials of one dataset, model and ratio, of all methods and seeds.",
        "Lower NC is more collapsed, so a negative value means that more collapsed trials score higher.",
        "Seeds of one method are alike, so the methods, and not the trials, are the evidence.",
    ]
    title = layout.titled(f"rank correlation of Neural Collapse with the test score{oracle_warning(scores)}")
    headings, columns = [*layout.headings, "score", "NC on"], [COLLAPSE[score] for score in FOUR]
    table = Table(
        layout.file_name("correlation"), title, headings, columns, lines, notes, epoch_rules(layout, scores)
    )
    return lettered(table, layout.names)


def _correlation(cells: dict[str, Cell], scores: Scores, collapse: str, headline: str) -> TableEntry:
    by_cell = ((scores.values(cell, collapse), scores.values(cell, headline)) for cell in cells.values())
    pairs = [(across[seed], up[seed]) for across, up in by_cell for seed in across if seed in up]
    if len(pairs) < _FEWEST_TRIALS or math.isnan(rho := rank_correlation(*zip(*pairs, strict=True))):
        return TableEntry("–")
    return TableEntry(
        f"{rho:+.2f}", f"n={len(pairs)}", estimate=Estimate(len(pairs), rho, math.nan, math.nan)
    )


def measured_layers(cells: Collection[Cell], scores: Scores, score: str) -> list[int]:
    """The numbers of the layers in which any of these cells has a test value of `score`."""
    known = takewhile(lambda layer: scores.is_by_epoch(f"test/nc1_layer{layer}"), count(1))
    return [layer for layer in known if any(scores.has(cell, f"test/{score}_layer{layer}") for cell in cells)]


def layer_table(layout: Layout, scores: Scores) -> Table:
    """NC1 of the class and of the bias in each layer. It has lines only under `metrics.layers`."""
    lines = []
    for row, cells in layout.cells.items():
        for score, label in {"nc1": "NC1", "nc1_bias": "NC1 of the bias"}.items():
            for layer in measured_layers(cells.values(), scores, score):
                entries = grids.ranked(cells, scores, f"test/{score}_layer{layer}")
                lines.append(Line([*row, f"{label}, layer {layer}"], entries))
    what = "Neural Collapse by layer on the test split (lower is more collapsed)"
    notes = [*grids.if_ranked(lines, "Bold is the lowest mean."), "Layers count from the input."]
    return grids.table_of("layers", what, layout, scores, "metric", lines, notes)


def measure_table(layout: Layout, scores: Scores) -> Table:
    """The numbers of users' measures. It has lines only if there are any."""
    lines, shown, notes = [], [], []
    for row, cells in layout.cells.items():
        for metric in scores.stored.measures:
            if any(scores.has(cell, metric) for cell in cells.values()):
                lines.append(
                    Line([*row, with_unit(metric, layout.names)], grids.ranked(cells, scores, metric))
                )
                shown.append(metric)
                if any(_lacks(cell, scores, metric) for cell in cells.values()):
                    notes = [_ADD]
    notes = [*grids.if_ranked(lines, "Bold is the best mean."), *grids.directions(shown, layout), *notes]
    return grids.table_of("measures", "the plug-ins' measures", layout, scores, "metric", lines, notes)

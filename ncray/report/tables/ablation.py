"""Each method beside its variants with one option changed, paired by seed."""

from collections.abc import Sequence

from ncray.analysis import statistics
from ncray.analysis.layout import Layout, legend, marks
from ncray.report.document import Line, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import with_unit
from ncray.report.scores import Scores
from ncray.report.tables import grids
from ncray.report.tables.comparisons import difference_entries, p_entry, verdict
from ncray.report.tables.notes import MEAN_AND_STD, epoch_rules, oracle_warning, positive_class, remarks
from ncray.store.plan import Cell, Plan

_ASIDES = {
    "t-test": "The paired t-test's p has Holm's correction over this table, and in brackets none.",
    "verdict": "The verdict is that test's, and needs 6 seeds, as in the comparisons.",
}


def ablation_table(layout: Layout, plan: Plan, scores: Scores, metrics: Sequence[str] = ()) -> Table:
    """The score of each method that has `ablate`, and each variant's score and difference from it."""
    lines, tested, shown = list[Line](), list[tuple[Line, float]](), list[Cell]()
    ablated = layout.only(lambda cell: bool(cell.ablations))
    for row, cells in ablated.cells.items():
        for metric in metrics or [grids.headline(cells)]:
            for column, full in cells.items():
                names = [*row, with_unit(metric, layout.names), column]
                lines.append(Line([*names, "full"], {"score": scores.entry(full, metric)}))
                for change in full.ablations:
                    cell = plan.cell_of(change.trial)
                    differences = scores.differences(cell, full, metric)
                    entries = difference_entries(scores, metric, statistics.estimate(differences), cell, full)
                    name = layout.names.option(str(change)) + _other_marks(cell, full)
                    lines.append(Line([*names, name], {"score": scores.entry(cell, metric)} | entries))
                    tested.append((lines[-1], statistics.paired_t(differences)))
                    shown += [full, cell]
    for (line, p), adjusted in zip(tested, statistics.holm([p for _, p in tested]), strict=True):
        line.entries["t-test"] = p_entry(p, adjusted)
        line.entries["verdict"] = verdict(line.entries.get("difference", TableEntry()), adjusted)
    notes = [
        MEAN_AND_STD,
        "A variant has the full method's other settings"
        + (", which a search chose for the full method." if any(cell.searched for cell in shown) else "."),
        "The difference is its score less the full method's on the same seed, with Student's interval.",
        *remarks(lines),
        *positive_class(ablated, scores, metrics or [cell.table_metric for cell in shown], lines),
        *legend(shown),
    ]
    table = Table(
        layout.file_name("ablation"),
        layout.titled(f"ablation{oracle_warning(scores)}"),
        [*layout.headings, "metric", "method", "variant"],
        ["score", "difference", "95% interval", *_ASIDES],
        lines,
        notes,
        epoch_rules(ablated, scores),
        _ASIDES,
    )
    return lettered(table, layout.names)


def _other_marks(variant: Cell, full: Cell) -> str:
    """What a variant's name must add, if it uses other bias labels than the full method."""
    return "" if marks(variant) == marks(full) else marks(variant) or " (no bias labels)"

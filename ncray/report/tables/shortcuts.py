"""What each method does to each of several shortcuts. Mending one often deepens another."""

from dataclasses import replace

from ncray.analysis.layout import Layout
from ncray.analysis.statistics import estimate
from ncray.report.document import Line, Table, TableEntry
from ncray.report.measures import written
from ncray.report.scores import SCARCE, Scores
from ncray.report.tables import grids
from ncray.scoring.names import WORST_GROUP, Metric
from ncray.store.plan import Cell, group_keys


def shortcut_table(layout: Layout, scores: Scores, baseline: str) -> Table:
    """The score on each attribute alone and on all together, with the change from the column `baseline`."""
    lines = []
    for row, cells in layout.cells.items():
        if not (attributes := next((cell.attributes for cell in cells.values() if cell.attributes), None)):
            continue
        is_tied = any(scores.has(cell, "test/acc_aligned") for cell in cells.values())
        score, base = "acc_conflicting" if is_tied else WORST_GROUP, cells.get(baseline)
        keys = dict(zip(map(layout.names.text, attributes), group_keys(attributes), strict=True))
        alone = {name: str(Metric("test", score, key)) for name, key in keys.items()}
        for metric in (*alone.values(), f"test/{score}", *["test/acc_aligned"] * is_tied):
            entries = {
                name: _with_change(scores.entry(cell, metric), scores, cell, base, metric)
                for name, cell in cells.items()
            }
            name = layout.names.metric(metric).removeprefix("test/")
            lines.append(Line([*row, name], grids.with_obstacles(entries, cells, scores, metric)))
        if base and len(cells) > 1:
            effects = {
                name: _effect(scores, cell, base, alone) for name, cell in cells.items() if cell is not base
            }
            lines.append(Line([*row, "effect"], effects))
    notes = [
        f"In brackets is the change from {baseline}, paired by seed.",
        "A method mends an attribute if its score there is higher on every seed, and worsens it if lower on "
        "every seed. Bold marks a method that does both.",
        "A score without an attribute is over their crossing. There, aligned and conflicting mean with all.",
    ]
    return grids.table_of("shortcuts", "test scores by attribute (%)", layout, scores, "metric", lines, notes)


def _with_change(entry: TableEntry, scores: Scores, cell: Cell, base: Cell | None, metric: str) -> TableEntry:
    changes = scores.differences(cell, base, metric) if base and base is not cell else []
    return replace(entry, remark=written(metric, estimate(changes).mean, signed=True)) if changes else entry


def _effect(scores: Scores, cell: Cell, base: Cell, metrics: dict[str, str]) -> TableEntry:
    """Which attributes the method mends, and which it worsens."""
    changes = {name: scores.differences(cell, base, metric) for name, metric in metrics.items()}
    if not all(changes.values()):
        return TableEntry("skipped" if cell.skipped else "–")
    if few := [kind for metric in metrics.values() for kind in scores.few(cell, metric)]:
        return TableEntry("–", caveat=SCARCE + few[0])
    by_verb = {
        "mends": [name for name, by_seed in changes.items() if min(by_seed) > 0],
        "worsens": [name for name, by_seed in changes.items() if max(by_seed) < 0],
    }
    said = ", ".join(f"{verb} {' and '.join(names)}" for verb, names in by_verb.items() if names)
    return TableEntry(said or "no steady change", bold=all(by_verb.values()))

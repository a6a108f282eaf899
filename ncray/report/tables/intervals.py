"""Scores with their intervals over patients and seeds: the headline, the gaps and each group."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ncray.analysis.comparability import PATIENTS
from ncray.analysis.layout import Layout
from ncray.analysis.statistics import Estimate, estimate
from ncray.core.errors import InputError
from ncray.report.audits import MOST_GROUPS, Audit, audits
from ncray.report.document import Line, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import with_unit, written
from ncray.report.scores import ONE_CLASS, SCARCE, Scores
from ncray.report.tables.grids import with_obstacles
from ncray.report.tables.notes import (
    epoch_rules,
    knowledge,
    oracle_warning,
    positive_class,
    positive_of,
    remarks,
    terms,
)
from ncray.report.tables.statements import by_cell
from ncray.scoring.bootstrap import DRAWS, Interval
from ncray.scoring.names import Metric
from ncray.store.plan import Cell

_SIZE, _NO_SPREAD = "images", "no spread"
_ROUNDING = 1e-3
_BIASED_UPWARD = (
    "A gap is the highest group's score less the lowest's. The largest of several noisy gaps is biased "
    "upward, so a gap's interval can lie above 0 even where groups do not differ."
)


def interval_table(layout: Layout, scores: Scores, baseline: str, asked: Sequence[str] = ()) -> Table:
    """The table of scores and gaps with their intervals, and of their differences from `baseline`."""
    lines, shown = [], list[Metric]()
    for row, cells in layout.cells.items():
        wanted = dict.fromkeys(metric for audit in audits(cells, scores) for metric in _metrics(audit, asked))
        for metric in wanted:
            entries = {name: _entry(scores, cell, metric) for name, cell in cells.items()}
            if not any(entry.estimate for entry in entries.values()):
                continue
            shown.append(metric)
            label = with_unit(str(metric), layout.names)
            lines.append(Line([*row, label, "mean"], with_obstacles(entries, cells, scores, str(metric))))
            if baseline in cells and len(cells) > 1:
                others = (name for name in cells if name != baseline)
                differences = {name: _entry(scores, cells[name], metric, cells[baseline]) for name in others}
                lines.append(Line([*row, label, f"less {baseline}"], differences))
    notes = [
        *positive_class(layout, scores, map(str, shown), lines),
        *_method_notes(layout, scores, lines),
        *(["A difference is paired by patient and by seed."] if len(layout.columns) > 1 else []),
        *([_BIASED_UPWARD] if any(metric.is_gap for metric in shown) else []),
    ]
    title = layout.titled(f"scores with 95% intervals{oracle_warning(scores)}")
    headings = [*layout.headings, "metric", "of"]
    chosen = epoch_rules(layout, scores)
    table = Table(layout.file_name("intervals"), title, headings, layout.columns, lines, notes, chosen)
    return lettered(table, layout.names)


def group_table(layout: Layout, scores: Scores) -> Table:
    """The table of each group's size, and of its scores with their intervals."""
    lines = {}
    for row, cells in layout.cells.items():
        for audit in audits(cells, scores):
            for metric, group in _of_groups(audit):
                comparable = _comparable(cells, audit, scores, metric)
                entries = {name: _entry(scores, cell, metric) for name, cell in comparable.items()}
                size = TableEntry(audit.size(metric.attribute, metric.group))
                score = with_unit(f"{metric.split}/{metric.score}", layout.names)
                names = map(layout.names.text, (audit.attributes[metric.attribute].name, group))
                lines[row, metric, *comparable] = Line([*row, score, *names], {_SIZE: size} | entries)
    notes = [
        *by_cell(layout, lambda cell: positive_of(cell, layout.names)),
        *_method_notes(layout, scores, list(lines.values())),
        f"An attribute with over {MOST_GROUPS} groups is only in results.csv.",
    ]
    title = layout.titled(f"each group's scores with 95% intervals{oracle_warning(scores)}")
    headings = [*layout.headings, "metric", "attribute", "group"]
    columns, chosen = [_SIZE, *layout.columns], epoch_rules(layout, scores)
    table = Table(layout.file_name("groups"), title, headings, columns, list(lines.values()), notes, chosen)
    return lettered(table, layout.names)


def _comparable(cells: dict[str, Cell], audit: Audit, scores: Scores, metric: Metric) -> dict[str, Cell]:
    """The row's cells in which this group has the images that it has in the audit."""
    return {
        name: cell
        for name, cell in cells.items()
        if not any(scores.stored.obstacle(cell, other, metric) for other in audit.cells.values())
    }


def _metrics(audit: Audit, asked: Sequence[str]) -> list[Metric]:
    """The audit's metrics for the table: `asked` or else the headline scores, and then the gaps."""
    overall = [] if asked else [audit.headline]
    if not asked and (audit.example.is_binary or audit.split != "test"):
        overall.append(Metric(audit.split, "auroc"))
    for name in asked:
        with suppress(InputError):  # Neural Collapse, for one, is no score of predictions.
            overall.append(Metric.of_predictions(name))
    gaps = (
        Metric(audit.split, f"{score}_gap", attribute)
        for attribute in audit.attributes
        for score in audit.group_scores
    )
    return [metric for metric in dict.fromkeys([*overall, *gaps]) if metric.split == audit.split]


def _of_groups(audit: Audit) -> Iterator[tuple[Metric, str]]:
    for score in audit.group_scores:
        for attribute, grouping in audit.attributes.items():
            for key, name in grouping.group_names.items():
                yield Metric(audit.split, score, attribute, key), name


def _entry(scores: Scores, cell: Cell, metric: Metric, baseline: Cell | None = None) -> TableEntry:
    """The cell's mean and interval or, with `baseline`, those of its difference from that cell."""
    if cell.skipped:
        return TableEntry("skipped")
    intervals, models = scores.intervals, scores.models(cell)
    compared = (cell, baseline) if baseline else (cell,)
    if baseline:
        if obstacle := _obstacle(scores, cell, baseline, metric):
            return TableEntry("–", caveat=obstacle)
        interval = intervals.of_difference(models, scores.models(baseline), metric)
        recorded = estimate(scores.differences(cell, baseline, str(metric)))
    else:
        interval = intervals.of(models, metric)
        recorded = estimate(scores.values(cell, str(metric)).values())
    # Stored logits are rounded, which must not give this table another last digit than the others.
    if recorded.n == interval.n and math.isclose(recorded.mean, interval.mean, abs_tol=_ROUNDING):
        interval = interval._replace(mean=recorded.mean)
    few = dict.fromkeys(SCARCE + kind for each in compared for kind in scores.few(each, str(metric)))
    words = [scores.seed_count(cell, interval.n), *few]
    if interval.low == interval.high and not baseline:
        words.append(_NO_SPREAD)
    if not baseline and (count := scores.one_class(cell, None, str(metric))):
        words.append(f"{count} {ONE_CLASS}")
    if not interval.n:
        return TableEntry("–", caveat=", ".join(words))
    shown = _written(interval, metric, bool(baseline))
    footnotes = scores.footnotes(*compared)
    return TableEntry(shown, caveat=", ".join(words), estimate=_estimate(interval), footnotes=footnotes)


def _obstacle(scores: Scores, cell: Cell, baseline: Cell, metric: Metric) -> str | None:
    has_other_patients = PATIENTS in scores.stored.differences(cell, baseline, metric.split)
    return scores.obstacle(cell, baseline, str(metric)) or (PATIENTS if has_other_patients else None)


def _written(interval: Interval, metric: Metric, signed: bool) -> str:
    mean, low, high = (written(str(metric), value, signed) for value in interval[1:])
    return f"{mean} [{low}, {high}]"


def _estimate(interval: Interval) -> Estimate:
    return Estimate(interval.n, interval.mean, float("nan"), float("nan"))


def _method_notes(layout: Layout, scores: Scores, lines: Sequence[Line]) -> Iterator[str]:
    """The notes on how the intervals were computed, and then the notes that tables of scores share."""
    units: dict[str, dict[str, None]] = {"patients": {}, "images": {}, "samples": {}}
    for cell in layout.all_cells:
        for split in scores.stored.test_sets if scores.finished(cell) else ():
            if samples := scores.stored.samples(cell, split):
                name = layout.names.of(cell.dataset) if split == "test" else layout.names.text(split)
                units["patients" if samples.has_patients else f"{cell.noun}s"][name] = None
    drawn = " and ".join(f"of {unit} for {', '.join(names)}" for unit, names in units.items() if names)
    yield (
        f"The mean over n seeds, and its bootstrap interval over seeds and {DRAWS:,} draws: {drawn}. Every "
        "method gets the same draws. Cutoffs are held fixed, and no interval is adjusted for the others."
    )
    if any(entry.estimate and entry.estimate.n == 1 for line in lines for entry in line.entries.values()):
        yield "With one seed, an interval leaves out the noise of training."
    if any(_NO_SPREAD in entry.caveat for line in lines for entry in line.entries.values()):
        yield "Where every draw gives one score, as when no positive is missed, the interval is too narrow."
    yield from remarks(lines)
    yield from knowledge(layout, scores)
    yield from terms(layout)

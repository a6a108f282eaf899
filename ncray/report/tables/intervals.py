"""Scores with their intervals over patients and seeds: the headline, the gaps and each group."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ncray.core.errors import InputError
from ncray.report.audits import MOST_GROUPS, Audit, audits
from ncray.report.document import Line, Table, TableEntry
from ncray.report.measures import with_unit, written
from ncray.report.scores import ONE_CLASS, Scores
from ncray.report.tables.notes import epoch_rules, knowledge, one_class, oracle_warning, terms
from ncray.results.layout import Layout
from ncray.results.plan import Cell
from ncray.results.statistics import Estimate
from ncray.scoring.bootstrap import DRAWS, Interval
from ncray.scoring.names import FEW, Metric

_SIZE, _NO_SPREAD = "images", "no spread"
_BIASED_UPWARD = (
    "A gap is the highest group's score less the lowest's. The largest of several noisy gaps is biased "
    "upward, so a gap's interval can lie above 0 even where groups do not differ."
)


def interval_table(layout: Layout, scores: Scores, baseline: str, asked: Sequence[str] = ()) -> Table:
    lines, has_gaps = [], False
    for row, cells in layout.cells.items():
        for metric in (metric for audit in audits(cells, scores) for metric in _metrics(audit, asked)):
            entries = {name: _entry(scores, cell, metric) for name, cell in cells.items()}
            if not any(entry.estimate for entry in entries.values()):
                continue
            has_gaps |= metric.is_gap
            label = with_unit(str(metric), layout.names)
            lines.append(Line([*row, label, "mean"], entries))
            if baseline in cells and len(cells) > 1:
                others = (name for name in cells if name != baseline)
                differences = {name: _entry(scores, cells[name], metric, cells[baseline]) for name in others}
                lines.append(Line([*row, label, f"less {baseline}"], differences))
    notes = [
        *_method_notes(layout, scores, lines),
        *(["A difference is paired by patient and by seed."] if len(layout.columns) > 1 else []),
        *([_BIASED_UPWARD] if has_gaps else []),
    ]
    title = layout.titled(f"scores with 95% intervals{oracle_warning(scores)}")
    headings = [*layout.headings, "metric", "of"]
    chosen = epoch_rules(layout, scores)
    return Table(layout.file_name("intervals"), title, headings, layout.columns, lines, notes, chosen)


def group_table(layout: Layout, scores: Scores) -> Table:
    lines = []
    for row, cells in layout.cells.items():
        for audit in audits(cells, scores):
            for metric, group in _of_groups(audit):
                entries = {name: _entry(scores, cell, metric) for name, cell in cells.items()}
                size = TableEntry(audit.size(metric.attribute, metric.group))
                score = with_unit(f"{metric.split}/{metric.score}", layout.names)
                names = map(layout.names.text, (audit.attributes[metric.attribute].name, group))
                lines.append(Line([*row, score, *names], {_SIZE: size} | entries))
    notes = [
        *_method_notes(layout, scores, lines),
        f"An attribute with over {MOST_GROUPS} groups is only in results.csv.",
    ]
    title = layout.titled(f"each group's scores with 95% intervals{oracle_warning(scores)}")
    headings = [*layout.headings, "metric", "attribute", "group"]
    columns, chosen = [_SIZE, *layout.columns], epoch_rules(layout, scores)
    return Table(layout.file_name("groups"), title, headings, columns, lines, notes, chosen)


def _metrics(audit: Audit, asked: Sequence[str]) -> list[Metric]:
    own = [] if asked else [audit.headline]
    if not asked and (audit.example.is_binary or audit.split != "test"):
        own.append(Metric(audit.split, "auroc"))
    for name in asked:
        with suppress(InputError):  # Neural Collapse, for one, is no score of predictions.
            own.append(Metric.parse(name))
    gaps = (
        Metric(audit.split, f"{score}_gap", attribute)
        for attribute in audit.attributes
        for score in audit.group_scores
    )
    return [metric for metric in dict.fromkeys([*own, *gaps]) if metric.split == audit.split]


def _of_groups(audit: Audit) -> Iterator[tuple[Metric, str]]:
    for score in audit.group_scores:
        for attribute, grouping in audit.attributes.items():
            for key, name in grouping.group_names.items():
                yield Metric(audit.split, score, attribute, key), name


def _entry(scores: Scores, cell: Cell, metric: Metric, baseline: Cell | None = None) -> TableEntry:
    if cell.skipped:
        return TableEntry("skipped")
    intervals, models = scores.intervals, scores.models(cell)
    if baseline:
        found = intervals.of_difference(models, scores.models(baseline), metric)
    else:
        found = intervals.of(models, metric)
    remarks = [scores.seed_count(cell, found.n), *(f"few {kind}" for kind in intervals.few(models, metric))]
    if found.low == found.high and not baseline:
        remarks.append(_NO_SPREAD)
    if not baseline and (count := scores.one_class(cell, None, str(metric))):
        remarks.append(f"{count} {ONE_CLASS}")
    if not found.n:
        return TableEntry("–", caveat=", ".join(remarks))
    shown = _written(found, metric, bool(baseline))
    return TableEntry(shown, caveat=", ".join(remarks), estimate=_estimate(found))


def _written(found: Interval, metric: Metric, signed: bool) -> str:
    mean, low, high = (written(str(metric), value, signed) for value in found[1:])
    return f"{mean} [{low}, {high}]"


def _estimate(found: Interval) -> Estimate:
    return Estimate(found.n, found.mean, float("nan"), float("nan"))


def _method_notes(layout: Layout, scores: Scores, lines: Sequence[Line]) -> Iterator[str]:
    units: dict[str, dict[str, None]] = {"patients": {}, "images": {}}
    for cell in layout.all_cells:
        for key in list(scores.finished(cell).values())[:1]:
            for split in scores.stored.test_sets:
                if samples := scores.stored.samples(scores.stored.trials[key].cell, split):
                    name = layout.names.of(cell.dataset) if split == "test" else layout.names.text(split)
                    units["patients" if samples.has_patients else "images"][name] = None
    drawn = " and ".join(f"of {unit} for {', '.join(names)}" for unit, names in units.items() if names)
    yield (
        f"The mean over n seeds, and its bootstrap interval over seeds and {DRAWS:,} draws: {drawn}. Every "
        "method gets the same draws. Cutoffs are held fixed, and no interval is adjusted for the others."
    )
    if any(entry.estimate and entry.estimate.n == 1 for line in lines for entry in line.entries.values()):
        yield "With one seed, an interval leaves out the noise of training."
    remarks = " ".join(entry.caveat for line in lines for entry in line.entries.values())
    if "few " in remarks:
        yield f"A group with under {FEW} positives or negatives is marked as unreliable, as are its gaps."
    if _NO_SPREAD in remarks:
        yield "Where every draw gives one score, as when no positive is missed, the interval is too narrow."
    yield from one_class(lines)
    yield from knowledge(layout, scores)
    yield from terms(layout)

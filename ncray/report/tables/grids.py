"""The seed-averaged tables: dataset and ratio down, methods across."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ncray.core.text import plural
from ncray.report import selection
from ncray.report.document import Line, Table, TableEntry
from ncray.report.measures import COLLAPSE, direction, scale, with_unit, written
from ncray.report.scores import ONE_CLASS, Scores
from ncray.results.flaws import flaw_notes, unguessed_note
from ncray.results.history import GUESSED, LAST
from ncray.results.knowledge import NOWHERE, SELECTION, TRAINING, use_of_bias_labels
from ncray.results.layout import Layout, RowKey, legend
from ncray.results.plan import Cell, Plan
from ncray.results.statistics import estimate
from ncray.results.stored import CUTOFF
from ncray.scoring import cutoffs
from ncray.scoring.names import AT_CUTOFF

MEAN_AND_STD = "Mean ± sample standard deviation over n seeds."
_MARGIN = "margin"
_BOLD = "Bold is the best mean. The margin is its lead over the best other method, which may be chance."


def score_table(layout: Layout, scores: Scores, metrics: Sequence[str] = ()) -> Table:
    lines, shown = [], []
    for row, cells in layout.cells.items():
        for metric in metrics or _headline_lines(cells, scores):
            label = metric if metrics else metric.removeprefix("test/")
            lines.append(Line([*row, label], _ranked(cells, scores, metric)))
            shown.append(metric)
    what = "scores" if metrics else "test scores"
    in_percent = {metric: scale(metric) == 100 for metric in shown}
    notes = [
        *_if_ranked(lines, _BOLD),
        *_directions(metrics or [metric for metric in shown if direction(metric) < 0]),
    ]
    if all(in_percent.values()):
        what += " (%)"
    elif any(in_percent.values()):
        notes.append(f"In percent: {', '.join(name for name, share in in_percent.items() if share)}.")
    return _table("scores", what, layout, scores, "metric", lines, notes)


def _headline_lines(cells: dict[str, Cell], scores: Scores) -> list[str]:
    own = headline(cells)
    # Inverting the shortcut scores 100% on conflicting samples, so aligned accuracy is shown too.
    lines = [own, "test/acc_aligned"] if own == "test/acc_conflicting" else [own]
    names = (own.partition("/")[2], "auroc")
    outside = (f"{split}/{name}" for split in scores.stored.outside_names for name in names)
    lines += (metric for metric in outside if any(scores.values(cell, metric) for cell in cells.values()))
    return list(dict.fromkeys(lines))


def operating_table(layout: Layout, scores: Scores) -> Table:
    """It has lines only for data with two classes."""
    lines, points = [], dict[str, None]()
    for row, cells in layout.cells.items():
        for split in scores.stored.test_sets:
            fitted = [cell for cell in cells.values() if scores.values(cell, f"{split}/specificity")]
            points |= {cutoffs.describe(scores.stored.operating_point(cell)): None for cell in fitted}
            metrics = [f"{split}/{name}" for name in (*AT_CUTOFF, "auroc", "auprc", "brier")]
            for metric in [CUTOFF] * (split == "test") + metrics if fitted else ():
                lines.append(Line([*row, with_unit(metric)], _entries(cells, scores, metric)))
    notes = [
        f"A model's cutoff is the probability that gives {' or '.join(points)} on its own validation data. "
        "It is the same for every group and test set. auroc, auprc and brier need no cutoff.",
        *_by_dataset(layout, lambda cell: _positives(cell, scores)),
    ]
    return _table("operating point", "scores at the operating point", layout, scores, "metric", lines, notes)


def _positives(cell: Cell, scores: Scores) -> str | None:
    val = next(scores.predictions(cell, "val"), None) if len(cell.class_names) == 2 else None
    if val is None:
        return None
    return f"positive is {cell.class_names[1]}, of which validation has {plural(val.labels_n.sum(), 'image')}"


def collapse_table(layout: Layout, scores: Scores) -> Table:
    lines = []
    for row, cells in layout.cells.items():
        multiclass = all(map(scores.is_multiclass, cells.values()))
        for metric, label in COLLAPSE.items():
            if multiclass or metric != "train/nc2_etf_means":
                lines.append(Line([*row, label], _ranked(cells, scores, metric)))
        for split, (metric, label) in product(("val", "test"), COLLAPSE.items()):
            held_out = metric.replace("train", split)
            is_measured = any(scores.values(cell, held_out) for cell in cells.values())
            if is_measured and (multiclass or metric != "train/nc2_etf_means"):
                lines.append(Line([*row, f"{label} on {split}"], _ranked(cells, scores, held_out)))
        lines.append(Line([*row, "epoch"], {name: scores.epoch_entry(cell) for name, cell in cells.items()}))
    notes = _if_ranked(lines, "Bold is the lowest mean. The margin is its distance from the next method's.")
    if scores.select and any(cell.settings["metrics"]["every"] > 1 for cell in layout.all_cells):
        notes.append("A seed has no value where metrics.every passed over the epoch now chosen.")
    where = "" if any(" on " in line.names[-1] for line in lines) else " on the training split"
    if not where:
        notes.append("It is measured on the training split, unless another is named.")
    what = f"Neural Collapse{where} (lower is more collapsed)"
    return _table("collapse", what, layout, scores, "metric", lines, notes)


def selection_table(layout: Layout, scores: Scores, metrics: Sequence[str] = ()) -> Table:
    """The same trials under the three ways in which papers choose an epoch."""

    def validation(cell: Cell) -> str:
        rules = (scores.rule(cell), cell.select, f"val/{cell.headline}")
        return next(rule for rule in rules if rule.startswith("val/"))

    asked = [
        name for name in metrics if selection.is_oracle(name) and direction(name) and scores.is_by_epoch(name)
    ]
    lines = []
    for row, cells in layout.cells.items():
        for metric in asked or [headline_by_epoch(cells, scores)]:
            rules = {"validation": validation, "last": _always(LAST), "test (oracle)": _always(metric)}
            for label, rule in rules.items():
                name = with_unit(metric).removeprefix("test/")
                lines.append(Line([*row, name, label], _ranked(cells, scores, metric, rule)))
    notes = [
        MEAN_AND_STD,
        *_if_ranked(lines, _BOLD),
        *one_class_note(lines),
        *_by_dataset(layout, lambda cell: f"validation takes {selection.describe(validation(cell), cell)}"),
        "The oracle takes the epoch with the best test score, so it is optimistic.",
        "The last epoch of a trial that stopped early is the one at which it stopped.",
        *terms(layout),
    ]
    title = f"{layout.title}: test scores under three ways to choose the epoch"
    headings = [*layout.headings, "metric", "epoch"]
    return Table(layout.file_name("selection"), title, headings, _columns(layout, lines), lines, notes)


def time_table(layout: Layout, scores: Scores, reference: str) -> Table:
    """Training time relative to the column `reference`, paired by seed."""
    lines, unlike = [], False
    measures: dict[str, Callable[..., float]] = {"median epoch": np.nanmedian, "all epochs": np.nansum}
    for row, cells in layout.cells.items():
        finished = {name: scores.finished(cell) for name, cell in cells.items()}
        outcomes = [scores.outcomes[key] for keys in finished.values() for key in keys.values()]
        unlike |= len({(outcome["device"], outcome["workers"]) for outcome in outcomes}) > 1
        for label, measure in measures.items():
            seconds = {
                name: {seed: measure(scores.curve(key, "time/train_s")) for seed, key in keys.items()}
                for name, keys in finished.items()
            }
            base = seconds.get(reference, {})
            entries = {
                name: _relative_time(cell, seconds[name], base, scores) for name, cell in cells.items()
            }
            lines.append(Line([*row, label], entries))
    notes = [
        f"Seconds of training over those of {reference} on the same seed, and then the mean seconds.",
        MEAN_AND_STD,
        "All epochs counts every phase, up to where a trial stopped. Measuring is left out.",
        "Trials that share a machine slow each other, so small differences mean little.",
        *(["Within a row, trials ran on different devices or numbers of workers."] if unlike else []),
        *terms(layout),
    ]
    title = f"{layout.title}: training time relative to {reference}"
    return Table(layout.file_name("time"), title, [*layout.headings, "time"], layout.columns, lines, notes)


def _relative_time(
    cell: Cell, seconds: dict[int, float], base: dict[int, float], scores: Scores
) -> TableEntry:
    if cell.skipped:
        return TableEntry("skipped")
    found = estimate(own / base[seed] for seed, own in seconds.items() if base.get(seed))
    shown = " ± ".join(f"{value:.2f}" for value in (found.mean, found.std)[: found.n])
    absolute = [f"{written('time/train_s', estimate(seconds.values()).mean)} s"] if seconds else []
    return TableEntry(shown or "–", ", ".join([*absolute, scores.seed_count(cell, found.n)]), estimate=found)


def remarks(plan: Plan, scores: Scores) -> list[str]:
    """The plan's notes and the trials' warnings, which apply to every table."""
    counts: Counter[tuple[str, str]] = Counter()
    for cell in plan.cells:
        where = f"{cell.method} on {cell.dataset}"
        caveats = (scores.outcomes[key]["caveat"] for key in cell.trials.values())
        counts.update((where, caveat) for caveat in caveats if caveat)
        counts[where, "the model predicts one class only."] += scores.one_class(cell)
    found = (f"{where}, in {plural(n, 'trial')}: {what}" for (where, what), n in counts.items() if n)
    pending = (each["stop_reason"] for each in scores.outcomes.values() if each["status"] == "pending")
    return [*plan.notes, *flaw_notes(filter(None, pending)), *_unguessed(plan, scores), *found]


def _unguessed(plan: Plan, scores: Scores) -> list[str]:
    by_guess = [cell for cell in plan.cells if scores.rule(cell) == GUESSED]
    lacking = sum(len(scores.finished(cell)) - len(scores.epochs(cell)) for cell in by_guess)
    return [unguessed_note(lacking)] if lacking else []


def lack_notes(plan: Plan, scores: Scores) -> Iterator[str]:
    """Finished trials that have no score of stored predictions."""
    for split in scores.stored.test_sets:
        if lacking := sum(scores.lacks_predictions(cell, split) for cell in plan.cells):
            command = "ncray predictions" if split == "test" else "ncray evaluate"
            yield (
                f"{plural(lacking, 'finished trial')} had no predictions on {split} for the epoch shown, "
                f"and so no operating point, audit or interval there. `{command}` computes them, if the "
                "weights of that epoch were kept."
            )
    awaited = {cell.table_metric.partition("/")[0] for cell in plan.cells} - set(scores.stored.test_sets)
    for name in awaited:
        yield f"The headline's outside set is not here yet. `ncray evaluate --name {name}` adds it."


def headline(cells: dict[str, Cell]) -> str:
    return next(iter(cells.values())).table_metric


def headline_by_epoch(cells: dict[str, Cell], scores: Scores) -> str:
    """The dataset's usual score stands in for a headline that is not measured in every epoch."""
    usual = f"test/{next(iter(cells.values())).headline}"
    return headline(cells) if scores.is_by_epoch(headline(cells)) else usual


def one_class_note(lines: Iterable[Line]) -> list[str]:
    if not any(ONE_CLASS in entry.remark for line in lines for entry in line.entries.values()):
        return []
    return [
        "One-class counts the models that give every test image the same class: at the cutoff for a score "
        "that has one, and otherwise by the largest logit."
    ]


def how_chosen(layout: Layout, scores: Scores) -> Iterator[str]:
    yield from _by_dataset(layout, lambda cell: f"shown at {selection.describe(scores.rule(cell), cell)}")
    yield from _by_row(layout, lambda cells: _what_they_knew(cells, scores))


def _what_they_knew(cells: dict[str, Cell], scores: Scores) -> str:
    uses = {
        name: use_of_bias_labels(cell, scores.rule(cell), scores.stored.plan) for name, cell in cells.items()
    }
    columns = {use: [name for name in uses if uses[name] == use] for use in (TRAINING, SELECTION, NOWHERE)}
    return "bias labels are used " + "; ".join(
        f"{use} by {', '.join(own)}" for use, own in columns.items() if own
    )


def terms(layout: Layout) -> Iterator[str]:
    """Notes on what the ratio means, which methods used bias labels, and what else differs between them."""
    yield from _by_dataset(layout, lambda cell: cell.ratio_means and f"the ratio is {cell.ratio_means}")
    yield from legend(layout.all_cells) or ["No method trains on bias labels."]
    if rebuilt := dict.fromkeys(cell.method for cell in layout.all_cells if cell.is_reconstruction):
        yield f"Reconstructed without the authors' code: {', '.join(rebuilt)}."
    yield from _by_row(layout, lambda cells: _own_options(cells, layout))
    if searched := dict.fromkeys(name for cell in layout.all_cells for name in cell.searched):
        tuned = dict.fromkeys(cell.method for cell in layout.all_cells if cell.searched)
        yield f"A search on validation data chose {', '.join(searched)} for {', '.join(tuned)}."
    if layout.unequal:
        yield f"Within a row, methods differ in {', '.join(layout.unequal)}. See summary.csv."


def _own_options(cells: dict[str, Cell], layout: Layout) -> str:
    spelt = {column: cell.spell(layout.by_row.get(column, ())) for column, cell in cells.items()}
    return "; ".join(f"{column} has {', '.join(options)}" for column, options in spelt.items() if options)


def oracle_warning(scores: Scores) -> str:
    """Words for the title if test data chose the epoch. Papers copy titles more often than notes."""
    return ", at an oracle's epoch" if selection.is_oracle(scores.select or "") else ""


def _by_dataset(layout: Layout, statement: Callable[[Cell], object]) -> Iterator[str]:
    return _once_each(
        (row, statement(cell)) for row, cells in layout.cells.items() for cell in cells.values()
    )


def _by_row(layout: Layout, statement: Callable[[dict[str, Cell]], object]) -> Iterator[str]:
    return _once_each((row, statement(cells)) for row, cells in layout.cells.items())


def _once_each(made: Iterable[tuple[RowKey, object]]) -> Iterator[str]:
    """Make each distinct statement once, after the datasets and ratios that it holds for."""
    ratios: dict[str, dict[object, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for (dataset, _, ratio, *_), text in made:
        ratios[dataset][text][ratio] = None
    subjects = defaultdict(list)
    for dataset, statements in ratios.items():
        for text, own in statements.items():
            subjects[text].append(f"{dataset} at {'/'.join(own)}" if len(statements) > 1 else dataset)
    return (f"{', '.join(names)}: {text}." for text, names in subjects.items() if text)


def _directions(metrics: Iterable[str]) -> Iterator[str]:
    for sign, words in {1: "Higher is better", -1: "Lower is better", 0: "Not ranked"}.items():
        if names := [metric for metric in metrics if direction(metric) == sign]:
            yield f"{words}: {', '.join(names)}."


def _always(rule: str) -> Callable[[Cell], str]:
    return lambda _: rule


def _entries(
    cells: dict[str, Cell], scores: Scores, metric: str, rule: Callable[[Cell], str] | None = None
) -> dict[str, TableEntry]:
    return {name: scores.entry(cell, metric, rule(cell) if rule else None) for name, cell in cells.items()}


def _ranked(
    cells: dict[str, Cell], scores: Scores, metric: str, rule: Callable[[Cell], str] | None = None
) -> dict[str, TableEntry]:
    entries = _entries(cells, scores, metric, rule)
    estimates = {name: entry.estimate for name, entry in entries.items()}
    means = {name: found.mean for name, found in estimates.items() if found and found.n}
    if len(means) < 2 or not direction(metric):
        return entries
    # Under a new rule for the epoch, the seeds that still have predictions are no fair sample.
    split = metric.partition("/")[0]
    if not scores.is_by_epoch(metric) and any(
        scores.lacks_predictions(cell, split) for cell in cells.values()
    ):
        return entries
    order = sorted(means, key=lambda name: -direction(metric) * means[name])
    best = [name for name in order if np.isclose(means[name], means[order[0]], rtol=1e-12, atol=0)]
    entries |= {name: replace(entries[name], bold=True) for name in best}
    # The margin is over the best other method, and not over a variant of the same one.
    if rival := next((name for name in order if cells[name].method != cells[order[0]].method), None):
        lead = written(metric, means[order[0]] - means[rival], signed=True)
        entries[_MARGIN] = TableEntry("tie") if rival in best else TableEntry(lead, order[0])
    return entries


def _if_ranked(lines: list[Line], note: str) -> list[str]:
    return [note] if any(entry.bold for line in lines for entry in line.entries.values()) else []


def _columns(layout: Layout, lines: list[Line]) -> list[str]:
    return [*layout.columns, _MARGIN] if any(_MARGIN in line.entries for line in lines) else layout.columns


def _table(
    name: str, what: str, layout: Layout, scores: Scores, heading: str, lines: list[Line], notes: list[str]
) -> Table:
    title = f"{layout.title}: {what}{oracle_warning(scores)}"
    notes = [MEAN_AND_STD, *notes, *one_class_note(lines), *how_chosen(layout, scores), *terms(layout)]
    headings = [*layout.headings, heading]
    return Table(layout.file_name(name), title, headings, _columns(layout, lines), lines, notes)

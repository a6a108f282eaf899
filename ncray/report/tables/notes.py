"""The sentences that go with the tables: how an epoch was chosen, what methods knew, and what went wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from ncray.core.text import plural
from ncray.report import selection
from ncray.report.document import Line
from ncray.report.scores import ONE_CLASS, Scores
from ncray.results.flaws import flaw_notes, unguessed_note
from ncray.results.history import GUESSED
from ncray.results.knowledge import NOWHERE, SELECTION, TRAINING, use_of_bias_labels
from ncray.results.layout import Layout, RowKey, legend
from ncray.results.plan import Cell, Plan

MEAN_AND_STD = "Mean ± sample standard deviation over n seeds."


def warnings(plan: Plan, scores: Scores) -> list[str]:
    """What makes some entries less than they seem."""
    counts: Counter[tuple[str, str]] = Counter()
    for cell in plan.cells:
        where = f"{cell.method} on {cell.dataset}"
        caveats = (scores.outcomes[key]["caveat"] for key in cell.trials.values())
        counts.update((where, caveat) for caveat in caveats if caveat)
        counts[where, "the model predicts one class only."] += scores.one_class(cell)
    found = (f"{where}, in {plural(n, 'trial')}: {what}" for (where, what), n in counts.items() if n)
    pending = (each["stop_reason"] for each in scores.outcomes.values() if each["status"] == "pending")
    return [*plan.differences, *flaw_notes(filter(None, pending)), *_unguessed(plan, scores), *found]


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


def one_class(lines: Iterable[Line]) -> list[str]:
    if not any(ONE_CLASS in entry.caveat for line in lines for entry in line.entries.values()):
        return []
    return [
        "One-class counts the models that give every test image the same class: at the cutoff for a score "
        "that has one, and otherwise by the largest logit."
    ]


def epoch_rules(layout: Layout, scores: Scores) -> list[str]:
    return by_dataset(
        layout, lambda cell: f"shown at {selection.describe(scores.rule(cell), cell, layout.names)}"
    )


def knowledge(layout: Layout, scores: Scores) -> list[str]:
    """Where each column used bias labels. Rows are named only if that differs among them."""

    def uses(cells: dict[str, Cell]) -> dict[str, str]:
        plan = scores.stored.plan
        return {name: use_of_bias_labels(cell, scores.rule(cell), plan) for name, cell in cells.items()}

    every = dict.fromkeys(pair for cells in layout.cells.values() for pair in uses(cells).items())
    if len(every) == len(layout.columns):
        return _by_row(layout, lambda _: _what_they_knew(dict(every.keys())))
    return _by_row(layout, lambda cells: _what_they_knew(uses(cells)))


def _what_they_knew(uses: dict[str, str]) -> str:
    columns = {use: [name for name in uses if uses[name] == use] for use in (TRAINING, SELECTION, NOWHERE)}
    return "bias labels are used " + "; ".join(
        f"{use} by {', '.join(own)}" for use, own in columns.items() if own
    )


def terms(layout: Layout) -> Iterator[str]:
    """Notes on what the ratio means, which methods used bias labels, and what else differs between them."""
    cells, name_of = layout.all_cells, layout.names.of
    yield from by_dataset(layout, lambda cell: cell.ratio_means and f"the ratio is {cell.ratio_means}")
    yield from legend(cells) or ["No method trains on bias labels."]
    if rebuilt := dict.fromkeys(name_of(cell.method) for cell in cells if cell.is_reconstruction):
        yield f"Reconstructed without the authors' code: {', '.join(rebuilt)}."
    yield from _by_row(layout, lambda cells: _own_options(cells, layout))
    if searched := dict.fromkeys(name for cell in cells for name in cell.searched):
        tuned = dict.fromkeys(name_of(cell.method) for cell in cells if cell.searched)
        yield f"A search on validation data chose {', '.join(searched)} for {', '.join(tuned)}."
    yield from unequal_terms(layout)


def unequal_terms(layout: Layout) -> list[str]:
    differing = ", ".join(layout.unequal)
    return [f"Within a row, methods differ in {differing}. See summary.csv."] if differing else []


def _own_options(cells: dict[str, Cell], layout: Layout) -> str:
    spelt = {column: cell.spell(layout.by_row.get(column, ())) for column, cell in cells.items()}
    own = "; ".join(f"{column} has {', '.join(options)}" for column, options in spelt.items() if options)
    return own and f"the column {own}"


def oracle_warning(scores: Scores) -> str:
    """Words for the title if test data chose the epoch. Papers copy titles more often than notes."""
    return ", at an oracle's epoch" if selection.is_oracle(scores.select or "") else ""


def by_dataset(layout: Layout, statement: Callable[[Cell], str | None]) -> list[str]:
    return _once_each(
        (row, statement(cell)) for row, cells in layout.cells.items() for cell in cells.values()
    )


def _by_row(layout: Layout, statement: Callable[[dict[str, Cell]], str]) -> list[str]:
    return _once_each((row, statement(cells)) for row, cells in layout.cells.items())


def _once_each(made: Iterable[tuple[RowKey, str | None]]) -> list[str]:
    """Make each distinct statement once, after the rows that it holds for, unless it holds for all."""
    rows: dict[str, dict[str | None, list[RowKey]]] = defaultdict(lambda: defaultdict(list))
    for row, text in made:
        rows[row[0]][text].append(row)
    subjects = defaultdict(list)
    for dataset, statements in rows.items():
        several_models = len({row[1] for own in statements.values() for row in own}) > 1
        for text, own in statements.items():
            places = dict.fromkeys(f"{row[2]} ({row[1]})" if several_models else row[2] for row in own)
            subjects[text].append(f"{dataset} at {'/'.join(places)}" if len(statements) > 1 else dataset)
    if len(subjects) == 1:
        return [f"{text[0].upper()}{text[1:]}." for text in subjects if text]
    return [f"{', '.join(names)}: {text}." for text, names in subjects.items() if text]

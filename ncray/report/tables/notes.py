"""The sentences that go with the tables: how an epoch was chosen, what methods knew, and what went wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ncray.analysis import comparability
from ncray.analysis.bias_label_use import NOWHERE, SELECTION, TRAINING, use_of_bias_labels
from ncray.analysis.display import DisplayNames
from ncray.analysis.layout import Layout, legend
from ncray.analysis.positive_class import depends_on_positive_class
from ncray.core.text import plural
from ncray.report import selection
from ncray.report.document import Line
from ncray.report.scores import ONE_CLASS, SCARCE, Scores
from ncray.report.tables.statements import by_cell, by_row
from ncray.scoring.names import FEW, GUESSED, split_of
from ncray.store.integrity import flaw_notes, unguessed_note
from ncray.store.plan import Cell, Plan

MEAN_AND_STD = "Mean ± sample standard deviation over n seeds."


def warnings(plan: Plan, scores: Scores) -> list[str]:
    """Warnings about entries that may mislead, such as trials' caveats and models that predict one class."""
    counts: Counter[tuple[str, str]] = Counter()
    for cell in plan.cells:
        where = f"{cell.method} on {cell.dataset}"
        counts.update((where, caveat) for caveat in scores.caveats(cell))
        counts[where, "the model predicts one class only."] += scores.one_class(cell)
    of_trials = (f"{where}, in {plural(n, 'trial')}: {what}" for (where, what), n in counts.items() if n)
    pending = (each["stop_reason"] for each in scores.outcomes.values() if each["status"] == "pending")
    return [*plan.differences, *flaw_notes(filter(None, pending)), *_unguessed(plan, scores), *of_trials]


def _unguessed(plan: Plan, scores: Scores) -> list[str]:
    by_guess = [cell for cell in plan.cells if scores.rule(cell) == GUESSED]
    lacking = sum(len(scores.finished(cell)) - len(scores.epochs(cell)) for cell in by_guess)
    return [unguessed_note(lacking)] if lacking else []


def lack_notes(plan: Plan, scores: Scores) -> Iterator[str]:
    """Notes on finished trials that lack stored predictions, and on a headline's missing outside set."""
    for split in scores.stored.test_sets:
        if lacking := sum(scores.lacks_predictions(cell, split) for cell in plan.cells):
            command = "ncray predictions" if split == "test" else "ncray evaluate"
            yield (
                f"{plural(lacking, 'finished trial')} had no predictions on {split} for the epoch shown, "
                f"and so no operating point, audit or interval there. `{command}` computes them, if the "
                "weights of that epoch were kept."
            )
    awaited = {split_of(cell.table_metric) for cell in plan.cells} - set(scores.stored.test_sets)
    for name in sorted(awaited, key=str):
        yield f"The headline's outside set is not here yet. `ncray evaluate --name {name}` adds it."


def remarks(lines: Iterable[Line]) -> Iterator[str]:
    """Notes that explain the words, such as "few", that follow some of these lines' entries."""
    used = {entry.caveat for line in lines for entry in line.entries.values()}
    meanings = {
        (ONE_CLASS,): "One-class counts the models that give every test sample the same class: at the cutoff "
        "for a score that has one, and otherwise by the largest logit.",
        (SCARCE,): f"Few marks a score that rests on under {FEW} samples, positives or negatives. It is "
        "unreliable, and is not ranked.",
        comparability.OBSTACLES: "Scores over other images, groups or classes "
        "than those beside them are neither ranked nor compared.",
        (comparability.PATIENTS,): "A difference needs the same patients on both sides to have an interval.",
    }
    yield from (text for words, text in meanings.items() if any(w in each for w in words for each in used))


def positive_class(
    layout: Layout, scores: Scores, metrics: Iterable[str], lines: Sequence[Line]
) -> list[str]:
    """Notes that name the positive class, if a score, a mark or the choice of epoch depends on it."""
    marks = (entry.caveat for line in lines for entry in line.entries.values())
    is_counted = any(f"{SCARCE}positives" in each or f"{SCARCE}negatives" in each for each in marks)
    if is_counted or any(map(depends_on_positive_class, [*metrics, *map(scores.rule, layout.all_cells)])):
        return by_cell(layout, lambda cell: positive_of(cell, layout.names))
    return []


def positive_of(cell: Cell, names: DisplayNames) -> str | None:
    """A clause that names the cell's positive class, or `None` unless the cell has two classes."""
    return f"the positive class is {names.text(cell.class_names[1])}" if len(cell.class_names) == 2 else None


def positive_in_caption(cells: Iterable[Cell], names: DisplayNames) -> str:
    """A caption's sentence that names the positive class, or "" if no cell has two classes."""
    positives = " or ".join(
        dict.fromkeys(names.text(c.class_names[1]) for c in cells if len(c.class_names) == 2)
    )
    return positives and f" The positive class is {positives}."


def about_score(cells: Sequence[Cell], scores: Scores, metric: str, names: DisplayNames) -> str:
    """Sentences to append to the caption of a figure that shows this score for these cells."""
    is_of_a_class = any(map(depends_on_positive_class, [metric, *map(scores.rule, cells)]))
    firsts = {cell.bias_ratio: cell for cell in cells if scores.values(cell, metric)}
    obstacles = (scores.obstacle(cell, firsts.get(cell.bias_ratio, cell), metric) for cell in cells)
    unlike = " and ".join(dict.fromkeys(filter(None, obstacles)))
    return positive_in_caption(cells, names) * is_of_a_class + (
        unlike and f" Some methods are scored over {unlike} than the rest, and cannot be compared with them."
    )


def epoch_rules(layout: Layout, scores: Scores) -> list[str]:
    """Notes on how each cell's epoch was chosen."""
    return by_cell(
        layout, lambda cell: f"shown at {selection.describe(scores.rule(cell), cell, layout.names)}"
    )


def knowledge(layout: Layout, scores: Scores) -> list[str]:
    """Notes on where each column used bias labels. Rows are named only if that differs among them."""

    def uses(cells: dict[str, Cell]) -> dict[str, str]:
        plan = scores.stored.plan
        return {name: use_of_bias_labels(cell, scores.rule(cell), plan) for name, cell in cells.items()}

    every = dict.fromkeys(pair for cells in layout.cells.values() for pair in uses(cells).items())
    if len(every) == len(layout.columns):
        return by_row(layout, lambda _: _what_they_knew(dict(every.keys())))
    return by_row(layout, lambda cells: _what_they_knew(uses(cells)))


def _what_they_knew(uses: dict[str, str]) -> str:
    columns = {use: [name for name in uses if uses[name] == use] for use in (TRAINING, SELECTION, NOWHERE)}
    return "bias labels are used " + "; ".join(
        f"{use} by {', '.join(names)}" for use, names in columns.items() if names
    )


def terms(layout: Layout) -> Iterator[str]:
    """Notes on what the ratio means, which methods used bias labels, and what else differs between them."""
    cells, name_of = layout.all_cells, layout.names.of
    yield from by_cell(layout, lambda cell: cell.ratio_means and f"the ratio is {cell.ratio_means}")
    yield from legend(cells) or ["No method trains on bias labels."]
    if rebuilt := dict.fromkeys(name_of(cell.method) for cell in cells if cell.is_reconstruction):
        yield f"Reconstructed without the authors' code: {', '.join(rebuilt)}."
    yield from by_row(layout, lambda cells: _own_options(cells, layout))
    yield from by_row(layout, lambda row_cells: _searched(row_cells, layout.names))
    yield from unequal_terms(layout)


def _searched(cells: dict[str, Cell], names: DisplayNames) -> str:
    methods: dict[str, list[str]] = defaultdict(list)
    for column, cell in cells.items():
        is_alone = sum(other.method == cell.method for other in cells.values()) == 1
        methods[", ".join(cell.searched)].append(names.of(cell.method) if is_alone else column)
    chosen = "; ".join(
        f"{settings} for {', '.join(columns)}" for settings, columns in methods.items() if settings
    )
    return chosen and f"a search on validation data chose {chosen}"


def unequal_terms(layout: Layout) -> list[str]:
    """A note that names the settings in which the methods of a row differ, if there are any."""
    differing = ", ".join(layout.unequal)
    return [f"Within a row, methods differ in {differing}. See summary.csv."] if differing else []


def _own_options(cells: dict[str, Cell], layout: Layout) -> str:
    spelt = {column: cell.spell(layout.by_row.get(column, ())) for column, cell in cells.items()}
    clauses = "; ".join(f"{column} has {', '.join(options)}" for column, options in spelt.items() if options)
    return clauses and f"the column {clauses}"


def oracle_warning(scores: Scores) -> str:
    """Words for the title if test data chose the epoch. Papers copy titles more often than notes."""
    return ", at an oracle's epoch" if selection.is_oracle(scores.select or "") else ""

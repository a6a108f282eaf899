"""The tables that end a run or `ncray measure`, and those of `ncray status`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from ncray.analysis.display import DisplayNames
from ncray.analysis.frames import Frames
from ncray.analysis.layout import layouts, with_undeclared_marks
from ncray.report.document import Section, Table
from ncray.report.figures.canvas import Looks
from ncray.report.formats.screen import print_sections
from ncray.report.scores import Scores
from ncray.report.search import search_section
from ncray.report.tables import ablation, collapse, grids, notes
from ncray.report.tables.study import study_section
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan


def print_tables(plan: Plan, results: Frames, folder: OutputFolder | None = None) -> None:
    """Print the scores and Neural Collapse. `ncray report` prints the other tables too.

    A fairness study adds its change in F1. A search adds its choices, which need the folder. The notes that
    hold for every table of scores come once, at the end, and each other note stays under its table.
    """
    scores, names = Scores(results), DisplayNames(plan.names)
    plan = with_undeclared_marks(plan, scores.stored.folder)
    study, blocks = study_section(plan, scores, names), [each.renamed(names) for each in layouts(plan)]
    of_scores = [grids.score_table(layout, scores) for layout in blocks]
    of_collapse = [collapse.brief_collapse(layout, scores) for layout in blocks]
    shared = [*_shared_notes(of_scores), *_shared_notes(of_collapse)]
    tables = search_section(plan, folder, Looks(plan), names).tables if folder else []
    tables += [*chain(*zip(of_scores, of_collapse, strict=True)), *study.tables[:1]]
    tables += [table for layout in blocks if (table := ablation.ablation_table(layout, plan, scores)).lines]
    tables += [table for layout in blocks if (table := collapse.measure_table(layout, scores)).lines]
    remarks = [*study.text, *plan.notes, *notes.warnings(plan, scores), *notes.lack_notes(plan, scores)]
    bare = [_without(table, shared) for table in tables]
    print_sections([Section("", tables=bare), Section("Notes", list(dict.fromkeys([*shared, *remarks])))])


def print_scores_so_far(plan: Plan, results: Frames) -> None:
    """Print the table of scores for `ncray status`, with only the rows and methods that have one."""
    scores, names = Scores(results), DisplayNames(plan.names)
    tables = []
    for layout in layouts(with_undeclared_marks(plan, scores.stored.folder)):
        scored = layout.renamed(names).only(lambda cell: bool(scores.finished(cell)))
        if scored.cells:
            table = grids.score_table(scored, scores)
            tables.append(replace(table, notes=table.notes[: table.notes.index(notes.MEAN_AND_STD) + 1]))
    print_sections([Section("", tables=tables)])


def print_measurements(plan: Plan, results: Frames) -> None:
    """Print the tables that `ncray measure` fills: Neural Collapse, by layer too, and users' measures."""
    scores, names = Scores(results), DisplayNames(plan.names)
    blocks = [each.renamed(names) for each in layouts(with_undeclared_marks(plan, scores.stored.folder))]
    kinds = (collapse.collapse_table, collapse.layer_table, collapse.measure_table)
    tables = [table for layout in blocks for kind in kinds if (table := kind(layout, scores)).lines]
    shared = _shared_notes(tables)
    print_sections(
        [Section("", tables=[_without(table, shared) for table in tables]), Section("Notes", shared)]
    )


def _shared_notes(tables: Sequence[Table]) -> list[str]:
    """The notes that every table has. Footnotes are left out, because their letters differ by table."""
    by_table = [replace(table, footnotes={}).all_notes for table in tables]
    return [note for note in by_table[0] if all(note in table_notes for table_notes in by_table)]


def _without(table: Table, shared: Sequence[str]) -> Table:
    """The table without the `shared` notes."""
    remaining = [note for note in replace(table, footnotes={}).all_notes if note not in shared]
    return replace(table, notes=remaining, epoch_rules=[], asides={})

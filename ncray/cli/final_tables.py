"""The tables that end a run."""

from dataclasses import replace

from ncray.report.document import Section
from ncray.report.figures.canvas import Looks
from ncray.report.formats.screen import print_sections
from ncray.report.scores import Scores
from ncray.report.search import search_section
from ncray.report.tables import grids, notes, overview
from ncray.report.tables.study import study_section
from ncray.results.frames import Results
from ncray.results.layout import layouts, with_undeclared_marks
from ncray.results.names import Names
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan


def print_tables(plan: Plan, results: Results, folder: OutputFolder | None = None) -> None:
    """The scores and Neural Collapse, then each note once. `ncray report` prints the rest too.

    A fairness study adds its change in F1. A search adds its choices, which need the folder.
    """
    scores, names = Scores(results), Names(plan.names)
    plan = with_undeclared_marks(plan, scores.stored.folder)
    study = study_section(plan, scores, names)
    tables = search_section(plan, folder, Looks(plan), names).tables if folder else []
    for layout in (each.renamed(names) for each in layouts(plan)):
        tables += [grids.score_table(layout, scores), overview.brief_collapse(layout, scores)]
    tables += study.tables[:1]
    remarks = [*study.text, *plan.notes, *notes.warnings(plan, scores), *notes.lack_notes(plan, scores)]
    once = dict.fromkeys([*(note for table in tables for note in table.all_notes), *remarks])
    bare = [replace(table, notes=[], epoch_rules=[], asides={}) for table in tables]
    print_sections([Section("", tables=bare), Section("Notes", list(once))])

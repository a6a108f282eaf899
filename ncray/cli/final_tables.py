"""The tables that end a run."""

from ncray.report.document import Section
from ncray.report.figures.canvas import Looks
from ncray.report.formats.screen import print_sections
from ncray.report.scores import Scores
from ncray.report.search import search_section
from ncray.report.tables import grids
from ncray.report.tables.study import study_section
from ncray.results.frames import Results
from ncray.results.layout import layouts, with_undeclared_marks
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan


def print_tables(plan: Plan, results: Results, folder: OutputFolder | None = None) -> None:
    """The scores, the operating point, Neural Collapse, the fairness study and a search's choices.

    The last need the folder. `ncray report` prints the rest too.
    """
    scores = Scores(results)
    plan = with_undeclared_marks(plan, scores.stored.folder)
    builders = (grids.score_table, grids.operating_table, grids.collapse_table)
    built = (build(layout, scores) for layout in layouts(plan) for build in builders)
    tables = [table for table in built if table.lines]
    remarks = Section("Notes", [*grids.remarks(plan, scores), *grids.lack_notes(plan, scores)])
    search = [search_section(plan, folder, Looks(plan))] if folder else []
    print_sections([*search, Section("", tables=tables), study_section(plan, scores), remarks])

"""The tables that end a run."""

from ncray.report import grids
from ncray.report.document import Section
from ncray.report.formats.screen import print_sections
from ncray.report.layout import layouts
from ncray.report.results import Results
from ncray.report.scores import Scores
from ncray.report.study import study_section
from ncray.store.plan import Plan


def print_tables(plan: Plan, results: Results) -> None:
    """The scores, Neural Collapse and the fairness study. `ncray report` prints the rest too."""
    scores = Scores(results)
    builders = (grids.score_table, grids.collapse_table)
    tables = [build(layout, scores) for layout in layouts(plan) for build in builders]
    remarks = Section("Notes", grids.remarks(plan, scores))
    print_sections([Section("", tables=tables), study_section(plan, scores), remarks])

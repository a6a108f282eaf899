"""Writing OUT/report."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.report.contents import Report
from ncray.report.document import CannotDraw, Figure, Section
from ncray.report.figures.canvas import render
from ncray.report.formats import csv_tables, latex, markdown, page
from ncray.report.scores import Scores
from ncray.report.tables import provenance
from ncray.results import privacy
from ncray.results.frames import Results
from ncray.results.layout import with_undeclared_marks
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan
from ncray.results.report_folder import ReportFolder


def write_report(
    plan: Plan, folder: OutputFolder, results: Results, locations: Locations, is_hurried: bool = False
) -> None:
    """Write the report at the end of a run. Plug-ins may be run here, since they are the user's own."""
    plan, confidential = with_undeclared_marks(plan, folder), privacy.is_private(plan)
    report = Report(plan, folder, Scores(results), locations, confidential=confidential, run_plugins=True)
    write(replace(report, with_intervals=not is_hurried), with_figures=not is_hurried)


def write(report: Report, with_figures: bool = True) -> bool:
    """Returns whether it succeeded. Tables are written first, so that a failing figure cannot lose them."""
    sections = _with_file_names(report.sections)
    if not with_figures:
        sections = [replace(section, figures=[]) for section in sections]
    figures = [figure for section in sections for figure in section.figures]
    private = privacy.is_private(report.plan) and not report.confidential
    try:
        with ReportFolder(report.folder).rewriting(private) as save:
            for name, text in _tables(sections).items():
                save(name, text.encode())
            pictures: dict[str, bytes | str] = {}
            for figure in figures:
                drawn = _draw(figure, report.confidential)
                pictures[figure.name] = drawn if isinstance(drawn, str) else drawn["png"]
                for suffix, content in {} if isinstance(drawn, str) else drawn.items():
                    save(f"figures/{figure.name}.{suffix}", content)
            sources = [
                *provenance.settings_tables(report.plan),
                provenance.versions_table(report.plan, report.folder),
            ]
            sections.append(Section("Settings and versions", tables=sources))
            save("index.html", page.document(report.plan.name, sections, pictures).encode())
    except OSError as error:
        say(f"The report in {report.folder.path} was not written: {error.strerror}")
        return False
    return True


def _tables(sections: Sequence[Section]) -> dict[str, str]:
    tables = {table.name: table for section in sections for table in section.tables}
    return {
        "table.md": markdown.document(sections),
        "table.tex": latex.document(sections),
        "table.csv": csv_tables.entry_by_entry(tables),
        **{f"tables/{name}.tex": latex.fragment(table) for name, table in tables.items()},
        **{f"tables/{name}.csv": csv_tables.laid_out(table) for name, table in tables.items()},
    }


def _draw(figure: Figure, confidential: bool) -> dict[str, bytes] | str:
    try:
        return render(figure.draw)
    except CannotDraw as cause:
        return f"The figure {figure.name} is left out: {cause}."
    except Exception as error:
        say(f"The figure {figure.name} failed: {error!r}")
        return f"The figure {figure.name} failed: {type(error).__name__ if confidential else repr(error)}."


def _with_file_names(sections: Sequence[Section]) -> list[Section]:
    """Give tables and figures unique names that any file system and LaTeX accept."""

    def safe(name: str, taken: set[str]) -> str:
        stem = re.sub(r"[^a-z0-9_]+", "-", re.sub(r"(?<=\d)%", "pct", name.lower()))[:120].strip("-")
        choices = (f"{stem}--{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
        taken.add(free := next(choice for choice in choices if choice not in taken))
        return free

    tables, figures = set[str](), set[str]()
    return [
        replace(
            section,
            tables=[replace(table, name=safe(table.name, tables)) for table in section.tables],
            figures=[replace(figure, name=safe(figure.name, figures)) for figure in section.figures],
        )
        for section in sections
    ]

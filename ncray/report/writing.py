"""Writing a report's files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import matplotlib

from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.report import literature, protocol
from ncray.report.contents import Report
from ncray.report.document import CannotDraw, Figure, Section
from ncray.report.figures.canvas import FORMATS, render
from ncray.report.formats import csv_tables, latex, markdown, page
from ncray.report.scores import Scores
from ncray.report.tables import provenance
from ncray.results import privacy
from ncray.results.frames import Results
from ncray.results.layout import with_undeclared_marks
from ncray.results.names import Names
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan
from ncray.results.report_folder import ReportFolder, Rewriting
from ncray.results.seals import seal


def write_report(
    plan: Plan, folder: OutputFolder, results: Results, locations: Locations, is_hurried: bool = False
) -> None:
    """Write the report at the end of a run. Plug-ins may be run here, since they are the user's own."""
    plan, confidential = with_undeclared_marks(plan, folder), privacy.is_private(plan)
    scores = Scores(results, intervals=ReportFolder(folder).saved_intervals())
    report = Report(plan, folder, scores, locations, confidential=confidential, run_plugins=True)
    write(replace(report, with_intervals=not is_hurried), with_figures=not is_hurried)


def write(
    report: Report,
    with_figures: bool = True,
    target: ReportFolder | None = None,
    more_files: Mapping[str, bytes] | None = None,
) -> bool:
    """Returns whether it succeeded. Tables are written first, so that a failing figure cannot lose them."""
    target = target or ReportFolder(report.folder)
    shown = replace(report, names=Names.in_print(report.plan.names))
    sections = _with_file_names(shown.sections)
    if not with_figures:
        sections = [replace(section, figures=[]) for section in sections]
    figures = [figure for section in sections for figure in section.figures]
    inputs = {figure.name: _inputs(figure, shown) for figure in figures}
    by_file = {f"figures/{name}.{suffix}": own for name, own in inputs.items() for suffix in FORMATS}
    methods = _methods_section(shown)
    texts = _tables(report.plan.name, sections, _with_file_names(report.sections))
    texts |= {"protocol.txt": "\n\n".join(methods.text) + "\n", "references.bib": methods.verbatim}
    try:
        with target.rewriting(privacy.is_private(report.plan) and not report.confidential, by_file) as folder:
            for name, content in {**(more_files or {}), **{k: v.encode() for k, v in texts.items()}}.items():
                folder.save(name, content)
            pictures = {
                each.name: _picture(each, inputs[each.name], folder, report.confidential) for each in figures
            }
            sources = [
                *provenance.settings_tables(report.plan),
                provenance.versions_table(report.plan, report.folder),
            ]
            sections += [methods, Section("Settings and versions", tables=sources)]
            folder.save("index.html", page.document(shown.front, sections, pictures).encode())
            if report.with_intervals:
                target.save_intervals(report.scores.intervals.answers)
    except OSError as error:
        say(f"The report in {target.path} was not written: {error.strerror}")
        return False
    return True


def _methods_section(report: Report) -> Section:
    text = list(protocol.paragraphs(report.layouts, report.scores))
    cited = literature.bibtex(cell for cell in report.plan.cells if not cell.skipped)
    return Section("Protocol and references", text, verbatim=cited)


def _tables(sweep: str, shown: Sequence[Section], raw: Sequence[Section]) -> dict[str, str]:
    """Programs read the CSV files, so those keep the names that sweep files use."""
    tables = {table.name: table for section in raw for table in section.tables}
    return {
        "table.md": markdown.document(shown),
        "table.csv": csv_tables.entry_by_entry(tables),
        **latex.documents(sweep, shown),
        **{f"tables/{name}.csv": csv_tables.laid_out(table) for name, table in tables.items()},
    }


def _inputs(figure: Figure, report: Report) -> str:
    """A seal of everything that the figure shows."""
    scores = report.scores
    cells = [
        [label, cell.model_dump(mode="json"), report.looks.of(cell), scores.sources(cell)]
        for label, cell in figure.cells
    ]
    options = [scores.select, report.plan.names, report.confidential, matplotlib.__version__]
    return seal(figure.caption, cells, options)


def _picture(figure: Figure, inputs: str, folder: Rewriting, confidential: bool) -> bytes | str:
    """The figure's PNG, or the note that stands in its place."""
    names = {suffix: f"figures/{figure.name}.{suffix}" for suffix in FORMATS}
    kept = {suffix: folder.kept(name) for suffix, name in names.items()}
    if all(kept.values()):
        return kept["png"] or b""
    try:
        drawn = render(figure.draw)
    except CannotDraw as cause:
        return f"The figure {figure.name} is left out: {cause}."
    except Exception as error:
        say(f"The figure {figure.name} failed: {error!r}")
        return f"The figure {figure.name} failed: {type(error).__name__ if confidential else repr(error)}."
    for suffix, content in drawn.items():
        folder.save(names[suffix], content, inputs if figure.is_final() else None)
    return drawn["png"]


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

"""Writing a report's files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ncray.analysis.display import DisplayNames
from ncray.analysis.frames import Frames, collect
from ncray.analysis.layout import with_undeclared_marks
from ncray.analysis.report_folder import ReportFolder, Rewriting
from ncray.core.locations import Locations
from ncray.core.terminal import say
from ncray.report import literature, protocol
from ncray.report.contents import Report
from ncray.report.document import CannotDraw, Figure, Section
from ncray.report.figures.by_group import group_figures
from ncray.report.figures.canvas import FORMATS, render
from ncray.report.formats import csv_tables, latex, markdown, page
from ncray.report.scores import Scores
from ncray.report.tables import provenance
from ncray.store import privacy
from ncray.store.memo import stamp
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
from ncray.store.ranking import candidate_results


def write_report(
    plan: Plan, folder: OutputFolder, results: Frames, locations: Locations, is_hurried: bool = False
) -> None:
    """Write the report at the end of a run. Plug-ins may be run here, since they are the user's own.

    `is_hurried` computes no intervals and draws no figures.
    """
    report = _of_a_run(plan, folder, results, locations)
    write(replace(report, with_intervals=not is_hurried), with_figures=not is_hurried)


def remove_outdated(plan: Plan, folder: OutputFolder, locations: Locations) -> None:
    """Remove the earlier plan's report, but for the figures that are also right for this plan."""
    target, inputs = ReportFolder(folder), {}
    if target.has_figures():
        report = _of_a_run(plan, folder, collect(plan, folder), locations)
        shown = replace(report, with_intervals=False, names=DisplayNames.in_print(plan.names))
        inputs = _by_file(_inputs(_sections(shown), shown))
    if target.path.is_dir():
        with target.rewriting(private=True, inputs=inputs):
            pass


def _of_a_run(plan: Plan, folder: OutputFolder, results: Frames, locations: Locations) -> Report:
    plan, confidential = with_undeclared_marks(plan, folder), privacy.is_private(plan)
    scores = Scores(results, intervals=ReportFolder(folder).saved_intervals())
    return Report(plan, folder, scores, locations, confidential=confidential, run_plugins=True)


def write(
    report: Report,
    with_figures: bool = True,
    target: ReportFolder | None = None,
    more_files: Mapping[str, bytes] | None = None,
) -> bool:
    """Write the report's files, and return whether that succeeded.

    Tables are written first, so that a failing figure cannot lose them.

    Without `with_figures` no figure is drawn, and the page shows the earlier report's that still fit.
    """
    target = target or ReportFolder(report.folder)
    shown = replace(report, names=DisplayNames.in_print(report.plan.names))
    sections = _sections(shown)
    inputs = _inputs(sections, shown)
    is_private = privacy.is_private(report.plan) and not report.confidential
    methods = _methods_section(shown)
    texts = _tables(report.plan.name, sections, _with_file_names(report.sections))
    texts |= {"protocol.txt": "\n\n".join(methods.text) + "\n", "references.bib": methods.verbatim}
    try:
        with target.rewriting(is_private, _by_file(inputs)) as folder:
            for name, content in {**(more_files or {}), **{k: v.encode() for k, v in texts.items()}}.items():
                folder.save(name, content)
            if not with_figures:
                sections = [_with_kept_figures(section, folder) for section in sections]
            pictures = {
                figure.name: _kept(figure, folder, even_with_gaps=not with_figures)
                or _drawn(figure, inputs[figure.name], folder, report)
                for section in sections
                for figure in section.figures
            }
            sources = [
                *provenance.settings_tables(report.plan),
                provenance.versions_table(report.plan, report.folder),
            ]
            sections += [methods, Section("Settings and versions", tables=sources)]
            folder.save("index.html", page.document(shown.front, sections, pictures).encode())
            if report.with_intervals and not report.scores.stored.has_met_damage:
                target.save_intervals(report.scores.intervals.answers)
    except OSError as error:
        say(f"The report in {target.path} was not written: {error.strerror}")
        return False
    return True


def _sections(report: Report) -> list[Section]:
    """The report's sections, with file names for their tables and figures.

    A report without intervals lists no figures by group. They are added here, since earlier ones may still
    fit.
    """
    sections = list(report.sections)
    if not report.with_intervals:
        figures = (group_figures(layout, report.scores, report.looks) for layout in report.layouts)
        sections.append(
            Section("Scores by group", figures=[figure for of_layout in figures for figure in of_layout])
        )
    return _with_file_names(sections)


def _methods_section(report: Report) -> Section:
    text = list(protocol.paragraphs(report.layouts, report.scores))
    cited = literature.bibtex(cell for cell in report.plan.cells if not cell.skipped)
    return Section("Protocol and references", text, verbatim=cited)


def _tables(sweep: str, shown: Sequence[Section], raw: Sequence[Section]) -> dict[str, str]:
    """The text of each file of tables, by its name.

    Programs read the CSV files, so these are made from `raw`, which keeps the names that sweep files use.
    """
    tables = {table.name: table for section in raw for table in section.tables}
    return {
        "table.md": markdown.document(shown),
        "table.csv": csv_tables.entry_by_entry(tables),
        **latex.documents(sweep, shown),
        **{f"tables/{name}.csv": csv_tables.laid_out(table) for name, table in tables.items()},
    }


def _inputs(sections: Sequence[Section], report: Report) -> dict[str, str]:
    """For each figure's name, a stamp of everything that it shows."""
    scores, looks = report.scores, report.looks
    options = [scores.select, report.plan.names, report.confidential]
    searches = [
        [
            search.model_dump(mode="json"),
            looks.of(search.candidates[0]),
            [[candidate.status, candidate.score] for candidate in candidate_results(search, report.folder)],
        ]
        for search in report.plan.searches
    ]

    def of(figure: Figure) -> str:
        cells = [
            [label, cell.model_dump(mode="json"), looks.of(cell), scores.sources(cell)]
            for label, cell in figure.cells
        ]
        return stamp(figure.caption, cells or searches, options)  # A figure without cells shows candidates.

    return {figure.name: of(figure) for section in sections for figure in section.figures}


def _file(figure_name: str, suffix: str) -> str:
    return f"figures/{figure_name}.{suffix}"


def _by_file(inputs: Mapping[str, str]) -> dict[str, str]:
    """The figures' stamps by file name, for every format."""
    return {_file(name, suffix): figure_stamp for name, figure_stamp in inputs.items() for suffix in FORMATS}


def _with_kept_figures(section: Section, folder: Rewriting) -> Section:
    return replace(
        section, figures=[each for each in section.figures if _file(each.name, "png") in folder.names]
    )


def _kept(figure: Figure, folder: Rewriting, even_with_gaps: bool) -> bytes | None:
    """The PNG of the earlier report, unless drawing again would add something."""
    names = [_file(figure.name, suffix) for suffix in FORMATS]
    is_whole = all(name in folder.names and not folder.has_gaps(name) for name in names)
    return folder.kept(_file(figure.name, "png")) if is_whole or even_with_gaps else None


def _drawn(figure: Figure, inputs: str, folder: Rewriting, report: Report) -> bytes | str:
    """The figure's PNG, or the note that stands in its place."""
    try:
        drawn = render(figure.draw)
    except CannotDraw as cause:
        return f"The figure {figure.name} is left out: {cause}."
    except Exception as error:
        say(f"The figure {figure.name} failed: {error!r}")
        shown = type(error).__name__ if report.confidential else repr(error)
        return f"The figure {figure.name} failed: {shown}."
    has_gaps = report.scores.stored.has_met_damage or not figure.is_final()
    for suffix, content in drawn.items():
        folder.save(_file(figure.name, suffix), content, inputs, has_gaps)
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

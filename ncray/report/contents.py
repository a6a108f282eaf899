"""A report's options and its sections, in order. To add a section, list its function in `_SECTIONS`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ncray.analysis.display import RAW, DisplayNames
from ncray.analysis.layout import Layout, baseline_column, layouts
from ncray.core.locations import Locations
from ncray.report.document import Front, Section
from ncray.report.figures import (
    by_group,
    class_and_bias,
    curves,
    gradients,
    label_bias,
    measures,
    models,
    sensitivity,
    summaries,
)
from ncray.report.figures.canvas import Looks
from ncray.report.figures.views import Views
from ncray.report.scores import Scores
from ncray.report.search import search_section
from ncray.report.tables import (
    ablation,
    collapse,
    comparisons,
    costs,
    grids,
    intervals,
    notes,
    overview,
    provenance,
    shortcuts,
)
from ncray.report.tables.study import study_section
from ncray.store import privacy
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan


@dataclass(frozen=True)
class Report:
    """A sweep's results, and the options that its report was asked for with."""

    saved_plan: Plan
    folder: OutputFolder
    scores: Scores
    locations: Locations
    metrics: tuple[str, ...] = ()  # If given, these replace each dataset's headline metric.
    baseline: str | None = None
    confidential: bool = True  # True hides private images, paths and error messages.
    run_plugins: bool = False
    with_intervals: bool = True  # Intervals can take minutes, which an interrupted run must not wait for.
    names: DisplayNames = RAW

    @cached_property
    def plan(self) -> Plan:
        """The plan for display, without paths if the report is confidential."""
        return privacy.without_paths(self.saved_plan) if self.confidential else self.saved_plan

    @cached_property
    def layouts(self) -> list[Layout]:
        return [layout.renamed(self.names) for layout in layouts(self.plan)]

    def baselines(self, given: str | None) -> Iterator[tuple[Layout, str]]:
        """Each layout with its baseline's column. `given` is spelt as in a sweep file."""
        for raw, shown in zip(layouts(self.plan), self.layouts, strict=True):
            yield shown, shown.columns[raw.columns.index(baseline_column(raw, given))]

    @cached_property
    def front(self) -> Front:
        plan, scores = self.plan, self.scores
        layout, baseline = next(self.baselines(self.baseline))
        findings = overview.findings(layout, scores, baseline, self.metrics)
        findings += overview.study_findings(plan, scores, self.names)
        attention = overview.attention(plan, self.layouts, scores)
        return Front(self.names.text(plan.name), provenance.progress(scores), attention, findings)

    @cached_property
    def looks(self) -> Looks:
        return Looks(self.plan)

    @cached_property
    def sections(self) -> list[Section]:
        """All sections in order. The formats skip empty ones."""
        return [section(self) for section in _SECTIONS]


def _overview(report: Report) -> Section:
    plan, scores = report.plan, report.scores
    failures = provenance.failures(plan, scores, causes=not report.confidential)
    status = f"Sweep {plan.name}: {provenance.progress(scores)}"
    return Section("Overview", [status, *report.front.attention, *plan.notes, *failures])


def _scores(report: Report) -> Section:
    section, scores = Section("Scores"), report.scores
    for layout in report.layouts:
        section.tables.append(grids.score_table(layout, scores, report.metrics))
        section.figures.extend(summaries.against_ratio(layout, scores, report.looks))
    return section


def _comparisons(report: Report) -> Section:
    section = Section("Comparisons")
    for layout, baseline in report.baselines(report.baseline):
        if len(layout.columns) > 1:
            table = comparisons.comparison_table(layout, report.scores, baseline, report.metrics)
            section.tables.append(table)
    return section


def _ablation(report: Report) -> Section:
    tables = (
        ablation.ablation_table(each, report.plan, report.scores, report.metrics) for each in report.layouts
    )
    return Section("Ablation", tables=[table for table in tables if table.lines])


def _sensitivity(report: Report) -> Section:
    section = Section("Sensitivity")
    for layout, baseline in report.baselines(report.baseline):
        section.figures.extend(sensitivity.sensitivity_figures(layout, report.scores, report.looks, baseline))
    return section


def _shortcuts(report: Report) -> Section:
    baselines = report.baselines(report.baseline)
    tables = (shortcuts.shortcut_table(layout, report.scores, baseline) for layout, baseline in baselines)
    return Section("Several shortcuts", tables=[table for table in tables if table.lines])


def _operating_point(report: Report) -> Section:
    tables = (grids.operating_table(layout, report.scores) for layout in report.layouts)
    return Section("Operating point", tables=[table for table in tables if table.lines])


def _intervals(report: Report) -> Section:
    section, scores = Section("Intervals and groups"), report.scores
    section.text.extend(notes.lack_notes(report.plan, scores))
    for layout, baseline in report.baselines(report.baseline) if report.with_intervals else ():
        tables = [
            intervals.interval_table(layout, scores, baseline, report.metrics),
            intervals.group_table(layout, scores),
        ]
        section.tables.extend(table for table in tables if table.lines)
        section.figures.extend(by_group.group_figures(layout, scores, report.looks))
    return section


def _selection(report: Report) -> Section:
    tables = [grids.selection_table(layout, report.scores, report.metrics) for layout in report.layouts]
    return Section("The choice of epoch", tables=tables)


def _collapse(report: Report) -> Section:
    section, scores = Section("Neural Collapse"), report.scores
    tables = (collapse.collapse_table, collapse.correlation_table, collapse.layer_table)
    figures = (
        curves.collapse_curves,
        class_and_bias.by_epoch,
        class_and_bias.by_layer,
        summaries.against_collapse,
        gradients.gradient_curves,
    )
    for layout in report.layouts:
        section.tables.extend(table for kind in tables if (table := kind(layout, scores)).lines)
        section.figures.extend(figure for kind in figures for figure in kind(layout, scores, report.looks))
    return section


def _measures(report: Report) -> Section:
    section = Section("Measures")
    for layout in report.layouts:
        if (table := collapse.measure_table(layout, report.scores)).lines:
            section.tables.append(table)
            section.figures.extend(measures.measure_figures(layout, report.scores, report.looks))
    return section


def _study(report: Report) -> Section:
    figures = list(label_bias.study_figures(report.plan, report.scores, report.names))
    return replace(study_section(report.plan, report.scores, report.names), figures=figures)


def _groups(report: Report) -> Section:
    section = Section("Accuracy by group")
    for layout in report.layouts:
        section.figures.extend(curves.shortcut_curves(layout, report.scores, report.looks))
        section.figures.extend(summaries.heat_maps(layout, report.scores, report.folder))
    return section


def _models(report: Report) -> Section:
    section = Section("Inside the models")
    trials = {trial.key: trial for trial in report.saved_plan.trials()}
    views = Views(trials, report.folder, report.locations, report.scores, report.run_plugins)
    for layout in report.layouts:
        section.figures.extend(models.feature_planes(layout, views))
        section.figures.extend(models.grad_cams(layout, views, private_images=not report.confidential))
    return section


def _search(report: Report) -> Section:
    return search_section(report.plan, report.folder, report.looks, report.names)


def _costs(report: Report) -> Section:
    section = Section("Costs")
    for layout, baseline in report.baselines(report.baseline):
        section.tables.append(costs.cost_table(layout, report.plan, report.scores, baseline))
        section.tables.append(costs.time_table(layout, report.scores, baseline))
    return section


_SECTIONS: list[Callable[[Report], Section]] = [
    _overview,
    _scores,
    _shortcuts,
    _operating_point,
    _comparisons,
    _ablation,
    _sensitivity,
    _intervals,
    _selection,
    _search,
    _study,
    _collapse,
    _measures,
    _groups,
    _models,
    _costs,
]

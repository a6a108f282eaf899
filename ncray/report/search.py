"""The report's section on searches: the chosen values, the candidates' scores and the epochs saved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ncray.analysis.display import RAW, DisplayNames
from ncray.analysis.positive_class import depends_on_positive_class
from ncray.core.text import percent
from ncray.report.document import Figure, Footnote, Line, Section, Table, TableEntry
from ncray.report.figures import canvas
from ncray.report.figures.canvas import Looks
from ncray.report.footnotes import lettered
from ncray.report.measures import scale, with_unit, written
from ncray.report.tables.notes import positive_in_caption, positive_of
from ncray.report.tables.statements import stated
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Search, varying
from ncray.store.ranking import CandidateResult, candidate_results

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes


class _Searched(NamedTuple):
    """A search, with its name in the report and its candidates' results."""

    name: str  # The method, and any settings that tell this search from similar ones.
    search: Search
    found: list[CandidateResult]

    @property
    def cell(self) -> Cell:
        return self.search.candidates[0]


def search_section(plan: Plan, folder: OutputFolder, looks: Looks, names: DisplayNames = RAW) -> Section:
    section = Section("Hyperparameter search")
    if not plan.searches:
        return section
    firsts = [search.candidates[0] for search in plan.searches]
    rows: dict[tuple[str, str], list[_Searched]] = defaultdict(list)
    for search, cell in zip(plan.searches, firsts, strict=True):
        alike = [other for other in firsts if (other.dataset, other.method) == (cell.dataset, cell.method)]
        details = [f"{name}={cell.details[name]}" for name in varying(alike) if name in cell.details]
        model = [names.of(cell.model)] if len({other.model for other in alike}) > 1 else []
        name = names.variant(cell.method, "", [*model, *details])
        searched = _Searched(name, search, candidate_results(search, folder))
        rows[cell.dataset, percent(cell.bias_ratio)].append(searched)
    section.tables.append(_chosen(rows, names))
    for (dataset, ratio), searches in rows.items():
        where = f"{names.of(dataset)}, ratio {ratio}"
        caption = (
            f"{where}: each candidate's validation score against each searched setting. Hollow "
            "points were cut early, so their scores are from fewer epochs. Those that diverged are not shown."
        )
        of_a_class = (each.cell for each in searches if depends_on_positive_class(each.search.rule.metric))
        caption += positive_in_caption(of_a_class, names)
        draw = partial(_against_settings, where, searches, looks)
        # The scores of candidates are in no stamp, so this figure is drawn every time.
        section.figures.append(Figure(f"search {dataset} {ratio}", caption, draw, [], is_final=lambda: False))
    return section


def _chosen(rows: dict[tuple[str, str], list[_Searched]], names: DisplayNames) -> Table:
    """The table of each search's winning values and epochs, from the searches by dataset and ratio."""
    all_searches = [searched for searches in rows.values() for searched in searches]
    settings = list(dict.fromkeys(name for searched in all_searches for name in searched.cell.searched))
    lines = [
        Line([names.of(dataset), ratio, searched.name], _entries(searched))
        for (dataset, ratio), searches in rows.items()
        for searched in searches
    ]
    notes = [
        "The score is the winner's, on validation data and the tuning seed. It is the best of several, so it "
        "flatters; the other tables come from new runs on other seeds.",
        "Epochs saved are those that the cut candidates would at most have gone on for.",
    ]
    for setting in settings:
        notes += stated(
            (f"{name} on {names.of(dataset)} at {ratio}", f"the search draws {setting} from {space}")
            for (dataset, ratio), searches in rows.items()
            for name, search, _ in searches
            if (space := search.candidates[0].searched.get(setting))
        )
    if any(depends_on_positive_class(each.search.rule.metric) for each in all_searches):
        notes += stated((names.of(each.cell.dataset), positive_of(each.cell, names)) for each in all_searches)
    columns = [*settings, "score", "candidates", "epochs run", "epochs saved"]
    table = Table("search", "The values chosen", ["dataset", "tuned at", "method"], columns, lines, notes)
    return lettered(table, names)


def _entries(searched: _Searched) -> dict[str, TableEntry]:
    _, search, results = searched
    ran = sum(len(each.state.history) for each in results)
    cut = [each.state for each in results if each.status == "pruned"]
    saved = sum(state.trial.cell.epochs - len(state.history) for state in cut)
    statuses = [each.status for each in results if each.status != "complete"]
    fates = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    entries = {
        "candidates": TableEntry(str(len(results)), fates),
        "epochs run": TableEntry(str(ran)),
        "epochs saved": TableEntry(str(saved), f"{saved / max(ran + saved, 1):.0%}"),
        "score": TableEntry("–", "no winner"),
    }
    if search.winner is not None and (score := results[search.winner].score) is not None:
        metric = search.rule.metric
        footnotes = tuple(map(Footnote, searched.cell.caveats))
        entries["score"] = TableEntry(written(metric, score), metric, footnotes=footnotes)
        entries |= {
            name: TableEntry(str(value)) for name, value in search.candidates[search.winner].drawn.items()
        }
    return entries


def _against_settings(title: str, searches: Sequence[_Searched], looks: Looks) -> matplotlib.figure.Figure:
    spaces = {
        (name, each.search.rule.metric): text
        for each in searches
        for name, text in each.cell.searched.items()
    }
    legend = {each.name: looks.of(each.cell) | {"linestyle": "none"} for each in searches}
    figure, panels = canvas.panels(title, len(spaces), 3, legend)
    for axes, ((setting, metric), text) in zip(panels, spaces.items(), strict=True):
        points = [
            (each.name, result.state.trial.cell.drawn[setting], result)
            for each in searches
            for result in each.found
            if setting in each.cell.searched
            and each.search.rule.metric == metric
            and result.score is not None
        ]
        place = _places(axes, [value for _, value, _ in points], text)
        for name, value, result in points:
            hollow = {"markerfacecolor": "none"} if result.status == "pruned" else {}
            look: canvas.Look = {**legend[name], **hollow}
            axes.plot(place.get(value, value), scale(metric) * (result.score or 0), **look)
        if text.startswith("loguniform"):
            canvas.logarithmic(axes, "x")
        canvas.finish(axes, "", setting, with_unit(metric))
    canvas.refuse_empty(panels)
    return figure


def _places(axes: Axes, values: Sequence[Any], distribution: str) -> dict[Any, int]:
    """Evenly spaced positions for the values of a `choice`. Other numbers are plotted as they are."""
    if not distribution.startswith("choice") and not any(isinstance(value, str) for value in values):
        return {}
    ordered = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    axes.set_xticks(range(len(ordered)), [str(value)[:14] for value in ordered])
    axes.set_xlim(-0.5, max(len(ordered), 1) - 0.5)
    return {value: place for place, value in enumerate(ordered)}

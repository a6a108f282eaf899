"""The fairness study's tables: models trained on relabelled data against those trained on clean data."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ncray.analysis import statistics
from ncray.analysis.display import RAW, DisplayNames
from ncray.analysis.layout import legend, marks
from ncray.analysis.statistics import LEVEL
from ncray.core.text import percent
from ncray.report.document import Line, Section, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import written
from ncray.report.scores import Scores, span
from ncray.report.tables.comparisons import TOO_FEW, p_entry
from ncray.report.tables.notes import MEAN_AND_STD, positive_of, remarks
from ncray.report.tables.statements import stated
from ncray.scoring.names import EARLY_STOP, LAST
from ncray.store.plan import Cell, Plan, group_keys, varying

CHANGES = {"f1": "F1", "tpr": "TPR", "auroc": "AUROC"}
_BY_STAGE = {
    "AUROC": "test/auroc",
    "probe AUROC": "test/probe_auroc",
    "equalised-odds gap": "test/eq_odds_gap",
    "ECE": "test/ece",
}
_ADDED_BIAS = (
    "This measures the effect of added label bias, and takes the supplied labels as true: "
    "any bias that they already hold is in the clean condition and in the test labels."
)
_STAGES = (
    "The early stage is the epoch at which early stopping ran out of patience, or else the last. "
    "The final stage is the last epoch."
)
_SAME_STAGE = (
    "The stage 'both' means that the two are one model: early stopping was never triggered, "
    "or the run did not train on (early_stopping.train_on)."
)


@dataclass(frozen=True)
class Family:
    """The cells of a label-bias study that differ only in their ratio."""

    data: str  # The name of the dataset and its attribute.
    setup: str  # The name of the method, and any other setting in which families differ.
    clean: Cell | None
    biased: list[Cell]
    names: DisplayNames

    def __str__(self) -> str:
        return f"{self.data}, {self.setup}"

    @property
    def cells(self) -> list[Cell]:
        return [self.clean, *self.biased] if self.clean else self.biased

    @property
    def groups(self) -> dict[str, str]:
        """Each group's label for display, by its spelling in metric names."""
        names, relabelled = self.cells[0].group_names, self.cells[0].relabelled_group
        labels = [self.names.text(name) + "*" * bool(name == relabelled and self.biased) for name in names]
        return dict(zip(group_keys(names), labels, strict=True))


def families(plan: Plan, names: DisplayNames = RAW) -> list[Family]:
    """The plan's label-bias cells, gathered into families. An ablation's variants stay out."""
    cells = [
        cell for cell in plan.cells if cell.relabelled_group is not None and cell.tables and not cell.skipped
    ]
    alike = defaultdict(list)
    for cell in cells:
        alike[json.dumps(cell.flat_identity | cell.origin | {"bias_ratio": None}, sort_keys=True)].append(
            cell
        )
    several_models = len({cell.model for cell in cells}) > 1
    all_families = []
    for members in alike.values():
        first = members[0]
        # Only cells of one dataset are compared, because every dataset has its own recipe.
        swept = varying([cell for cell in cells if _data(cell) == _data(first)])
        details = [
            f"{name}={first.details[name]}" for name in swept if name in first.details.keys() - {"select"}
        ]
        model = [names.of(first.model)] if several_models else []
        setup = names.variant(first.method, marks(first), [*model, *details])
        clean = next((cell for cell in members if not cell.bias_ratio), None)
        biased = [cell for cell in members if cell.bias_ratio]
        all_families.append(Family(_data(first, names), setup, clean, biased, names))
    return all_families


def _data(cell: Cell, names: DisplayNames = RAW) -> str:
    attribute = cell.settings["dataset"].get("attribute")
    return names.of(cell.dataset) + (f" by {names.text(attribute)}" if attribute else "")


def stages(scores: Scores, *cells: Cell) -> dict[str, str]:
    """The selection rule of each stage. If both stages are the same models, there is only one."""
    if all(scores.epochs(cell, EARLY_STOP) == scores.epochs(cell, LAST) for cell in cells):
        return {"both" if any(map(scores.finished, cells)) else "final": LAST}
    return {"early": EARLY_STOP, "final": LAST}


def study_section(plan: Plan, scores: Scores, names: DisplayNames = RAW) -> Section:
    """The report's section on the fairness study. It is empty if the plan has no study."""
    all_families = families(plan, names)
    if not all_families:
        return Section("")
    tables = [_change_table(all_families, scores, name) for name in CHANGES] + [
        _stage_table(all_families, scores)
    ]
    text = [_ADDED_BIAS, *(warning for family in all_families for warning in warnings(family, scores))]
    return Section("Label bias and fairness", text, [lettered(each, names) for each in tables if each.lines])


def warnings(family: Family, scores: Scores) -> Iterator[str]:
    """Warnings about the family, such as a missing clean run or models that predict one class."""
    if family.clean is None:
        yield f"{family}: there is no clean run to compare with. Add 0 to its bias_ratios."
    if any(cell.drawn != family.cells[0].drawn for cell in family.cells):
        yield f"{family}: a search chose other settings for each ratio, which is part of any change."
    for cell in family.cells:
        where, finished = f"{family}, ratio {percent(cell.bias_ratio)}", len(scores.finished(cell))
        cell_stages = stages(scores, cell)
        for stage, rule in cell_stages.items():
            if count := scores.one_class(cell, rule):
                yield (
                    f"Warning: {where}, stage {stage}: {count} of {finished} models predict one class only. "
                    "Their F1, TPR and gaps say nothing about fairness."
                )
        early, final = scores.epochs(cell, EARLY_STOP), scores.epochs(cell, LAST)
        same = sum(early[seed] == final[seed] for seed in final)
        if same and len(stages(scores, *family.cells)) > 1:
            yield f"{where}: in {same} of {finished} seeds the early and the final stage are one model."


def _change_table(all_families: list[Family], scores: Scores, name: str) -> Table:
    """The table of each group's change in the score `name`, from clean to biased labels."""
    lines, tests = [], []
    for family, clean, biased in pairs(all_families):
        for stage, rule in stages(scores, clean, biased).items():
            for key, group in family.groups.items():
                metric = f"test/{name}/{key}"
                before, after = ([*scores.values(cell, metric, rule).values()] for cell in (clean, biased))
                change = statistics.estimate(after).mean - statistics.estimate(before).mean
                positives = [scores.values(cell, f"test/positives/{key}", rule) for cell in (clean, biased)]
                entries = {
                    "test positives": TableEntry(
                        span([count for by_seed in positives for count in by_seed.values()])
                    ),
                    "clean": scores.entry(clean, metric, rule),
                    "biased": scores.entry(biased, metric, rule),
                    "change": TableEntry(written(metric, change, signed=True)),
                }
                names = [family.data, family.setup, percent(biased.bias_ratio), stage, group]
                lines.append(Line(names, entries))
                least = statistics.least_p_unpaired(len(before), len(after))
                tests.append((statistics.mann_whitney(after, before), least, _side(after, before)))
    adjusted = statistics.holm([p for p, _, _ in tests])
    # The adjusted p values if every test gave the smallest p that its number of seeds allows.
    reachable = statistics.holm([least if p >= 0 else p for p, least, _ in tests])
    for line, (raw, _, side), p, least in zip(lines, tests, adjusted, reachable, strict=True):
        verdict = side if p <= LEVEL else "no clear change" if least <= LEVEL else TOO_FEW
        line.entries["p"] = p_entry(raw, p)
        line.entries["verdict"] = TableEntry(verdict if p >= 0 else "no value", bold=p <= LEVEL)
    notes = [
        "The change is the biased mean less the clean mean, in points. * marks the relabelled group.",
        "p is the two-sided Mann-Whitney U test's over seeds, after Holm's correction over this table, and "
        f"in brackets before it. The verdict is at {LEVEL}, which takes at least 4 seeds a side and more in "
        "a long table: with fewer, no result could reach it.",
        "Seeds do not measure the sampling error of a group with few test positives.",
        *_shared_notes(all_families, lines),
    ]
    title = f"Change in test {CHANGES[name]} (%) for each group, biased against clean"
    headings = ["data", "method", "ratio", "stage", "group"]
    columns = ["test positives", "clean", "biased", "change", "p", "verdict"]
    return Table(f"study {name}", title, headings, columns, lines, notes, [_STAGES])


def _side(after: list[float], before: list[float]) -> str:
    """The direction by ranks, which is what the test compares. One outlier can reverse the means."""
    return "higher" if sum((a > b) - (a < b) for a in after for b in before) > 0 else "lower"


def pairs(all_families: list[Family]) -> list[tuple[Family, Cell, Cell]]:
    """Each biased cell, after its family and the clean cell that it is compared with."""
    return [
        (family, family.clean, biased) for family in all_families if family.clean for biased in family.biased
    ]


def _stage_table(all_families: list[Family], scores: Scores) -> Table:
    lines = [
        Line(
            [family.data, family.setup, percent(cell.bias_ratio), stage],
            {"epoch": scores.epoch_entry(cell, rule)}
            | {label: scores.entry(cell, metric, rule) for label, metric in _BY_STAGE.items()},
        )
        for family in all_families
        for cell in family.cells
        for stage, rule in stages(scores, *family.cells).items()
    ]
    notes = [
        "Probe AUROC is how well a linear probe reads the attribute from the frozen features: 50 is chance.",
        *_shared_notes(all_families, lines),
    ]
    title = "Test scores (%) and the attribute probe at each stage"
    headings = ["data", "method", "ratio", "stage"]
    return Table("study stages", title, headings, ["epoch", *_BY_STAGE], lines, notes, [_STAGES])


def _by_data(all_families: list[Family], statement: Callable[[Cell], str | None]) -> list[str]:
    return stated((family.data, statement(cell)) for family in all_families for cell in family.cells)


def _shared_notes(all_families: list[Family], lines: list[Line]) -> Iterator[str]:
    cells = [cell for family in all_families for cell in family.cells]
    yield MEAN_AND_STD
    yield from _by_data(all_families, lambda cell: positive_of(cell, all_families[0].names))
    yield from _by_data(all_families, lambda cell: cell.ratio_means and f"the ratio is {cell.ratio_means}")
    monitors = {rule["monitor"] for cell in cells if (rule := cell.settings["early_stopping"])}
    if watched := " or ".join(map(all_families[0].names.metric, sorted(monitors))):
        yield f"Early stopping watches {watched}, on labels altered as in training."
    if any(line.names[3] == "both" for line in lines):
        yield _SAME_STAGE
    yield from remarks(lines)
    yield from legend(cells)

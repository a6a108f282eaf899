"""Each method against a baseline, paired by seed."""

from collections.abc import Sequence

from ncray.analysis import statistics
from ncray.analysis.layout import Layout
from ncray.analysis.statistics import LEVEL, Estimate
from ncray.report.document import Line, Table, TableEntry
from ncray.report.footnotes import lettered
from ncray.report.measures import scale, written, written_p
from ncray.report.scores import SCARCE, Scores
from ncray.report.tables import grids
from ncray.report.tables.notes import epoch_rules, knowledge, oracle_warning, positive_class, remarks, terms
from ncray.store.plan import Cell

TOO_FEW = "too few seeds to tell"


def comparison_table(layout: Layout, scores: Scores, baseline: str, metrics: Sequence[str] = ()) -> Table:
    """Each method's difference from the column `baseline`, with its interval, three tests and a verdict."""
    contrasts = [
        ([*row, layout.names.metric(metric), column], metric, cell, cells.get(baseline))
        for row, cells in layout.cells.items()
        for metric in metrics or [grids.headline(cells)]
        for column, cell in cells.items()
        if column != baseline
    ]
    lines, p_values = [], {name: list[float]() for name in ("t-test", "sign-flip", "Mann-Whitney")}
    for names, metric, cell, base in contrasts:
        values, baseline_values, differences = scores.values(cell, metric), dict[int, float](), list[float]()
        if base and not scores.obstacle(cell, base, metric):
            baseline_values, differences = scores.values(base, metric), scores.differences(cell, base, metric)
        p_values["t-test"].append(statistics.paired_t(differences))
        p_values["sign-flip"].append(statistics.sign_flip(differences))
        p_values["Mann-Whitney"].append(
            statistics.mann_whitney([*values.values()], [*baseline_values.values()])
        )
        lines.append(
            Line(names, difference_entries(scores, metric, statistics.estimate(differences), cell, base))
        )
    for test, raw in p_values.items():
        for line, p, adjusted in zip(lines, raw, statistics.holm(raw), strict=True):
            line.entries[test] = p_entry(p, adjusted)
    for line in lines:
        line.entries["verdict"] = verdict(line.entries["difference"], line.entries["t-test"].p)
    in_points = any(scale(metric) == 100 for _, metric, _, _ in contrasts)
    notes = [
        f"The difference is the method's score less {baseline}'s, averaged over the n seeds that both have"
        + (", and in points for a percentage." if in_points else "."),
        "The interval is Student's, and is not adjusted.",
        "Each test gives its two-sided p after Holm's correction over this table, and in brackets before it.",
        f"The verdict is the paired t-test's, at {LEVEL}. Mann-Whitney U ignores the pairing.",
        f"With fewer than 6 seeds no exact paired test can reach {LEVEL}: that is too few to tell, unless "
        "one trusts the t-test's assumption of normal differences.",
        "Seeds measure the noise of training, and not the sampling error of a small test set.",
        *remarks(lines),
        *positive_class(layout, scores, (metric for _, metric, _, _ in contrasts), lines),
        *knowledge(layout, scores),
        *terms(layout),
    ]
    title = layout.titled(f"each method against {baseline}{oracle_warning(scores)}")
    columns = ["difference", "95% interval", *p_values, "verdict"]
    headings = [*layout.headings, "metric", "method"]
    chosen = epoch_rules(layout, scores)
    table = Table(layout.file_name("comparisons"), title, headings, columns, lines, notes, chosen)
    return lettered(table, layout.names)


def p_entry(raw: float, adjusted: float) -> TableEntry:
    """A table entry with the adjusted p, and the raw p in brackets."""
    return TableEntry(written_p(adjusted), written_p(raw) if raw >= 0 else "", p=adjusted)


def difference_entries(
    scores: Scores, metric: str, paired: Estimate, cell: Cell, base: Cell | None
) -> dict[str, TableEntry]:
    """The entries of a paired difference from `base`, and of its interval."""
    if cell.skipped or base is None or base.skipped:
        return {"difference": TableEntry("skipped" if cell.skipped else "no baseline")}
    if obstacle := scores.obstacle(cell, base, metric):
        return {"difference": TableEntry("–", caveat=obstacle)}
    unpaired = len(cell.trials | base.trials) - paired.n
    count = f"n={paired.n}, {unpaired} without a pair" if unpaired > 0 else f"n={paired.n}"
    compared = (cell, base) if paired.n else ()
    few = dict.fromkeys(SCARCE + kind for each in compared for kind in scores.few(each, metric))
    shown, caveat = written(metric, paired.mean, signed=True), ", ".join([count, *few])
    footnotes = scores.footnotes(*compared) if compared else None
    ends = (written(metric, paired.mean + side * paired.ci95, signed=True) for side in (-1, 1))
    return {
        "difference": TableEntry(shown, caveat=caveat, estimate=paired, footnotes=footnotes),
        "95% interval": TableEntry(f"[{', '.join(ends)}]" if paired.n > 1 else "–"),
    }


def verdict(difference: TableEntry, p: float) -> TableEntry:
    """What a difference amounts to, given the p value of its t-test."""
    if (paired := difference.estimate) is None:
        return TableEntry()
    if SCARCE in difference.caveat:
        return TableEntry("too few samples to tell")
    side = "higher" if paired.mean > 0 else "lower"
    if statistics.least_p_paired(paired.n) > LEVEL:
        return TableEntry(TOO_FEW, f"{side} by the t-test alone" if p <= LEVEL else "")
    if p <= LEVEL:
        return TableEntry(side, bold=True)
    return TableEntry("no clear difference" if p > LEVEL else "the same difference on every seed")

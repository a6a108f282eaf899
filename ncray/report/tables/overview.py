"""What a reader should see first: who beat the baseline, and what needs attention."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ncray.analysis.display import DisplayNames
from ncray.analysis.layout import Layout
from ncray.analysis.statistics import LEVEL, estimate, least_p_paired
from ncray.core.text import percent, plural, some
from ncray.report import selection
from ncray.report.measures import scale, written
from ncray.report.scores import Scores, span
from ncray.report.tables import grids, notes, study
from ncray.scoring.names import LAST, direction
from ncray.store.plan import Plan

_MOST_FINDINGS = 4


class _Gain(NamedTuple):
    """A method's mean gain over the baseline in one row, over the seeds that both have."""

    mean: float
    seeds: int
    is_partial: bool  # True if a seed has no partner, so that the table's means are over other seeds.


def findings(layout: Layout, scores: Scores, baseline: str, metrics: Sequence[str] = ()) -> list[str]:
    """A sentence for each method, the largest mean gain first. Gains are paired by seed."""
    gains: dict[tuple[str, str], list[_Gain]] = defaultdict(list)
    rows: Counter[str] = Counter()
    undecided: dict[str, dict[str, None]] = defaultdict(dict)
    for cells in layout.cells.values():
        rows[metric := metrics[0] if metrics else grids.headline(cells)] += 1
        if not (direction(metric) and (base := cells.get(baseline))):
            continue
        for column, cell in cells.items():
            if column == baseline:
                continue
            paired, name = scores.differences(cell, base, metric), layout.names.metric(metric)
            if obstacle := scores.obstacle(cell, base, metric):
                undecided[f"{name} is over {obstacle} than {baseline}'s"][column] = None
            elif paired and (scores.few(cell, metric) or scores.few(base, metric)):
                undecided[f"{name} rests on too few samples to name a winner"][column] = None
            elif paired:
                mean = round(direction(metric) * estimate(paired).mean, 12)
                is_partial = scores.values(cell, metric).keys() != scores.values(base, metric).keys()
                gains[column, metric].append(_Gain(mean, len(paired), is_partial))
    ranked = sorted(gains, key=lambda key: -fmean(gain.mean for gain in gains[key]))
    sentences = [
        _finding(column, metric, baseline, gains[column, metric], rows[metric], layout.names)
        for column, metric in ranked[:_MOST_FINDINGS]
    ]
    if len(ranked) > _MOST_FINDINGS:
        sentences.append(f"See Comparisons for {len(ranked) - _MOST_FINDINGS} more.")
    where = " in some rows" * (rows.total() > 1)
    sentences += [f"For {some(columns)}{where}, {reason}." for reason, columns in undecided.items()]
    if seeds := [gain.seeds for of_column in gains.values() for gain in of_column]:
        too_few = f"With {_seeds(seeds)}, no exact test can tell such a difference from chance."
        sentences.append(
            too_few if least_p_paired(max(seeds)) > LEVEL else "Comparisons tests each difference."
        )
    return sentences


def _seeds(counts: list[int]) -> str:
    return f"{span(counts)} seed{'s' * (max(counts) > 1)}"


def _finding(
    column: str, metric: str, baseline: str, gains: Sequence[_Gain], rows: int, names: DisplayNames
) -> str:
    means = sorted(gain.mean for gain in gains)
    unit = f"{'points of' if scale(metric) == 100 else 'in'} {names.metric(metric)}"
    where = {1: "", 2: ", in both rows"}.get(rows, f", in all {rows} rows")
    if len(means) < rows:
        where = f", in the {plural(len(means), 'row')} with both"
    shared = f", on the {_seeds([gain.seeds for gain in gains])} that they share"
    shared *= any(gain.is_partial for gain in gains)

    def ends(values: Sequence[float], signed: bool = False) -> str:
        return " to ".join(dict.fromkeys(written(metric, end, signed) for end in (min(values), max(values))))

    if not any(means):
        return f"{column} ties with {baseline}{where}{shared}."
    if means[0] > 0:
        return f"{column} beats {baseline} by {ends(means)} {unit}{where}{shared}."
    if means[-1] < 0:
        return f"{column} trails {baseline} by {ends([-mean for mean in means])} {unit}{where}{shared}."
    return f"{column} gains {ends(means, signed=True)} {unit} over {baseline}{where}{shared}."


def study_findings(plan: Plan, scores: Scores, names: DisplayNames) -> list[str]:
    """Sentences on how relabelling changed each group's F1 in the fairness study."""
    sentences = []
    for family, clean, biased in study.pairs(study.families(plan, names))[:_MOST_FINDINGS]:
        changes, seeds = [], list[int]()
        for key, group in family.groups.items():
            before, after = (scores.values(cell, f"test/f1/{key}", LAST) for cell in (clean, biased))
            if before and after:
                change = estimate(after.values()).mean - estimate(before.values()).mean
                changes.append(f"{written('test/f1', change, signed=True)} for {group}")
                seeds += [len(before), len(after)]
        if changes:
            sentences.append(
                f"{family}: with {percent(biased.bias_ratio)} of one group's (*) positives relabelled, F1 at "
                f"the last epoch changes by {some(changes)}, in points over {_seeds(seeds)}."
                + notes.positive_in_caption([biased], names)
            )
    return [*sentences, "Label bias and fairness tests each change."] if sentences else []


def attention(plan: Plan, layouts: Sequence[Layout], scores: Scores) -> list[str]:
    """What needs the reader's attention: an oracle, failed or unfinished trials, and other warnings."""
    sentences = []
    if selection.is_oracle(scores.select or ""):
        sentences.append(
            f"Test data chose the epoch (--select {scores.select}), so the scores are optimistic."
        )
    fates = {"failed": "failed", "pending": "had not finished"}
    for status, fate in fates.items():
        trials = (trial for trial in plan.trials() if scores.outcomes[trial.key]["status"] == status)
        if counts := Counter(trial.cell.label for trial in trials):
            sentences.append(
                f"{plural(counts.total(), 'trial')} {fate}, which no mean counts: {some(counts, 3)}."
            )
    unequal = dict.fromkeys(note for layout in layouts for note in notes.unequal_terms(layout))
    of_the_study = (text for family in study.families(plan) for text in study.warnings(family, scores))
    one_class = [text for text in of_the_study if text.startswith("Warning")]
    return [*sentences, *notes.warnings(plan, scores), *one_class, *unequal]

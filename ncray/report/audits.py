"""What a row of the tables can be broken down by: its test sets, their attributes and those groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ncray.analysis.comparability import PATIENTS
from ncray.report.scores import Scores
from ncray.scoring import names
from ncray.scoring.names import Metric
from ncray.scoring.scored import Grouping, Scored
from ncray.store.plan import Cell

MOST_GROUPS = 50  # An attribute with more is left to results.csv.


@dataclass(frozen=True)
class Audit:
    """The cells of one row that have the same images and groups in one test set."""

    example: Scored  # It has every attribute that any of the cells is audited by.
    headline: Metric
    cells: dict[str, Cell]

    @property
    def split(self) -> str:
        return self.example.split

    @property
    def attributes(self) -> dict[str, Grouping]:
        """The attribute that training sees is left out if the audit repeats it."""
        found = dict(self.example.groupings)
        if own := found.get(""):
            others = (each for key, each in found.items() if key)
            if not self.example.lists_groups or any(_is_same(own, each) for each in others):
                del found[""]
        return {key: each for key, each in found.items() if len(each.group_names) <= MOST_GROUPS}

    @property
    def group_scores(self) -> list[str]:
        """The headline if a group can have it, and then the usual scores."""
        base = self.headline.base
        own = [base] if base in names.OF_A_GROUP and f"{base}_gap" in names.GAPS else []
        usual = ["auroc"] if self.example.is_binary else ["acc"]
        at_cutoff = [] if self.example.cutoff is None else ["sensitivity", "specificity"]
        return list(dict.fromkeys([*own, *usual, *at_cutoff]))

    def size(self, attribute: str, group: str) -> str:
        def count(score: str) -> str:
            return f"{self.example.value(Metric(self.split, score, attribute, group)):,.0f}"

        return f"{count('n')}, {count('positives')} positive" if self.example.is_binary else count("n")


def audits(cells: dict[str, Cell], scores: Scores) -> Iterator[Audit]:
    """One for each test set, or several where the row's methods differ in its images or groups."""
    for split in scores.stored.test_sets:
        headline = Metric.of_predictions(next(iter(cells.values())).table_metric)._replace(split=split)
        for alike in _alike(cells, scores, split):
            examples = (next(scores.predictions(cell, split), None) for cell in alike.values())
            if example := next(filter(None, examples), None):
                samples = (scores.stored.samples(cell, split) for cell in alike.values())
                audited = {key: each for own in samples if own for key, each in own.groupings.items()}
                yield Audit(replace(example, groupings=example.groupings | audited), headline, alike)


def _alike(cells: dict[str, Cell], scores: Scores, split: str) -> list[dict[str, Cell]]:
    def fits(cell: Cell, others: dict[str, Cell]) -> bool:
        return all(scores.stored.differences(cell, other, split) <= {PATIENTS} for other in others.values())

    found: list[dict[str, Cell]] = []
    for name, cell in cells.items():
        if (own := next((others for others in found if fits(cell, others)), None)) is None:
            found.append(own := {})
        own[name] = cell
    return found


def _is_same(first: Grouping, second: Grouping) -> bool:
    return {*first.group_names.values()} == {
        *second.group_names.values()
    } and first.name.lower() == second.name

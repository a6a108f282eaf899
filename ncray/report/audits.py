"""What a row of the tables can be broken down by: its test sets, their attributes, and each one's groups."""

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

    example: Scored  # One seed's predictions, with every attribute that any of the cells is audited by.
    headline: Metric
    cells: dict[str, Cell]

    @property
    def split(self) -> str:
        return self.example.split

    @property
    def attributes(self) -> dict[str, Grouping]:
        """The attributes to show. The one that training sees is left out if the audit repeats it."""
        groupings = {key: each for key, each in self.example.groupings.items() if self.example.lists(key)}
        if of_training := groupings.get(""):
            others = (grouping for key, grouping in groupings.items() if key)
            if any(_is_same(of_training, grouping) for grouping in others):
                del groupings[""]
        return {
            key: grouping for key, grouping in groupings.items() if len(grouping.group_names) <= MOST_GROUPS
        }

    @property
    def group_scores(self) -> list[str]:
        """The scores to show by group: the headline if a group can have it, and then the usual scores."""
        base = self.headline.base
        headline = [base] if base in names.OF_A_GROUP and f"{base}_gap" in names.GAPS else []
        usual = ["auroc"] if self.example.is_binary else ["acc"]
        at_cutoff = [] if self.example.cutoff is None else ["sensitivity", "specificity"]
        return list(dict.fromkeys([*headline, *usual, *at_cutoff]))

    def size(self, attribute: str, group: str) -> str:
        """The group's number of images and, with two classes, of positives, as text."""

        def count(score: str) -> str:
            return f"{self.example.value(Metric(self.split, score, attribute, group)):,.0f}"

        return f"{count('n')}, {count('positives')} positive" if self.example.is_binary else count("n")


def audits(cells: dict[str, Cell], scores: Scores) -> Iterator[Audit]:
    """An audit for each test set, or several where the row's methods differ in its images or groups."""
    for split in scores.stored.test_sets:
        headline = Metric.of_predictions(next(iter(cells.values())).table_metric)._replace(split=split)
        for alike in _alike(cells, scores, split):
            examples = (next(scores.predictions(cell, split), None) for cell in alike.values())
            if example := next(filter(None, examples), None):
                samples = (scores.stored.samples(cell, split) for cell in alike.values())
                audited = {
                    key: grouping
                    for cell_samples in samples
                    if cell_samples
                    for key, grouping in cell_samples.groupings.items()
                }
                yield Audit(replace(example, groupings=example.groupings | audited), headline, alike)


def _alike(cells: dict[str, Cell], scores: Scores, split: str) -> list[dict[str, Cell]]:
    """Divide the cells into sets whose samples in `split` differ at most in their patients."""

    def fits(cell: Cell, others: dict[str, Cell]) -> bool:
        return all(scores.stored.differences(cell, other, split) <= {PATIENTS} for other in others.values())

    sets: list[dict[str, Cell]] = []
    for name, cell in cells.items():
        if (alike := next((others for others in sets if fits(cell, others)), None)) is None:
            sets.append(alike := {})
        alike[name] = cell
    return sets


def _is_same(first: Grouping, second: Grouping) -> bool:
    return {*first.group_names.values()} == {
        *second.group_names.values()
    } and first.name.lower() == second.name

"""What a row of the tables can be broken down by: its test sets, their attributes and those groups."""

from collections.abc import Iterator
from dataclasses import dataclass

from ncray.report.scores import Scores
from ncray.results.plan import Cell
from ncray.scoring import names
from ncray.scoring.names import Metric
from ncray.scoring.scored import Grouping, Scored

MOST_GROUPS = 50  # An attribute with more is left to results.csv.


@dataclass(frozen=True)
class Audit:
    """One row on one test set."""

    example: Scored  # All of a row's models see the same samples.
    headline: Metric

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
        own = self.headline.score.removesuffix("_gap")
        usual = ["auroc"] if self.example.is_binary else ["acc"]
        at_cutoff = [] if self.example.cutoff is None else ["sensitivity", "specificity"]
        return list(dict.fromkeys([*([own] if f"{own}_gap" in names.GAPS else []), *usual, *at_cutoff]))

    def size(self, attribute: str, group: str) -> str:
        def count(score: str) -> str:
            return f"{self.example.value(Metric(self.split, score, attribute, group)):,.0f}"

        return f"{count('n')}, {count('positives')} positive" if self.example.is_binary else count("n")


def audits(cells: dict[str, Cell], scores: Scores) -> Iterator[Audit]:
    for split in scores.stored.test_sets:
        examples = (scored for cell in cells.values() for scored in scores.predictions(cell, split))
        if example := next(examples, None):
            headline = Metric.parse(next(iter(cells.values())).table_metric)._replace(split=split)
            yield Audit(example, headline)


def _is_same(first: Grouping, second: Grouping) -> bool:
    return {*first.group_names.values()} == {
        *second.group_names.values()
    } and first.name.lower() == second.name

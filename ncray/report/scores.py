"""Looking up a cell's scores and curves, under any rule for choosing the epoch."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.analysis.frames import Frames
from ncray.analysis.intervals import Answers, Intervals, Models
from ncray.analysis.prediction_scores import Stored
from ncray.analysis.statistics import estimate
from ncray.report.document import Footnote, TableEntry
from ncray.report.footnotes import footnotes_of
from ncray.report.measures import written
from ncray.scoring.cutoffs import OperatingPoint
from ncray.scoring.names import (
    EARLY_STOP,
    FEW,
    LAST,
    SIGNS_OF_A_SHORTCUT,
    WORST_GROUP,
    Metric,
    Needs,
    direction,
    is_metric,
)
from ncray.scoring.scored import Scored
from ncray.store import privacy
from ncray.store.plan import Cell

Floats = NDArray[np.float64]
ONE_CLASS, SCARCE = "one-class", "few "


class Scores:
    """A sweep's scores, by cell. Only finished trials have scores.

    `select` and `operating_point`, if given, replace those of the sweep.
    """

    def __init__(
        self,
        results: Frames,
        select: str | None = None,
        operating_point: OperatingPoint | None = None,
        intervals: Answers | None = None,
    ) -> None:
        self.select, self.stored = select, results._stored
        if operating_point:
            self.stored = Stored(self.stored.plan, self.stored.folder, operating_point)
        self.intervals = Intervals(self.stored, intervals)
        self._results = results
        self._history, self._checksums = results.history, results._stored.checksums
        outcomes = results.results[[name for name in results.results.columns if not is_metric(name)]]
        plain = outcomes.astype(object).where(outcomes.notna(), None)
        # Each trial's row of `results`, without the metrics.
        self.outcomes: dict[str, dict[Any, Any]] = {row["trial"]: row for row in plain.to_dict("records")}
        self._rows: dict[Any, Any] = dict(self._history.groupby("trial").indices)
        self._columns: dict[str, Floats] = {}
        self._epochs: dict[tuple[str, str], int | None] = {}
        self._values: dict[tuple[object, ...], dict[int, float]] = {}

    def sources(self, cell: Cell) -> list[object]:
        """JSON values that change whenever anything about the cell's trials does."""
        trials = (self.stored.trials[key] for key in cell.trials.values() if key in self.stored.trials)
        return [[self._checksums[trial.key], self.stored.sources(trial)] for trial in trials]

    def rule(self, cell: Cell) -> str:
        """The rule that selects the cell's epoch."""
        return self.select or cell.select

    def finished(self, cell: Cell) -> dict[int, str]:
        """The keys of the cell's finished trials, by seed."""
        return {seed: key for seed, key in cell.trials.items() if self.outcomes[key]["status"] == "done"}

    def curve(self, key: str, metric: str) -> Floats:
        """The metric at every epoch from the first, with NaN where it was not measured."""
        if metric not in self._columns:
            self._columns[metric] = self._history.reindex(columns=[metric])[metric].to_numpy(float)
        return self._columns[metric][self._rows.get(key, [])]

    def epochs(self, cell: Cell, rule: str | None = None) -> dict[int, int]:
        """The epoch that the rule selects for each finished seed."""
        rule, finished = rule or self.rule(cell), self.finished(cell)
        for key in finished.values():
            if (key, rule) not in self._epochs:
                self._epochs[key, rule] = self._choose(key, rule)
        return {seed: epoch for seed, key in finished.items() if (epoch := self._epochs[key, rule])}

    def _choose(self, key: str, rule: str) -> int | None:
        outcome = self.outcomes[key]
        if rule == outcome["select"]:
            return outcome["epoch"]
        if rule in (LAST, EARLY_STOP):
            return (rule == EARLY_STOP and outcome["stop_epoch"]) or outcome["epochs_run"]
        eligible = np.flatnonzero(self.curve(key, "last_phase"))
        values = direction(rule) * self.curve(key, rule)[eligible]
        return None if np.isnan(values).all() else int(eligible[np.nanargmax(values)]) + 1

    def values(self, cell: Cell, metric: str, rule: str | None = None) -> dict[int, float]:
        """The metric at the selected epoch, for each seed that has a value."""
        asked = (metric, rule or self.rule(cell), *cell.trials.values())
        if asked not in self._values:
            by_seed = {seed: self._value(*model, metric) for seed, model in self.models(cell, rule).items()}
            self._values[asked] = {
                seed: value for seed, value in by_seed.items() if value is not None and not math.isnan(value)
            }
        return self._values[asked]

    def differences(self, cell: Cell, baseline: Cell, metric: str) -> list[float]:
        """The cell's score less the baseline's, on each seed that both have. Empty if not comparable."""
        values, baseline_values = self.values(cell, metric), self.values(baseline, metric)
        paired = [values[seed] - baseline_values[seed] for seed in values if seed in baseline_values]
        return [] if self.obstacle(cell, baseline, metric) else paired

    def obstacle(self, cell: Cell, other: Cell, metric: str) -> str | None:
        """Why the two cells' scores must not be compared, if both have some and there is a reason."""
        has_both = self.values(cell, metric) and self.values(other, metric)
        return self.stored.obstacle(cell, other, Metric.parse(metric)) if has_both else None

    def few(self, cell: Cell, metric: str, rule: str | None = None) -> list[str]:
        """What the score rests on too few of: positives, negatives, or images or samples."""
        return [f"{cell.noun}s" if kind == "images" else kind for kind in self._few(cell, metric, rule)]

    def _few(self, cell: Cell, metric: str, rule: str | None) -> list[str]:
        parts = Metric.parse(metric)
        if parts.score == WORST_GROUP and self.is_by_epoch(size := f"{parts.split}/worst_group_size"):
            return ["images"] * any(images < FEW for images in self.values(cell, size, rule).values())
        is_stored = parts.split in ("val", *self.stored.test_sets)
        return self.intervals.few(self.models(cell, rule), parts) if is_stored and direction(metric) else []

    def caveats(self, cell: Cell) -> list[str]:
        """The caveats of the cell's trials, without file names if the data is private."""
        caveats = filter(None, (self.outcomes[key]["caveat"] for key in cell.trials.values()))
        return list(map(privacy.without_file_names, caveats) if cell.private else caveats)

    def footnotes(self, *cells: Cell) -> tuple[Footnote, ...]:
        """The distinct footnotes of these cells."""
        by_cell = (footnotes_of(cell, self.caveats(cell), len(self.finished(cell))) for cell in cells)
        return tuple(dict.fromkeys(footnote for of_cell in by_cell for footnote in of_cell))

    def models(self, cell: Cell, rule: str | None = None) -> Models:
        """The key and the selected epoch of each finished seed."""
        return {seed: (cell.trials[seed], epoch) for seed, epoch in self.epochs(cell, rule).items()}

    def is_by_epoch(self, metric: str) -> bool:
        """Whether the history has the metric. Scores of stored predictions exist only at kept epochs."""
        return metric in self._history

    def all_metrics(self) -> set[str]:
        """The names of the metrics of epochs, and of the scores of stored predictions."""
        done = (self.stored.trials[key] for key, row in self.outcomes.items() if row["status"] == "done")
        added = (name for trial in done for scores in self.stored.scores(trial).values() for name in scores)
        return {
            *epoch_metrics(self._results),
            *added,
            *(cell.table_metric for cell in self.stored.plan.cells),
        }

    def lacks_predictions(self, cell: Cell, split: str) -> int:
        """The number of finished seeds that have no predictions on `split` for the epoch shown."""
        return sum(not self.stored.has(*model, split) for model in self.models(cell).values())

    def predictions(self, cell: Cell, split: str) -> Iterator[Scored]:
        """The stored predictions on `split` of each seed that has some for the epoch shown."""
        for key, epoch in self.models(cell).values():
            if scored := self.stored.scored(self.stored.trials[key], epoch, split):
                yield scored

    def _value(self, key: str, epoch: int, metric: str) -> float | None:
        if self.is_by_epoch(metric):
            return float(self.curve(key, metric)[epoch - 1])
        return self.stored.scores(self.stored.trials[key]).get(epoch, {}).get(metric)

    def entry(self, cell: Cell, metric: str, rule: str | None = None) -> TableEntry:
        """The table entry: mean ± std, with n and the reason for each seed that is missing."""
        if cell.skipped:
            return TableEntry("skipped")
        over_seeds = estimate(self.values(cell, metric, rule).values())
        shown = " ± ".join(
            written(metric, value) for value in (over_seeds.mean, over_seeds.std)[: over_seeds.n]
        )
        remarks = [self.seed_count(cell, over_seeds.n)]
        if not over_seeds.n:
            return TableEntry("–", caveat=remarks[0], estimate=over_seeds)
        remarks += [SCARCE + kind for kind in self.few(cell, metric, rule)]
        if count := self.one_class(cell, rule, metric):
            remarks.append(f"{count} {ONE_CLASS}")
        return TableEntry(
            shown, caveat=", ".join(remarks), estimate=over_seeds, footnotes=self.footnotes(cell)
        )

    def epoch_entry(self, cell: Cell, rule: str | None = None) -> TableEntry:
        """The table entry that gives the range of the seeds' selected epochs."""
        epochs = list(self.epochs(cell, rule).values())
        shown = TableEntry(span(epochs), estimate=estimate(epochs))
        return replace(shown, value="skipped") if cell.skipped else shown

    def seed_count(self, cell: Cell, n: int) -> str:
        """Text such as `n=2, 1 failed`: the number of seeds with a value, and why the others have none."""
        absent = Counter(self.outcomes[key]["status"] for key in cell.trials.values())
        absent["no value"] = absent.pop("done", 0) - n
        counts = [f"n={n}", *(f"{count} {why}" for why, count in absent.items() if count)]
        return ", ".join([*counts, "stand-in labels"] if cell.stand_in else counts)

    def one_class(self, cell: Cell, rule: str | None = None, metric: str = "test/acc") -> int:
        """The number of seeds whose model gives every image one class.

        The class is decided at the cutoff if the metric uses one, and otherwise by the largest logit.
        """
        parts = Metric.parse(metric)
        if (split := parts.split) in ("train", "time") or parts.score == "cutoff":
            return 0
        if Needs.CUTOFF in parts.facts.needs:
            # With no image called negative there is no NPV, and with none called positive no PPV.
            hits, ppv, npv = (
                self.values(cell, f"{split}/{name}", rule) for name in ("sensitivity", "ppv", "npv")
            )
            return len(hits.keys() - (ppv.keys() & npv.keys()))
        return list(self.values(cell, f"{split}/classes_predicted", rule).values()).count(1)

    def has(self, cell: Cell, metric: str) -> bool:
        """Whether any trial of the cell has the metric, at any epoch."""
        return any(np.isfinite(self.curve(key, metric)).any() for key in cell.trials.values())

    def collapse_splits(self, cells: Iterable[Cell]) -> list[str]:
        """The splits whose Neural Collapse these cells show, the leading one first.

        Under a shortcut that is test: in training, collapse onto the bias passes for collapse onto the class.
        """
        cells = list(cells)
        is_tied = any(self.has(cell, sign) for cell in cells for sign in SIGNS_OF_A_SHORTCUT)
        order = ("test", "train", "val") if is_tied else ("train", "val", "test")
        return [
            split
            for split in order
            if split == "train" or any(self.has(cell, f"{split}/nc_classes") for cell in cells)
        ]

    def is_multiclass(self, cell: Cell) -> bool:
        """Whether the task is not binary.

        Binary tasks leave out the ETF form of NC2, because two centred means always form an ETF.
        """
        return len(cell.class_names) != 2 and 2 not in self.values(cell, "train/nc_classes").values()


def epoch_metrics(results: Frames) -> set[str]:
    """The names of the metrics that epochs have, with the headlines that they will have."""
    headlines = (f"test/{cell.headline}" for cell in results._stored.plan.cells)
    return {*headlines, *filter(is_metric, results.history.columns)}


def span(counts: list[int] | list[float]) -> str:
    """The range of the counts as text, such as `3 to 5`, or one number if they are equal."""
    if not counts:
        return "–"
    return f"{min(counts):.0f} to {max(counts):.0f}" if min(counts) < max(counts) else f"{counts[0]:.0f}"

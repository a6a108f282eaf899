"""Looking up a cell's scores and curves, under any rule for choosing the epoch."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.report.document import TableEntry
from ncray.report.measures import direction, written
from ncray.results.frames import Results
from ncray.results.history import EARLY_STOP, LAST
from ncray.results.plan import Cell
from ncray.results.statistics import estimate

Floats = NDArray[np.float64]


class Scores:
    """Only finished trials have scores. If `select` is given, it replaces every cell's own rule."""

    def __init__(self, results: Results, select: str | None = None) -> None:
        self.select = select
        self._history = results.history
        outcomes = results.results[[name for name in results.results.columns if "/" not in name]]
        plain = outcomes.astype(object).where(outcomes.notna(), None)
        # This holds each trial's row of `results`, without the metrics.
        self.outcomes: dict[str, dict[Any, Any]] = {row["trial"]: row for row in plain.to_dict("records")}
        self._rows: dict[Any, Any] = dict(self._history.groupby("trial").indices)
        self._columns: dict[str, Floats] = {}
        self._epochs: dict[tuple[str, str], int | None] = {}

    def rule(self, cell: Cell) -> str:
        return self.select or cell.select

    def finished(self, cell: Cell) -> dict[int, str]:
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
        epochs = self.epochs(cell, rule).items()
        values = {seed: float(self.curve(cell.trials[seed], metric)[epoch - 1]) for seed, epoch in epochs}
        return {seed: value for seed, value in values.items() if not np.isnan(value)}

    def entry(self, cell: Cell, metric: str, rule: str | None = None) -> TableEntry:
        """The table entry: mean ± std, with n and the reason for each seed that is missing."""
        if cell.skipped:
            return TableEntry("skipped")
        found = estimate(self.values(cell, metric, rule).values())
        shown = " ± ".join(written(metric, value) for value in (found.mean, found.std)[: found.n])
        return TableEntry(shown or "–", self.seed_count(cell, found.n), estimate=found)

    def epoch_entry(self, cell: Cell, rule: str | None = None) -> TableEntry:
        epochs = list(self.epochs(cell, rule).values())
        shown = TableEntry(span(epochs), estimate=estimate(epochs))
        return replace(shown, value="skipped") if cell.skipped else shown

    def seed_count(self, cell: Cell, n: int) -> str:
        absent = Counter(self.outcomes[key]["status"] for key in cell.trials.values())
        absent["no value"] = absent.pop("done", 0) - n
        counts = [f"n={n}", *(f"{count} {why}" for why, count in absent.items() if count)]
        return ", ".join([*counts, "stand-in labels"] if cell.stand_in else counts)

    def one_class(self, cell: Cell, rule: str | None = None) -> int:
        """The number of seeds whose model predicts the same class for every test image."""
        return list(self.values(cell, "test/classes_predicted", rule).values()).count(1)

    def is_multiclass(self, cell: Cell) -> bool:
        """Binary tasks leave out the ETF form of NC2, because two centred means always form an ETF."""
        return len(cell.class_names) != 2 and 2 not in self.values(cell, "train/nc_classes").values()


def span(counts: list[int] | list[float]) -> str:
    if not counts:
        return "–"
    return f"{min(counts):.0f} to {max(counts):.0f}" if min(counts) < max(counts) else f"{counts[0]:.0f}"

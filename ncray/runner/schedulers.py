"""Cutting a search's weak candidates: one Ray Tune scheduler for each cell, and never by force.

One scheduler for the whole grid would cut hard ratios and slow starters, and can reverse a ranking of
methods. And a Ray Train trial that Tune kills may keep its workers' reservation, so the trial is asked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, MedianStoppingRule, TrialScheduler

from ncray.results.history import HIGHER_IS_BETTER
from ncray.results.output_folder import OutputFolder
from ncray.runner.specs import SchedulerSpec


@dataclass(eq=False)
class _Runner:
    """A candidate, as a scheduler sees it. It outlives any one Tuner's trial."""

    trial_id: str
    epoch: int = 0
    counted: int = 0
    """Epochs of its last phase, before which its final model does not exist."""
    best: float = -math.inf
    cut: bool = False


class SearchPruner:
    def __init__(self, contest: SchedulerSpec, out: Path) -> None:
        self._rule, self._folder = contest.rule, OutputFolder(out)
        self._scheduler = _scheduler(contest)
        self._runners = {key: _Runner(key) for key in contest.keys}
        for runner in self._runners.values():
            self._scheduler.on_trial_add(None, runner)
        # An interrupted or extended search goes on from all that has happened, in its order.
        sound = [
            key for key in contest.keys if not getattr(self._folder.trial(key).result(), "diverged", False)
        ]
        past = [(record, key) for key in sound for record in self._folder.trial(key).history()]
        for record, key in sorted(past, key=lambda pair: pair[0]["timestamp"]):
            self.on_result(
                key, record["metrics"] | {"epoch": record["epoch"], "last_phase": record["last_phase"]}
            )

    def on_result(self, key: str, report: dict[str, Any]) -> None:
        runner, value = self._runners[key], report.get(self._rule.metric)
        if report["epoch"] <= runner.epoch or runner.cut:  # a retry repeats the epochs since its checkpoint
            return
        runner.epoch = report["epoch"]
        if not report["last_phase"] or value is None:
            return
        runner.counted += 1
        runner.best = max(runner.best, value if HIGHER_IS_BETTER[self._rule.metric] else -value)
        verdict = self._scheduler.on_trial_result(
            None, runner, {"epochs": runner.counted, "best": runner.best}
        )
        if verdict == TrialScheduler.STOP and not self._folder.trial(key).is_done():
            runner.cut = True
            self._folder.trial(key).ask_to_end_at(runner.epoch)


def _scheduler(contest: SchedulerSpec) -> Any:
    rule = contest.rule
    shared: dict[str, Any] = {
        "time_attr": "epochs",
        "metric": "best",
        "mode": "max",
        "grace_period": rule.grace,
    }
    if rule.scheduler == "median":
        return MedianStoppingRule(**shared, min_time_slice=math.inf)  # type: ignore[arg-type]
    most = max(contest.epochs, rule.grace)
    return ASHAScheduler(**shared, max_t=most, reduction_factor=rule.reduction, stop_last_trials=False)


class PerSearchScheduler(FIFOScheduler):
    def __init__(self, schedulers: Sequence[SchedulerSpec], out: Path) -> None:
        super().__init__()
        self._referees: dict[str, SearchPruner] = {}
        for contest in schedulers:
            self._referees |= dict.fromkeys(contest.keys, SearchPruner(contest, out))

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        key = str(trial)  # `tuning` names a trial by its key
        if key in self._referees and "epoch" in result:
            self._referees[key].on_result(key, result)
        return TrialScheduler.CONTINUE

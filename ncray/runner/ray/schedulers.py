"""Pruning a search's weak candidates, with one Ray Tune scheduler for each search.

A single scheduler for the whole grid would prune hard ratios and slow starters, and could reverse the ranking
of methods. A candidate is asked to end and is never killed, because a Ray Train trial that Tune kills can
keep its workers reserved.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, MedianStoppingRule, TrialScheduler

from ncray.runner.specs import SchedulerSpec, scheduler_result
from ncray.scoring.names import direction
from ncray.store.output_folder import OutputFolder


@dataclass(eq=False)
class _Candidate:
    """What a Tune scheduler sees in place of Tune's own `Trial`, which lasts for one run only."""

    trial_id: str
    epoch: int = 0
    last_phase_epochs: int = 0  # Only these count, because the final model does not exist before them.
    best: float = -math.inf
    pruned: bool = False


class SearchPruner:
    """Feeds one search's epochs to a Tune scheduler, and asks the candidates that it stops to end."""

    def __init__(self, spec: SchedulerSpec, out: Path) -> None:
        self._metric, self._folder = spec.rule.metric, OutputFolder(out)
        self._scheduler = _tune_scheduler(spec)
        self._candidates = {key: _Candidate(key) for key in spec.keys}
        # A search that was interrupted or extended first replays its recorded epochs, in their order.
        past = []
        for key, candidate in self._candidates.items():
            self._scheduler.on_trial_add(None, candidate)
            result = self._folder.trial(key).result()
            if not (result and result.diverged):
                past += [(record, key) for record in self._folder.trial(key).history()]
        for record, key in sorted(past, key=lambda pair: pair[0]["timestamp"]):
            self.on_result(key, scheduler_result(record, self._metric))

    def on_result(self, key: str, result: dict[str, Any]) -> None:
        candidate, value = self._candidates[key], result.get(self._metric)
        if result["epoch"] <= candidate.epoch or candidate.pruned:  # A retry reports some epochs again.
            return
        candidate.epoch = result["epoch"]
        if not result["last_phase"] or value is None:
            return
        candidate.last_phase_epochs += 1
        candidate.best = max(candidate.best, direction(self._metric) * value)
        progress = {"epochs": candidate.last_phase_epochs, "best": candidate.best}
        decision = self._scheduler.on_trial_result(None, candidate, progress)
        if decision == TrialScheduler.STOP and not self._folder.trial(key).is_done():
            candidate.pruned = True
            self._folder.trial(key).ask_to_end_at(candidate.epoch)


def _tune_scheduler(spec: SchedulerSpec) -> Any:
    rule = spec.rule
    shared: dict[str, Any] = {"time_attr": "epochs", "metric": "best", "grace_period": rule.grace}
    if rule.scheduler == "median":
        return MedianStoppingRule(**shared, mode="max", min_time_slice=math.inf)  # type: ignore[arg-type]
    shared["max_t"] = max(spec.epochs, rule.grace)
    return ASHAScheduler(**shared, mode="max", reduction_factor=rule.reduction, stop_last_trials=False)


def pruners_by_key(specs: Sequence[SchedulerSpec], out: Path) -> dict[str, SearchPruner]:
    """Make a pruner for each search, and return them by the keys of their candidates."""
    pruners = [SearchPruner(spec, out) for spec in specs]
    return {key: pruner for spec, pruner in zip(specs, pruners, strict=True) for key in spec.keys}


class PerSearchScheduler(FIFOScheduler):
    """Passes each result to the pruner of its search. It never has Tune stop a trial."""

    def __init__(self, specs: Sequence[SchedulerSpec], out: Path) -> None:
        super().__init__()
        self._pruners = pruners_by_key(specs, out)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        key = str(trial)  # `tuner.py` names each Tune trial by its key.
        if key in self._pruners and "epoch" in result:
            self._pruners[key].on_result(key, result)
        return TrialScheduler.CONTINUE

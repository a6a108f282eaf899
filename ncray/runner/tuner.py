"""Scheduling trials with Ray Tune.

Every run makes a new Tuner for the trials whose folders hold no result. `Tuner.restore` is not used, because
it cannot extend a grid, and after a crash it trains finished trials again.
"""

import os
import pickle
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from ncray.core.errors import first_line
from ncray.runner.schedulers import PerSearchScheduler
from ncray.runner.setbacks import is_put_off
from ncray.runner.specs import ExperimentSpec, TrialSpec
from ncray.runner.trainables import train_trainable, tune_trainable

# A Ray Train trial's driver runs on the head. There it takes no worker's CPU, and outlives spot nodes.
_ON_THE_HEAD = {"node:__internal_head__": 0.001}


def run_group(specs: Sequence[TrialSpec], experiment: ExperimentSpec, real_gpus: bool) -> None:
    """Run trials of equal resources. In a mixed group, small trials would keep large ones from starting."""
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # The trial folders already hold every metric.
    resources, keys = specs[0].resources, {spec.key for spec in specs}
    storage = str(experiment.storage / uuid.uuid4().hex)  # Ray Train would resume from an earlier round's.
    schedulers = [scheduler for scheduler in experiment.schedulers if keys.intersection(scheduler.keys)]
    if resources.ray_train:
        trainable, bundle, retries = train_trainable, _ON_THE_HEAD, 0  # Ray Train does its own retries.
    else:
        trainable, bundle, retries = tune_trainable, resources.per_worker, resources.retries
    # The specs are passed as JSON text, so that Tune does not look for its own keywords in the settings.
    grid = tune.grid_search([spec.model_dump_json() for spec in specs])
    tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([dict(bundle)])),
        param_space={"spec": grid, "storage": storage, "real_gpus": real_gpus},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=resources.trials_at_once(experiment.cluster),
            scheduler=PerSearchScheduler(schedulers, specs[0].out),
            reuse_actors=not specs[0].cell.plugins,  # A plug-in can change its process for good.
            trial_name_creator=_key,
            trial_dirname_creator=_key,
        ),
        run_config=tune.RunConfig(
            storage_path=storage,
            callbacks=[_RecordFailures()],
            failure_config=tune.FailureConfig(max_failures=retries),
            verbose=0,
        ),
    ).fit()


def _spec(trial: Trial) -> TrialSpec:
    return TrialSpec.model_validate_json(trial.config["spec"])


def _key(trial: Trial) -> str:
    return _spec(trial).key


class _RecordFailures(tune.Callback):
    """Records a trial's failure after its last retry. A worker that was killed cannot do that itself."""

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        spec = _spec(trial)
        folder = spec.folder
        try:
            if folder.result() is None and not is_put_off(spec):
                folder.fail(*_cause(trial))
        except Exception as failure:  # An exception in a callback would end the whole sweep.
            print(f"cannot record the failure of {folder.path}: {failure}")


def _cause(trial: Trial) -> tuple[str, str]:
    """The error in one line, and in full. `Trial.get_error` reads a copy that Tune may not have made yet."""
    details = re.sub(r"\x1b\[\d+m", "", Path(trial.error_file).read_text(errors="replace"))
    if not trial.pickled_error_file:
        return details.strip().splitlines()[-1], details
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes())  # Tune wrote it, in this process.
    while True:  # Ray and Ray Train each wrap the worker's exception in their own.
        wrapped = [getattr(error, "cause", None), *getattr(error, "worker_failures", {}).values()]
        if not any(wrapped):
            return first_line(error), details
        error = next(filter(None, wrapped))

"""Ray Tune schedules the trials.

Each run makes a fresh Tuner for what is left, and the trial folders say what that is. `Tuner.restore`
cannot extend a grid, and after a crash it trains finished trials again.
"""

import os
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from ncray.runner import trainables
from ncray.runner.schedulers import PerSearchScheduler
from ncray.runner.specs import ExperimentSpec, TrialSpec

_ON_THE_HEAD = {"node:__internal_head__": 0.001}
"""What a Ray Train trial's driver reserves. It takes no CPU from its workers, and outlives a spot machine."""


def run_jobs(jobs: Sequence[TrialSpec], order: ExperimentSpec, real_gpus: bool) -> None:
    """The jobs have equal needs. Among unequal ones, small trials would starve those of Ray Train."""
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # the trial folders hold the same
    needs, storage, keys = jobs[0].needs, str(order.storage), {job.key for job in jobs}
    schedulers = [contest for contest in order.schedulers if keys.intersection(contest.keys)]
    if needs.ray_train:
        trainable, bundle, retries = trainables.train_trainable, _ON_THE_HEAD, 0  # Train retries
    else:
        trainable, bundle, retries = trainables.tune_trainable, needs.of_one_worker, needs.retries
    tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([dict(bundle)])),
        # As text, so that Tune does not search the settings for its own keywords.
        param_space={
            "job": tune.grid_search([job.model_dump_json() for job in jobs]),
            "storage": storage,
            "real_gpus": real_gpus,
        },
        tune_config=tune.TuneConfig(
            max_concurrent_trials=needs.trials_at_once(order.pool),
            scheduler=PerSearchScheduler(schedulers, jobs[0].out),
            reuse_actors=True,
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


def _job(trial: Trial) -> TrialSpec:
    return TrialSpec.model_validate_json(trial.config["job"])


def _key(trial: Trial) -> str:
    return _job(trial).key


class _RecordFailures(tune.Callback):
    """Records the trials whose retries are spent. A killed worker cannot do that itself."""

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        folder = _job(trial).folder
        try:
            if not folder.is_done():
                folder.fail(*_cause(trial))
        except Exception as failure:  # an exception here would end the whole sweep
            print(f"cannot record the failure of {folder.path}: {failure}")


def _cause(trial: Trial) -> tuple[str, str]:
    """In one line, and in full. `Trial.get_error` reads a copy that Tune may not have made yet."""
    details = re.sub(r"\x1b\[\d+m", "", Path(trial.error_file).read_text(errors="replace"))
    if not trial.pickled_error_file:
        return details.strip().splitlines()[-1], details
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes())  # Tune wrote it, in this process
    while inner := getattr(error, "cause", None) or next(
        iter(getattr(error, "worker_failures", {}).values()), None
    ):
        error = inner
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}", details

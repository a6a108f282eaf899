"""Ray Tune schedules the trials.

Each run makes a fresh Tuner for what is left, and the trial folders say what that is. `Tuner.restore`
cannot extend a grid, and after a crash it trains finished trials again.
"""

import os
from collections.abc import Sequence
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from ncray.engine import executors
from ncray.engine.jobs import Job

TRIAL_SLOT = "trial_slot"
"""What a Ray Train trial's driver reserves. A CPU would be one that its workers need."""


def run_jobs(jobs: Sequence[Job], at_once: int, storage: str) -> None:
    """The jobs have equal needs. Among unequal ones, small trials would starve those of Ray Train."""
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # the trial folders hold the same
    needs = jobs[0].needs
    if needs.ray_train:
        trainable, bundle, retries = executors.under_ray_train, {TRIAL_SLOT: 1.0}, 0  # Train retries
    else:
        bundle = {"CPU": needs.cpus_per_worker, "GPU": needs.gpus_per_worker}
        trainable, retries = executors.in_actor, executors.RETRIES
    tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
        # As text, so that Tune does not search the settings for its own keywords.
        param_space={"job": tune.grid_search([job.model_dump_json() for job in jobs]), "storage": storage},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=at_once,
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


def _job(trial: Trial) -> Job:
    return Job.model_validate_json(trial.config["job"])


def _key(trial: Trial) -> str:
    return _job(trial).key


class _RecordFailures(tune.Callback):
    """Records the trials whose retries are spent. A killed worker cannot do that itself."""

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        folder = _job(trial).folder
        error = trial.get_pickled_error()
        details = str(trial.get_error() or error or "Ray gave no cause")
        try:
            if not folder.is_done():
                folder.fail(_in_one_line(error), details)
        except OSError as failure:  # an exception here would end the whole sweep
            print(f"cannot record the failure of {folder.path}: {failure}\n{details}")


def _in_one_line(error: BaseException | None) -> str:
    while inner := getattr(error, "cause", None) or next(
        iter(getattr(error, "worker_failures", {}).values()), None
    ):
        error = inner
    lines = str(error or "").strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else "a worker died, perhaps for lack of memory"

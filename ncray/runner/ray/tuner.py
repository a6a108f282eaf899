"""Running trials with Ray Tune, and under it with Ray Train.

Every run makes a new Tuner for the trials whose folders hold no result. `Tuner.restore` is not used, because
it cannot extend a grid, and after a crash it trains finished trials again. So Ray gets no checkpoints.

torch is imported inside the functions, because Ray also loads this module in processes that never train.
"""

import os
import pickle
import re
import traceback
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from ncray.core.errors import first_line
from ncray.runner.placement.devices import free_gpu_memory, gpu_is_real
from ncray.runner.placement.fallback import is_put_off
from ncray.runner.ray.schedulers import PerSearchScheduler
from ncray.runner.ray.start_up import import_training
from ncray.runner.specs import ExperimentSpec, TrialSpec, scheduler_result
from ncray.runner.watchdog import Watchdog
from ncray.store.progress import stall_warning

# A Ray Train trial's driver runs on the head. There it takes no worker's CPU, and outlives spot nodes.
_ON_THE_HEAD = {"node:__internal_head__": 0.001}
_MOST_PREEMPTIONS = 100  # Ray Train counts these apart from failures, and by default has no limit.


def run_group(specs: Sequence[TrialSpec], experiment: ExperimentSpec, real_gpus: bool) -> None:
    """Run trials of equal resources. In a mixed group, small trials would keep large ones from starting."""
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # The trial folders already hold every metric.
    resources, keys = specs[0].resources, {spec.key for spec in specs}
    storage = str(experiment.storage / uuid.uuid4().hex)  # Ray Train would resume from an earlier round's.
    schedulers = [scheduler for scheduler in experiment.schedulers if keys.intersection(scheduler.keys)]
    # Ray Train does its own retries.
    trainable, retries = (train_trainable, 0) if resources.ray_train else (tune_trainable, resources.retries)
    # The specs are passed as JSON text, so that Tune does not look for its own keywords in the settings.
    grid = tune.grid_search([spec.model_dump_json() for spec in specs])
    tune.Tuner(
        tune.with_resources(trainable, _reservation(specs, experiment)),
        param_space={"spec": grid, "storage": storage, "real_gpus": real_gpus},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=resources.trials_at_once(experiment.cluster),
            scheduler=PerSearchScheduler(schedulers, specs[0].out),
            reuse_actors=not specs[0].cell.all_plugins,  # A plug-in can change its process for good.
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


def _reservation(
    specs: Sequence[TrialSpec], experiment: ExperimentSpec
) -> Callable[[dict[str, Any]], tune.PlacementGroupFactory]:
    """Return the function that tells Tune what a trial of this group reserves."""
    resources, larger = specs[0].resources, {}
    if all(spec.cell.settings["resources"]["gpus_per_worker"] == "auto" for spec in specs):
        spread = resources.spread(len(specs), experiment.cluster.total.gpus)
        larger = {spec.key: own for spec, own in zip(specs, spread, strict=True) if own != resources}

    def reservation(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        own = larger.get(TrialSpec.model_validate_json(config["spec"]).key, resources)
        return tune.PlacementGroupFactory([dict(_ON_THE_HEAD if own.ray_train else own.per_worker)])

    return reservation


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
    """Return a failed trial's error in one line, and in full.

    `Trial.get_error` is not used, because it reads a copy that Tune may not have made yet.
    """
    details = re.sub(r"\x1b\[\d+m", "", Path(trial.error_file).read_text(errors="replace"))
    if not trial.pickled_error_file:
        return details.strip().splitlines()[-1], details
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes())  # Tune wrote it, in this process.
    while True:  # Ray and Ray Train each wrap the worker's exception in their own.
        wrapped = [getattr(error, "cause", None), *getattr(error, "worker_failures", {}).values()]
        if not any(wrapped):
            return first_line(error), details
        error = next(filter(None, wrapped))


def tune_trainable(config: dict[str, Any]) -> None:
    """Train on one worker, in a Tune actor that the next trial reuses. Ray Train is much slower to start."""
    spec = TrialSpec.model_validate_json(config["spec"])
    on_gpu = spec.resources.gpus_per_worker and gpu_is_real()
    _train(spec, "cuda" if on_gpu else "cpu", tune.report)
    if on_gpu:
        free_gpu_memory()


def train_trainable(config: dict[str, Any]) -> None:
    """Have Ray Train start the workers and their process group, with NCCL on GPUs and gloo on CPUs."""
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.2"  # Train accepts one report per health check.
    from ray import train
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.config import FailureConfig
    from ray.tune.integration.ray_train import TuneReportCallback

    from ncray.runner.ray.process_group import PreparedTorchConfig

    spec = TrialSpec.model_validate_json(config["spec"])
    workers, gpus = spec.resources.workers, spec.resources.gpus_per_worker
    if spec.is_asked_to_stop() or is_put_off(spec):
        return
    failures = FailureConfig(max_failures=spec.resources.retries, max_preemption_failures=_MOST_PREEMPTIONS)
    # Left alone, Train would choose NCCL even for GPUs that exist only in Ray's settings.
    backend = "nccl" if gpus and config["real_gpus"] else "gloo"
    TorchTrainer(
        _train_loop_per_worker,
        train_loop_config=config,
        torch_config=PreparedTorchConfig(backend=backend, spec=config["spec"]),
        scaling_config=train.ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker=spec.resources.per_worker
        ),
        run_config=train.RunConfig(
            name=spec.key,
            storage_path=config["storage"],
            callbacks=[TuneReportCallback()],  # type: ignore[list-item]
            failure_config=failures,
        ),
    ).fit()


def _train_loop_per_worker(config: dict[str, Any]) -> None:
    from ray import train
    from ray.train.torch import get_device

    spec = TrialSpec.model_validate_json(config["spec"])
    _train(spec, get_device() if spec.resources.gpus_per_worker and gpu_is_real() else "cpu", train.report)


def _train(spec: TrialSpec, device: Any, report: Callable[[dict[str, Any]], None]) -> None:
    import_training(spec)
    import torch

    from ncray.core.distributed import DistributedContext
    from ncray.runner import worker
    from ncray.runner.torch_options import dedicate_to_training
    from ncray.training.plugins.loader import plugin_fault
    from ncray.training.plugins.source import PluginCode

    def on_epoch(record: Any) -> None:
        report(scheduler_result(record, spec.metric))

    def on_stall(watchdog: Watchdog) -> None:
        if watchdog.is_hopeless:
            hint = "If it was only slow, raise resources.stall_seconds."
            spec.folder.fail(f"{stall_warning(watchdog.pulse)}. {hint}", watchdog.stack())
            os._exit(1)  # Nothing gentler reaches a process that waits inside a driver or a library.

    spec.require_shared_storage()
    dedicate_to_training(spec.resources.threads)
    context = DistributedContext.of_process_group if spec.resources.ray_train else DistributedContext
    plugins = PluginCode.from_copies(spec.out, spec.cell.all_plugins)
    try:
        worker.train(spec, plugins, context(torch.device(device)), on_epoch, spec.is_asked_to_stop, on_stall)
    except Exception as error:
        fault = plugin_fault(error, plugins)
        if fault:  # Once the failure is recorded, a retry skips the trial and does not meet the bug again.
            hint = "To debug the plug-in, run with --in-process."
            spec.folder.fail(f"{fault.rstrip('.')}. {hint}", traceback.format_exc())
        if not fault or spec.resources.workers > 1:  # Other workers would otherwise wait for ever.
            raise

"""The two ways that Tune runs the one loop. Either way Ray gets only what it schedules by, never checkpoints.

Imports wait until they are needed: Ray loads this module in processes that have no use for torch.
"""

import gc
import os
from collections.abc import Callable
from typing import Any

from ray import tune

from ncray.results.history import Epoch
from ncray.runner.devices import gpu_is_real
from ncray.runner.specs import TrialSpec

_MOST_PREEMPTIONS = 100  # which Ray Train counts apart, and by default without a limit


def tune_trainable(config: dict[str, Any]) -> None:
    """One worker, in a Tune actor that the next trial reuses. Ray Train takes half a minute to start."""
    import torch

    job = TrialSpec.model_validate_json(config["job"])
    on_gpu = job.needs.gpus_per_worker and gpu_is_real()
    _train(job, "cuda" if on_gpu else "cpu", tune.report)
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()


def train_trainable(config: dict[str, Any]) -> None:
    """Ray Train starts the workers and joins them, by NCCL on GPUs and by gloo on CPUs."""
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.2"  # Train takes one report a check
    from ray import train
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.v2.api.config import FailureConfig
    from ray.tune.integration.ray_train import TuneReportCallback

    job = TrialSpec.model_validate_json(config["job"])
    needs = job.needs
    if job.is_asked_to_stop():
        return
    failures = FailureConfig(max_failures=needs.retries, max_preemption_failures=_MOST_PREEMPTIONS)
    TorchTrainer(
        _train_worker,
        train_loop_config=config,
        # Train would choose NCCL by the reservation alone.
        torch_config=TorchConfig(backend="nccl" if needs.gpus_per_worker and config["real_gpus"] else "gloo"),
        scaling_config=train.ScalingConfig(
            num_workers=needs.workers,
            use_gpu=needs.gpus_per_worker > 0,
            resources_per_worker=needs.of_one_worker,
        ),
        run_config=train.RunConfig(
            name=job.key,
            storage_path=config["storage"],
            callbacks=[TuneReportCallback()],  # type: ignore[list-item]
            failure_config=failures,
        ),
    ).fit()


def _train_worker(config: dict[str, Any]) -> None:
    from ray import train
    from ray.train.torch import get_device

    job = TrialSpec.model_validate_json(config["job"])
    _train(job, get_device() if job.needs.gpus_per_worker and gpu_is_real() else "cpu", train.report)


def _train(job: TrialSpec, device: Any, report: Callable[[dict[str, Any]], None]) -> None:
    import torch

    from ncray.core.distributed import DistributedContext
    from ncray.training.loop import run_trial
    from ncray.training.plugin_code import PluginCode
    from ncray.training.plugins import load_plugins
    from ncray.training.process import dedicate_to_training
    from ncray.training.settings import Settings

    def report_epoch(record: Epoch) -> None:
        judged = {name: value for name, value in record["metrics"].items() if name == job.metric}
        report(judged | {"epoch": record["epoch"], "last_phase": record["last_phase"]})

    job.require_shared_storage()
    dedicate_to_training(threads=max(1, int(job.needs.cpus_per_worker)))
    device = torch.device(device)
    dist = DistributedContext.of_process_group(device) if job.needs.ray_train else DistributedContext(device)
    settings = Settings.model_validate(job.settings)
    with load_plugins([PluginCode.from_copy(job.out, place) for place in job.plugins]):
        locations = job.locations_on_this_node()
        run_trial(
            settings,
            job.seed,
            job.folder,
            locations,
            dist,
            report_epoch,
            job.fingerprint,
            job.is_asked_to_stop,
            job.candidate,
        )

"""The two functions that Ray Tune runs as trials. Neither gives Ray a checkpoint: those stay in OUT.

torch is imported inside the functions, because Ray also loads this module in processes that never train.
"""

import os
import traceback
from collections.abc import Callable
from typing import Any

from ray import tune

from ncray.results.progress import stall_warning
from ncray.runner.devices import free_gpu_memory, gpu_is_real
from ncray.runner.setbacks import is_put_off
from ncray.runner.specs import TrialSpec, scheduler_result
from ncray.runner.watchdog import Watchdog

_MOST_PREEMPTIONS = 100  # Ray Train counts these apart from failures, and by default has no limit.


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

    from ncray.runner.process_group import PreparedTorchConfig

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
    import torch

    from ncray.core.distributed import DistributedContext
    from ncray.runner import worker
    from ncray.training.plugin_code import PluginCode
    from ncray.training.plugins import plugin_fault
    from ncray.training.process import dedicate_to_training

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
    plugins = PluginCode.from_copies(spec.out, spec.cell.plugins)
    try:
        worker.train(spec, plugins, context(torch.device(device)), on_epoch, spec.is_asked_to_stop, on_stall)
    except Exception as error:
        fault = plugin_fault(error, plugins)
        if fault:  # Once the failure is recorded, a retry skips the trial and does not meet the bug again.
            hint = "To debug the plug-in, run with --in-process."
            spec.folder.fail(f"{fault.rstrip('.')}. {hint}", traceback.format_exc())
        if not fault or spec.resources.workers > 1:  # Other workers would otherwise wait for ever.
            raise

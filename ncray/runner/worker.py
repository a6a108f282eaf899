"""Running one trial on a worker. Both runners call `train`, so they write the same files and numbers."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

import torch

from ncray.config.trial import Settings
from ncray.core import heartbeat
from ncray.core.distributed import DistributedContext
from ncray.core.errors import Diverged, TrialError, is_out_of_gpu_memory
from ncray.core.files import is_disk_full
from ncray.core.locations import Locations
from ncray.data.splits import Data
from ncray.runner.placement import fallback
from ncray.runner.placement.devices import free_gpu_memory
from ncray.runner.specs import TrialSpec
from ncray.runner.watchdog import Watchdog
from ncray.store.history import Epoch
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.store.trial_folder import DISK_FULL
from ncray.sweep.fingerprints import InputCache
from ncray.training import gpu
from ncray.training.build import OtherData, planned_data
from ncray.training.guessing import guessed_bias
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from ncray.training.rng import seed_globally
from ncray.training.trainer import EpochCallback, Trainer, Worker


def train(
    spec: TrialSpec,
    plugins: Sequence[PluginCode],
    dist: DistributedContext,
    on_epoch: EpochCallback,
    should_stop: Callable[[], bool],
    on_stall: Callable[[Watchdog], None] = lambda watchdog: None,
) -> None:
    """Run the trial with its plug-ins loaded, under a watchdog. Raises `PutOff` after a GPU's fault."""
    watchdog = Watchdog(spec.folder, spec.cell.settings["resources"]["stall_seconds"], on_stall)

    def must_stop() -> bool:
        return should_stop() or fallback.is_put_off(spec)

    def after_epoch(record: Epoch) -> None:
        watchdog.on_epoch(record)
        on_epoch(record)

    locations = spec.locations_on_this_node()
    worker = Worker(dist, after_epoch, must_stop, spec.fallback, locations.cache, spec.inputs_on_host)
    seed_globally(spec.trial.seed, "import")  # A plug-in may draw as it is imported.
    in_no_key = {*spec.cell.measure_plugins} - {*spec.cell.plugins}
    try:
        with watchdog.watching() if dist.is_rank_zero else nullcontext(), load_plugins(plugins, in_no_key):
            run_trial(spec.trial, OutputFolder(spec.out), locations, worker)
    except Exception as error:
        fallback.put_off_after(error, spec)
        if spec.inputs_on_host and is_out_of_gpu_memory(error):
            raise torch.OutOfMemoryError(
                f"a batch of {spec.cell.settings['train']['batch_size']} does not fit into the GPU's free "
                "memory. Lower train.batch_size, or split the batch with more resources.workers."
            ) from error
        raise


def run_trial(trial: Trial, out: OutputFolder, locations: Locations, worker: Worker) -> None:
    """Load the trial's data, get any bias guesser, and train the method. Call this on every worker.

    A `TrialError` is recorded as the trial's result. Other errors are raised, so that the trial is retried.
    """
    settings, folder, dist = Settings.model_validate(trial.cell.settings), out.trial(trial.key), worker.dist
    with folder.claim() if dist.is_rank_zero else nullcontext():
        if dist.broadcast_object(folder.result() is not None or worker.should_stop()):
            return
        try:
            data = _unchanged_data(trial, locations, dist)
            with gpu.determinism(settings.resources.deterministic and dist.device.type == "cuda"):
                guessed = None
                if trial.guesser:
                    guessed = guessed_bias(settings, trial.seed, data, out.guesser(trial.guesser), worker)
                    if guessed is None:
                        return
                    if dist.device.type == "cuda":
                        free_gpu_memory()  # The guesser's splits would crowd out the trial's own.
                Trainer(settings, trial.seed, data, folder, worker, guessed, trial.cell.candidate).run()
        except TrialError as error:
            if dist.is_rank_zero:
                folder.fail(str(error), details=str(error), diverged=isinstance(error, Diverged))
        except OSError as error:
            if is_disk_full(error):
                folder.fail(DISK_FULL, details=str(error))
            raise


def _unchanged_data(trial: Trial, locations: Locations, dist: DistributedContext) -> Data:
    """Load the trial's data, and raise `TrialError` unless every worker has the planned data and weights."""
    data = None
    with suppress(OtherData):
        data = planned_data(trial, locations)
    heartbeat.beat()
    differs = torch.tensor(
        int(data is None or not _has_planned_weights(trial, locations)), device=dist.device
    )
    # All workers must give up together, or some would wait for ever.
    if dist.all_reduce(differs) or data is None:
        raise TrialError(
            "the data or the pretrained weights have changed since the sweep was started, "
            "or differ between nodes"
        )
    return data


def _has_planned_weights(trial: Trial, locations: Locations) -> bool:
    """Whether the pretrained weights are those in the trial's key. Missing ones are downloaded first."""
    cell, inputs = trial.cell, InputCache(locations, prepare=True)
    return not cell.weights or inputs.weights(cell.settings, cell.input_width).fingerprint == cell.weights


def prepare_inputs(trial: Trial, locations: Locations) -> None:
    """Download, decode and generate what the trial reads. Raises `OtherData` if that differs from the plan's.

    The plug-ins of its dataset and its weights must be loaded.
    """
    for split in planned_data(trial, locations).splits.values():
        split.inputs()
    _has_planned_weights(trial, locations)


def fill_cache(spec: TrialSpec) -> None:
    """Call `prepare_inputs` on this node, with no more plug-ins than it needs."""
    cell = spec.cell
    # Importing a plug-in can change the process, so none is imported twice without need.
    plugins = cell.plugins if "dataset" in cell.plugin_kinds or cell.weights else []
    with load_plugins(PluginCode.from_copies(spec.out, plugins)):
        prepare_inputs(spec.trial, spec.locations_on_this_node())

"""Training one `TrialSpec`. Both runners call this, so they write the same files and numbers."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from ncray.core.distributed import DistributedContext
from ncray.data import DATASETS
from ncray.data.table import Data
from ncray.results.history import Epoch
from ncray.results.output_folder import OutputFolder
from ncray.runner import setbacks
from ncray.runner.specs import TrialSpec
from ncray.runner.watchdog import Watchdog
from ncray.sweep.inputs import InputCache
from ncray.training.generators import seed_globally
from ncray.training.loop import EpochCallback, names_in
from ncray.training.plugin_code import PluginCode
from ncray.training.plugins import load_plugins
from ncray.training.settings import Settings
from ncray.training.trial import run_trial


def fill_cache(spec: TrialSpec) -> None:
    """Download, decode and generate what the trial reads, before other workers can time out on it."""
    settings, locations = Settings.model_validate(spec.settings), spec.locations_on_this_node()
    # Importing a plug-in can change the process, so none is imported twice without need.
    plugins = spec.plugins if spec.is_dataset_a_plugin or spec.weights else []
    # The trial meets any fault again, and knows how to report it.
    with suppress(Exception), load_plugins(PluginCode.from_copies(spec.out, plugins)):
        dataset = DATASETS.build(settings.dataset, locations)
        for split in dataset.load(settings.bias_ratio, spec.seed, settings.train.stored_size).splits.values():
            split.images()
        if spec.weights:
            InputCache(locations, prepare=True).weights(spec.settings)


def train(
    spec: TrialSpec,
    plugins: Sequence[PluginCode],
    dist: DistributedContext,
    on_epoch: EpochCallback,
    should_stop: Callable[[], bool],
    on_stall: Callable[[Watchdog], None] = lambda watchdog: None,
) -> None:
    """Raises `PutOff` after a setback."""
    settings, locations = Settings.model_validate(spec.settings), spec.locations_on_this_node()
    watchdog = Watchdog(spec.folder, settings.resources.stall_seconds, on_stall)

    def must_stop() -> bool:
        return should_stop() or setbacks.is_put_off(spec)

    def after_epoch(record: Epoch) -> None:
        watchdog.on_epoch(record)
        on_epoch(record)

    def is_planned(data: Data) -> bool:
        inputs = InputCache(locations, prepare=True)
        weights = spec.weights and inputs.weights(spec.settings).fingerprint
        return (data.fingerprint, names_in(data), weights) == (spec.fingerprint, spec.names, spec.weights)

    trial = (settings, spec.seed, spec.folder, locations)
    guesser = OutputFolder(spec.out).guesser(spec.guesser) if spec.guesser else None
    seed_globally(spec.seed, "import")  # A plug-in may draw as it is imported.
    try:
        with watchdog.watching() if dist.is_rank_zero else nullcontext(), load_plugins(plugins):
            run_trial(
                *trial, dist, after_epoch, is_planned, must_stop, spec.candidate, spec.fallback, guesser
            )
    except Exception as error:
        setbacks.put_off_after(error, spec)
        raise

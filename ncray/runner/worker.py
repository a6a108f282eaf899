"""Training one `TrialSpec`. Both runners call this, so they write the same files and numbers."""

from collections.abc import Callable, Sequence

from ncray.core.distributed import DistributedContext
from ncray.runner import setbacks
from ncray.runner.specs import TrialSpec
from ncray.training.loop import EpochCallback, run_trial
from ncray.training.plugin_code import PluginCode
from ncray.training.plugins import load_plugins
from ncray.training.settings import Settings


def train(
    spec: TrialSpec,
    plugins: Sequence[PluginCode],
    dist: DistributedContext,
    on_epoch: EpochCallback,
    should_stop: Callable[[], bool],
) -> None:
    """Raises `PutOff` after a setback."""

    def must_stop() -> bool:
        return should_stop() or setbacks.is_put_off(spec)

    trial = (Settings.model_validate(spec.settings), spec.seed, spec.folder, spec.locations_on_this_node())
    try:
        with load_plugins(plugins):
            run_trial(*trial, dist, on_epoch, spec.fingerprint, must_stop, spec.candidate, spec.fallback)
    except Exception as error:
        setbacks.put_off_after(error, spec)
        raise

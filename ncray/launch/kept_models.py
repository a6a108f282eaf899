"""Running the models that finished trials kept, on this machine's GPU if it has one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray

from ncray.core.distributed import DistributedContext
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.precision import allow_tf32
from ncray.core.processes import cpu_count
from ncray.data.batches import BatchSource
from ncray.data.table import Split
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Trial
from ncray.results.trial_state import TrialState
from ncray.runner.torch_options import like_a_ray_worker
from ncray.training.evaluation import logits_of
from ncray.training.trained import Restored, restored

OTHER_SCORES = "the kept weights do not give the recorded test scores"


def finished(trials: Iterable[Trial], folder: OutputFolder) -> Iterator[TrialState]:
    states = (TrialState.read(trial, folder) for trial in trials)
    return (state for state in states if state.status == "done")


def kept_stages(folder: OutputFolder, trial: Trial) -> list[bool]:
    """For each file of weights, whether it is of the early-stopping epoch."""
    own = folder.trial(trial.key)
    stages = [early for early, path in enumerate((own.weights, own.stop_weights)) if path.is_file()]
    if not stages:
        raise InputError("there are no weights in this folder")
    return list(map(bool, stages))


@contextmanager
def kept_model(folder: OutputFolder, trial: Trial, locations: Locations, early: bool) -> Iterator[Restored]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with like_a_ray_worker(cpu_count(), device):
        if device.type == "cuda":
            allow_tf32(False)
        with restored(
            folder, trial, locations, early, prepare=True, dist=DistributedContext(device)
        ) as model:
            yield model


def logits(model: Restored, split: Split) -> NDArray[Any]:
    setup = model.method.setup
    return logits_of(model.method, BatchSource(split, setup.spec, setup.settings, setup.dist))

"""Running one trial: its data is loaded and checked, its bias guesser is trained, and then its method."""

import contextlib
from collections.abc import Callable

import torch

from ncray.core import heartbeat
from ncray.core.distributed import DistributedContext
from ncray.core.errors import Diverged, TrialError
from ncray.core.files import is_disk_full
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.table import Data
from ncray.results.trial_folder import DISK_FULL, TrialFolder
from ncray.training import gpu
from ncray.training.guessing import guessed_bias
from ncray.training.loop import EpochCallback, Trainer
from ncray.training.settings import Settings


def run_trial(
    settings: Settings,
    seed: int,
    folder: TrialFolder,
    locations: Locations,
    dist: DistributedContext,
    on_epoch: EpochCallback,
    is_planned: Callable[[Data], bool] = lambda data: True,
    should_stop: Callable[[], bool] = lambda: False,
    candidate: bool = False,
    fallback: str | None = None,
    guesser: TrialFolder | None = None,
) -> None:
    """Call this on every worker. It records a `TrialError` as final, and raises other errors for a retry.

    `is_planned` says whether the data, and whatever else the trial reads, is what its key was made from.
    `fallback` says how a speed-up failed in an earlier attempt. If it is given, none is used.
    `guesser` is the folder that trials with the same bias guesser share. Without it, the trial has its own.
    """
    with folder.claim() if dist.is_rank_zero else contextlib.nullcontext():
        if dist.broadcast_object(folder.result() is not None or should_stop()):
            return
        try:
            data = DATASETS.build(settings.dataset, locations).load(
                settings.bias_ratio, seed, settings.train.stored_size
            )
            heartbeat.beat()
            differs = torch.tensor(int(not is_planned(data)), device=dist.device)
            if dist.all_reduce(differs):  # All workers must give up together, or some would wait for ever.
                raise TrialError(
                    "the data or the pretrained weights have changed since the sweep was started, "
                    "or differ between nodes"
                )
            with gpu.determinism(settings.resources.deterministic and dist.device.type == "cuda"):
                guessed, cache = None, locations.cache
                if settings.guesser:
                    guesser = guesser or TrialFolder(folder.path / "guesser")
                    guessed = guessed_bias(settings, seed, data, guesser, dist, should_stop, fallback, cache)
                    if guessed is None:
                        return
                trainer = Trainer(settings, seed, data, folder, dist, candidate, fallback, cache, guessed)
                trainer.run(on_epoch, should_stop)
        except TrialError as error:
            if dist.is_rank_zero:
                folder.fail(str(error), details=str(error), diverged=isinstance(error, Diverged))
        except OSError as error:
            if is_disk_full(error):
                folder.fail(DISK_FULL, details=str(error))
            raise

"""Giving finished trials the predictions that they lack, from their kept weights. Nothing is trained."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from ncray.core.distributed import DistributedContext
from ncray.core.errors import InputError, Stopped, first_line
from ncray.core.files import is_disk_full
from ncray.core.locations import Locations
from ncray.core.precision import allow_tf32
from ncray.core.processes import cpu_count
from ncray.core.terminal import say
from ncray.core.text import plural, some
from ncray.data.splits import Data
from ncray.runner.placement.devices import check_gpus
from ncray.runner.torch_options import like_a_ray_worker
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan, Trial
from ncray.store.predictions import (
    FOUND_SLICE,
    read_predictions,
    read_samples,
    write_predictions,
    write_samples,
)
from ncray.store.trial_state import TrialState
from ncray.training.build import planned_data
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from ncray.training.records import HELD_OUT, Logits, gives_recorded_loss, predictions_of, samples_of
from ncray.training.restore import OTHER_SCORES, Restored, restored

Lacks = dict[str, list[Trial]]  # Trials, by the reason why they have no predictions.


def save_samples(plan: Plan, folder: OutputFolder, data_for: Callable[[Cell], Data | None]) -> None:
    """Write the files that list the validation and test samples of the plan's cells."""
    for path, cell in {folder.samples(cell): cell for cell in plan.cells}.items():
        if data := data_for(cell):
            splits = samples_of(data, cell.settings["dataset"])
            for name, earlier in read_samples(path).items():
                if FOUND_SLICE in earlier.audited:  # The file's name covers the data's fingerprint.
                    audited = {**splits[name].audited, FOUND_SLICE: earlier.audited[FOUND_SLICE]}
                    splits[name] = replace(splits[name], audited=audited)
            write_samples(path, splits, cell.private)


def add_missing(
    states: Iterable[TrialState],
    folder: OutputFolder,
    locations: Locations,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[list[Trial], Lacks]:
    """Write the predictions and the lists of samples that finished trials lack.

    Return the trials that got predictions, and those that have none for their selected epoch.
    """
    added, lacks, whole_samples = [], defaultdict(list), set()
    for state in states:
        trial, path = state.trial, folder.trial(state.trial.key).predictions
        try:
            if not (predictions := read_predictions(path)):
                if should_stop():
                    raise Stopped
                _predict(state, folder, locations)
                added.append(trial)
                predictions = read_predictions(path)
            if (samples := folder.samples(trial.cell)) not in whole_samples and not read_samples(samples):
                with load_plugins(PluginCode.from_copies(folder.path, trial.cell.plugins)):
                    data = planned_data(trial, locations)
                write_samples(samples, samples_of(data, trial.cell.settings["dataset"]), trial.cell.private)
            whole_samples.add(samples)
        except Stopped:
            raise
        except Exception as error:  # One plug-in's bug must not cost the others their predictions.
            lacks[cause_of(error)].append(trial)
            continue
        if (selected := state.selected()) and selected["epoch"] not in predictions["test"].logits:
            lacks["no saved weights give the selected epoch's scores"].append(trial)
    return added, lacks


def cause_of(error: Exception) -> str:
    """Why one trial is passed over. A full disk is raised again, since every trial would meet it."""
    if is_disk_full(error):
        raise error
    return str(error) if isinstance(error, InputError) else first_line(error)


def lack_notes(lacks: Mapping[str, Sequence[Trial]], what: str = "predictions") -> Iterator[str]:
    """Yield a note for each reason why trials have no predictions."""
    for reason, trials in lacks.items():
        names = some((f"{trial} ({trial.key})" for trial in trials), 10)
        yield f"No {what} for {plural(len(trials), 'trial')}: {names}. The cause: {reason.rstrip('.')}."


def _predict(state: TrialState, folder: OutputFolder, locations: Locations) -> None:
    trial, by_epoch = state.trial, dict[int, Logits]()
    path, stages = folder.trial(trial.key).predictions, kept_stages(folder, trial)
    say(f"Predicting from the kept weights of {trial}{', whose predictions are damaged' * path.exists()}")
    for early in stages:
        with kept_model(folder, trial, locations, early) as model:
            if model.epoch not in by_epoch:
                splits = {name: split for name, split in model.data.splits.items() if name in HELD_OUT}
                by_epoch[model.epoch] = {name: model.logits(split) for name, split in splits.items()}
                if not gives_recorded_loss(model.data, by_epoch[model.epoch], state.history[model.epoch - 1]):
                    raise InputError(OTHER_SCORES)
    write_predictions(path, predictions_of(model.data, by_epoch))


def finished(trials: Iterable[Trial], folder: OutputFolder) -> Iterator[TrialState]:
    """Yield the state of each trial that is done."""
    states = (TrialState.read(trial, folder) for trial in trials)
    return (state for state in states if state.status == "done")


def kept_stages(folder: OutputFolder, trial: Trial) -> list[bool]:
    """Return one flag for each kept file of weights: whether it is of the early-stopping epoch."""
    trial_folder = folder.trial(trial.key)
    stages = [
        early
        for early, path in enumerate((trial_folder.weights, trial_folder.stop_weights))
        if path.is_file()
    ]
    if not stages:
        raise InputError("there are no weights in this folder")
    return list(map(bool, stages))


@contextmanager
def kept_model(folder: OutputFolder, trial: Trial, locations: Locations, early: bool) -> Iterator[Restored]:
    """Restore a trial's model, under the torch options that it trained with.

    It goes on a GPU if one works, unless its sweep has `gpus_per_worker: 0`.
    """
    may_use_gpu = trial.cell.settings["resources"]["gpus_per_worker"] != 0
    device = torch.device("cuda" if may_use_gpu and _has_working_gpu() else "cpu")
    with like_a_ray_worker(cpu_count(), device):
        if device.type == "cuda":
            allow_tf32()
        with restored(
            folder, trial, locations, early, prepare=True, dist=DistributedContext(device)
        ) as model:
            yield model


def _has_working_gpu() -> bool:
    if not torch.cuda.is_available():
        return False
    try:
        check_gpus(only_current=True)
    except InputError as error:
        warnings.warn(f"the CPU is used, because {error}", stacklevel=1)
        return False
    return True

"""A trained model, rebuilt from its trial's folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.errors import InputError
from ncray.core.files import Damaged
from ncray.core.locations import Locations
from ncray.core.options import model_options
from ncray.data.batches import BatchSource, outputs
from ncray.data.inputs import Inputs
from ncray.data.splits import GROUP, Data, Split
from ncray.models.footprint import without_pretraining
from ncray.plugin.method import Method
from ncray.store.integrity import flaw_notes, flaw_of
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.store.trial_state import TrialState
from ncray.training import checkpoints
from ncray.training.build import Guessed, build_method, build_sources, planned_data
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from ncray.training.rng import callers_generators_kept, seed_on_the_cpu

_CPU = DistributedContext(torch.device("cpu"))


class Restored(NamedTuple):
    """A finished trial's method with the weights of `epoch`, and the data that it was trained on."""

    method: Method
    data: Data
    epoch: int


class Model:
    """A trial's test-time model, on the CPU.

    Images are n × height × width × 3 bytes (RGB, uint8), of any size. They are resized, cropped and
    normalised as the trial's test images were.
    """

    def __init__(self, restored: Restored) -> None:
        self._method = restored.method
        self.epoch = restored.epoch  # The epoch that the weights are from.
        self.class_names = list(restored.data.class_names)

    @property
    def head(self) -> tuple[Tensor, Tensor | None]:
        """The last layer's K × d weight, and its bias."""
        return self._method.head()

    def features(self, images: ArrayLike) -> Tensor:
        """The head's n × d input, on which Neural Collapse is measured."""
        pixels = np.asarray(images) if len({np.shape(each) for each in _listed(images)}) == 1 else None
        if pixels is None or pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3:
            raise InputError("images should be a non-empty uint8 array of shape n × height × width × 3")
        none = np.zeros(len(pixels), np.int64)
        setup, split = self._method.setup, Split(none, {GROUP: none}, lambda: Inputs.in_memory(pixels))
        source = BatchSource(split, setup.spec, setup.settings, _CPU)
        return outputs(self._method.features, source, setup.settings.batch_size)

    def logits(self, images: ArrayLike) -> Tensor:
        """The n × K logits."""
        return functional.linear(self.features(images), *self.head)

    def predict(self, images: ArrayLike) -> Tensor:
        """Each image's predicted class, as an index into `class_names`."""
        return self.logits(images).argmax(dim=1)


def _listed(images: Any) -> list[Any]:
    return list(images) if np.iterable(images) else []


def load_model(
    out: str | os.PathLike[str],
    trial: str,
    *,
    early_stop: bool = False,
    data_root: str | os.PathLike[str] | None = None,
    epoch: int | None = None,
) -> Model:
    """Load a finished trial's model at the epoch that tables show, at its early stop, or at `epoch`.

    `trial` is a key from `results.trial`. A method is built from its training data, so that must be at hand.
    This runs any plug-in code in `out` that the trial used.
    """
    folder = OutputFolder(out)
    trials = {each.key: each for each in folder.plan().trials()}
    if trial not in trials:
        raise InputError(f"{folder.path} has no trial {trial!r}. The keys are in results.csv.")
    if early_stop and epoch is not None:
        raise InputError("load_model takes early_stop or epoch, and not both")
    is_stop = early_stop or _is_in_stop_weights(folder, trials[trial], epoch)
    with restored(folder, trials[trial], Locations.choose(data_root), is_stop, prepare=True) as rebuilt:
        return Model(rebuilt)


def _is_in_stop_weights(folder: OutputFolder, trial: Trial, epoch: int | None) -> bool:
    """Whether `epoch`, by default the selected one, is in the file of early-stopping weights.

    Raises `InputError` if the trial has kept only other epochs.
    """
    trial_folder, state = folder.trial(trial.key), TrialState.read(trial, folder)
    if state.status != "done" or not trial_folder.weights.exists():
        return False  # `restored` says why there is no model.
    selected = state.selected()
    wanted, kept = selected["epoch"] if epoch is None and selected else epoch, []
    for path in filter(Path.exists, (trial_folder.weights, trial_folder.stop_weights)):
        kept.append(_read(path, path == trial_folder.stop_weights)["epoch"])
        if kept[-1] == wanted:
            return path == trial_folder.stop_weights
    asked = f"{'the tables show' if epoch is None else 'you asked for'} epoch {wanted}"
    raise InputError(
        f"{trial} kept the weights of epoch {' and '.join(map(str, sorted(set(kept))))}, and {asked}. Pass "
        f"epoch={kept[0]} to load those, or run the sweep with `keep: selected`."
    )


@contextmanager
def restored(
    folder: OutputFolder,
    trial: Trial,
    locations: Locations,
    early_stop: bool = False,
    prepare: bool = False,
    dist: DistributedContext = _CPU,
) -> Iterator[Restored]:
    """Rebuild a finished trial's method. Without `prepare`, no data is downloaded or decoded."""
    trial_folder = folder.trial(trial.key)
    if flaw := flaw_of(trial_folder, trial.cell, trial_folder.result(), trial_folder.history_bytes()):
        raise InputError(flaw_notes([flaw])[0])
    if not trial_folder.is_done():
        raise InputError(f"{trial} has not finished, so it has no model")
    saved = _read(trial_folder.stop_weights if early_stop else trial_folder.weights, early_stop)
    plugins = PluginCode.from_copies(folder.path, trial.cell.plugins)
    with callers_generators_kept(), ExitStack() as stack:
        # What a plug-in draws and does not save must come out the same.
        seed_on_the_cpu(trial.seed, "import")
        stack.enter_context(load_plugins(plugins))
        settings = _without_pretraining(Settings.model_validate(trial.cell.settings))
        data = planned_data(trial, locations, prepare)
        guessed = Guessed.stand_in(data, dist.device)
        sources = build_sources(settings, data, dist, guessed)
        seed_on_the_cpu(trial.seed, "build")
        method = build_method(settings, trial.seed, data, sources, guessed)
        method.setup.epoch = saved["epoch"]
        method.phase = method.phases(method.options, settings.train.epochs)[-1]
        try:
            method.load_state_dict(saved["weights"])
        except RuntimeError:
            raise InputError(f"the weights of {trial} do not fit this release's method and model") from None
        yield Restored(method.eval().requires_grad_(False), data, saved["epoch"])


def _read(path: Path, early_stop: bool) -> dict[str, Any]:
    if not path.exists():
        when = "only with `keep: stages`" if early_stop else "unless the sweep has `keep: none`"
        raise InputError(f"there is no {path}. A trial saves it {when}.")
    try:
        saved = checkpoints.read(path)
        return {"epoch": saved["epoch"], "weights": saved["weights"]}
    except (Damaged, LookupError, TypeError, OSError):
        raise InputError(f"{path} is damaged, or holds objects other than tensors") from None


def _without_pretraining(settings: Settings) -> Settings:
    """Skip the pretrained weights: the saved weights overwrite them, and their file may no longer exist."""
    train = settings.train.model_copy(update={"model": without_pretraining(settings.train.model)})
    models = {option: without_pretraining(entry) for option, entry in model_options(settings.method).items()}
    return settings.model_copy(update={"train": train, "method": settings.method | models})

"""Rebuilding a finished trial's method from the weights that it kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from ncray.config.inputs import InputSpec
from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.errors import InputError, MissingData
from ncray.core.files import Damaged
from ncray.core.locations import Locations, after_a_move
from ncray.core.options import ComponentConfig, model_options
from ncray.data.batches import BatchSource
from ncray.data.splits import Data, Split
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.models.footprint import without_pretraining
from ncray.models.weights.reads import user_files
from ncray.plugin.method import Method
from ncray.store.history import Epoch
from ncray.store.integrity import flaw_notes, flaw_of
from ncray.store.marks import Marks
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.store.trial_state import TrialState
from ncray.training import checkpoints, stand_in
from ncray.training.build import Guessed, OtherData, build_method, build_sources, planned_data
from ncray.training.evaluation import logits_of
from ncray.training.guessing import saved_guess
from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from ncray.training.records import gives_recorded_loss, is_about, marks_of
from ncray.training.rng import callers_generators_kept, seed_on_the_cpu
from ncray.training.state import Weights

OTHER_SCORES = "the kept weights do not give the recorded test scores"
_CPU = DistributedContext(torch.device("cpu"))


class Restored(NamedTuple):
    """A finished trial's method with the weights of `epoch`, and the data that it was trained on."""

    method: Method
    data: Data
    epoch: int

    def logits(self, split: Split) -> NDArray[Any]:
        setup = self.method.setup
        return logits_of(self.method, BatchSource(split, setup.spec, setup.settings, setup.dist))


def check_recorded_loss(model: Restored, history: Sequence[Epoch]) -> None:
    """Raise unless the restored model gives the test loss that was recorded for its epoch."""
    test = {"test": model.logits(model.data.splits["test"])}
    if not gives_recorded_loss(model.data, test, history[model.epoch - 1]):
        raise InputError(OTHER_SCORES)


def find_trial(folder: OutputFolder, key: str) -> Trial:
    for trial in folder.plan().trials():
        if trial.key == key:
            return trial
    raise InputError(f"{folder.path} has no trial {key!r}. The keys are in results.csv.")


def is_in_stop_weights(folder: OutputFolder, trial: Trial, epoch: int | None) -> bool:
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
    """Rebuild a finished trial's method on its data. Without `prepare`, nothing is downloaded or decoded."""
    with _opened(folder, trial, early_stop) as (settings, saved):
        yield _on_its_data(folder, trial, settings, saved, its_data(folder, trial, locations, prepare), dist)


@contextmanager
def restored_to_predict(
    folder: OutputFolder, trial: Trial, locations: Locations, early_stop: bool
) -> Iterator[Restored]:
    """Like `restored`, but on made-up data unless the method's predictions need the real data."""
    with _opened(folder, trial, early_stop) as (settings, saved):
        if not (METHODS[trial.cell.method].plugins or stand_in.NOISE_LOGITS in saved):
            yield _on_made_up_data(trial, settings, saved)
        else:
            yield _without_data(trial, settings, saved) or _with_data(
                folder, trial, settings, saved, locations
            )


def _without_data(trial: Trial, settings: Settings, saved: Weights) -> Restored | None:
    """The plug-in on made-up data, if it then predicts as it did in training.

    It may take something from the data that is not in its weights, such as a class prior.
    """
    with suppress(Exception):
        model = _on_made_up_data(trial, settings, saved)
        if is_about(stand_in.noise_logits(model.method), saved[stand_in.NOISE_LOGITS]):
            return model
    return None


def _with_data(
    folder: OutputFolder, trial: Trial, settings: Settings, saved: Weights, locations: Locations
) -> Restored:
    try:
        data = its_data(folder, trial, locations, prepare=True)
    except (MissingData, OtherData) as error:
        raise InputError(
            f"the plug-in of {trial} is not known to predict from its weights alone, so it needs its "
            f"training data. But {error}"
        ) from None
    model = _on_its_data(folder, trial, settings, saved, data, _CPU)
    try:
        check_recorded_loss(model, folder.trial(trial.key).history())
    except InputError as error:
        raise InputError(
            f"{trial}: {error}. A plug-in must keep whatever predicts in parameters or buffers."
        ) from None
    return model


@contextmanager
def _opened(folder: OutputFolder, trial: Trial, early_stop: bool) -> Iterator[tuple[Settings, Weights]]:
    """Yield the trial's settings and kept weights, with its plug-ins loaded."""
    trial_folder = folder.trial(trial.key)
    if flaw := flaw_of(trial_folder, trial.cell, trial_folder.result(), trial_folder.history_bytes()):
        raise InputError(flaw_notes([flaw])[0])
    if not trial_folder.is_done():
        raise InputError(f"{trial} has not finished, so it has no model")
    saved = _read(trial_folder.stop_weights if early_stop else trial_folder.weights, early_stop)
    plugins = PluginCode.from_copies(folder.path, trial.cell.plugins)
    with callers_generators_kept():
        # What a plug-in draws and does not save must come out the same.
        seed_on_the_cpu(trial.seed, "import")
        with load_plugins(plugins):
            settings = _to_predict(Settings.model_validate(trial.cell.settings))
            yield _with_the_models_files(settings, folder, trial), saved


def _with_the_models_files(settings: Settings, folder: OutputFolder, trial: Trial) -> Settings:
    """Find the files that the model is built from, if it needs any, and check that they are the trial's."""
    if not (encoder := MODELS[settings.train.model["name"]]).rereads_its_files:
        return settings
    model = after_a_move(settings.train.model, folder.path.parents)
    if encoder.prepare(MODELS.options(model), download=True) not in trial.cell.weights:
        raise InputError(f"the files of the model of {trial} have changed since it was trained")
    return settings.model_copy(update={"train": settings.train.model_copy(update={"model": model})})


def its_data(folder: OutputFolder, trial: Trial, locations: Locations, prepare: bool) -> Data:
    """The trial's data. Its fingerprint is checked, so a namesake cannot pass for it."""
    settings = trial.cell.settings | {"dataset": dataset_entry(folder, trial, locations)}
    return planned_data(
        trial._replace(cell=trial.cell.model_copy(update={"settings": settings})), locations, prepare
    )


def dataset_entry(folder: OutputFolder, trial: Trial, locations: Locations) -> ComponentConfig:
    """The trial's dataset. A path that is gone is looked for in the data root, and around the folder."""
    return after_a_move(
        trial.cell.settings["dataset"], [*filter(None, [locations.root]), *folder.path.parents]
    )


def marks_from_guesses(folder: OutputFolder, trial: Trial, locations: Locations) -> dict[str, Marks]:
    """The marks of a guesser that has no file of them, from its guesses and the trial's data."""
    guessed = saved_guess(folder.guesser(trial.guesser), _CPU.device) if trial.guesser else None
    if guessed is None:
        return {}
    with callers_generators_kept(), load_plugins(PluginCode.from_copies(folder.path, trial.cell.plugins)):
        return marks_of(its_data(folder, trial, locations, prepare=True), guessed.by_split)


def _on_its_data(
    folder: OutputFolder,
    trial: Trial,
    settings: Settings,
    saved: Weights,
    data: Data,
    dist: DistributedContext,
) -> Restored:
    guessed = saved_guess(folder.guesser(trial.guesser), dist.device) if trial.guesser else None
    method = _built(trial, settings, data, guessed or Guessed.stand_in(data, dist.device), dist)
    return _with_weights(trial, method, data, saved)


def _on_made_up_data(trial: Trial, settings: Settings, saved: Weights) -> Restored:
    spec = InputSpec(*saved[stand_in.SPEC]) if stand_in.SPEC in saved else settings.train.image_spec
    data = stand_in.data_like(trial.cell, settings.train, spec)
    method = _built(trial, settings, data, Guessed.stand_in(data, _CPU.device), _CPU)
    stand_in.make_room_for(method, saved["weights"])
    return _with_weights(trial, method, data, saved)


def _built(
    trial: Trial, settings: Settings, data: Data, guessed: Guessed, dist: DistributedContext
) -> Method:
    sources = build_sources(settings, data, dist, guessed)
    seed_on_the_cpu(trial.seed, "build")
    for registry, entry in ((METHODS, settings.method), (MODELS, settings.train.model)):
        if registry[entry["name"]].plugins:
            list(user_files(registry[entry["name"]], entry))  # This names a file that is missing.
    method = build_method(settings, trial.seed, data, sources, guessed)
    method.phase = method.phases(method.options, settings.train.epochs)[-1]
    return method


def _with_weights(trial: Trial, method: Method, data: Data, saved: Weights) -> Restored:
    method.setup.epoch = saved["epoch"]
    try:
        method.load_state_dict(saved["weights"])
    except RuntimeError:
        raise InputError(f"the weights of {trial} do not fit this release's method and model") from None
    return Restored(method.eval().requires_grad_(False), data, saved["epoch"])


def _read(path: Path, early_stop: bool) -> dict[str, Any]:
    if not path.exists():
        when = "only with `keep: stages`" if early_stop else "unless the sweep has `keep: none`"
        raise InputError(f"there is no {path}. A trial saves it {when}.")
    try:
        saved = checkpoints.read(path)
        return saved | {"epoch": saved["epoch"], "weights": saved["weights"]}
    except (Damaged, LookupError, TypeError, OSError):
        raise InputError(f"{path} is damaged, or holds objects other than tensors") from None


def _to_predict(settings: Settings) -> Settings:
    """Leave out the pretrained weights and the transform. They play no part, and files may be gone."""
    train = settings.train.model_copy(
        update={"model": without_pretraining(settings.train.model), "transform": None}
    )
    models = {option: without_pretraining(entry) for option, entry in model_options(settings.method).items()}
    return settings.model_copy(update={"train": train, "method": settings.method | models})

"""Reading the data and the pretrained weights that a sweep names, once each, for their hashes and notes."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ncray.config.inputs import InputSettings, InputSpec
from ncray.config.trial import Settings
from ncray.core.errors import MissingData
from ncray.core.files import file_digest
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig, Registry
from ncray.data import DATASETS
from ncray.data.dataset import BaseDataset, Facts
from ncray.data.splits import Data
from ncray.methods.dfr import SMALLEST_TUNABLE_HALF, Dfr
from ncray.models import MODELS
from ncray.models.weights.reads import user_files, weights_read
from ncray.plugin import Method
from ncray.sweep.data_notes import data_notes
from ncray.sweep.keys import digest, parts
from ncray.training.plugins.loader import imported_afresh, read_on_import
from ncray.training.rng import callers_generators_kept, seed_on_the_cpu


class Weights(NamedTuple):
    """The hashes of the weights files that a trial reads."""

    declared: str = ""  # The joined hashes of the files that options name.
    noticed: tuple[tuple[Path, str], ...] = ()  # Each file that a plug-in was seen to read, and its hash.

    @property
    def fingerprint(self) -> str:
        return self.declared + "".join(digest for _, digest in self.noticed)


class Finding(NamedTuple):
    """A dataset and what is known of it. If `data` is missing, `facts` are those that the dataset expects."""

    dataset: BaseDataset
    facts: Facts
    data: Data | None


class InputCache:
    """Loads each dataset and hashes each component's weights once, and collects the plan's notes.

    Without `prepare`, nothing is downloaded or decoded, and missing data gives a note and no error.
    """

    def __init__(self, locations: Locations, prepare: bool) -> None:
        self._locations, self._prepare = locations, prepare
        self._findings: dict[str, Finding] = {}
        self._weights: dict[str, Weights] = {}
        self._model_caveats: dict[str, list[str]] = {}
        self.notes: list[str] = []

    def data(self, settings: Settings) -> Finding:
        asked = (settings.dataset, settings.bias_ratio, settings.train.image_size, settings.train.crop)
        if (key := digest(asked)) not in self._findings:
            self._findings[key] = self._look(settings.dataset, settings.bias_ratio, settings.train)
        return self._findings[key]

    def weights(self, settings: dict[str, Any], width: int) -> Weights:
        """The weights of all of a trial's components. `width` is the size of an input that is no image."""
        train = settings["train"]
        spec = InputSpec(train.get("input_kind", "image"), train.get("image_size", width or 1))
        by_part = [self._weights_of(*part, spec) for part in parts(settings)]
        return Weights(
            "".join(hashes.declared for hashes in by_part), sum((hashes.noticed for hashes in by_part), ())
        )

    def model_caveats(self, model: ComponentConfig, data: Data) -> list[str]:
        """What a reader must know about how the model reads this data. The plan notes it too."""
        if (key := digest((model, data.fingerprint))) not in self._model_caveats:
            self._model_caveats[key] = []
            with suppress(MissingData):  # `weights` reports this.
                self._model_caveats[key] = MODELS[model["name"]].caveats_on(MODELS.options(model), data)
            self.notes += (f"{model['name']}: {caveat}." for caveat in self._model_caveats[key])
        return self._model_caveats[key]

    def _weights_of(self, registry: Registry[Any], entry: ComponentConfig, spec: InputSpec) -> Weights:
        if (key := digest((registry.kind, entry, spec))) not in self._weights:
            self._weights[key] = Weights()
            try:
                self._weights[key] = weights_of(registry, entry, spec, self._prepare)
            except MissingData as absent:
                self._note_or_raise(absent)
        return self._weights[key]

    def _look(self, entry: ComponentConfig, ratio: float | None, settings: InputSettings) -> Finding:
        dataset = DATASETS.build(entry, self._locations)
        try:
            # Seed 0 stands for all, because the counts are the same for every seed.
            data = dataset.for_trial(ratio, seed=0, settings=settings, prepare=self._prepare)
        except MissingData as absent:
            self._note_or_raise(absent)
            return Finding(dataset, dataset.expected_facts(), None)
        self.notes += data_notes(dataset.name, ratio, data)
        return Finding(dataset, Facts.of(data), data)

    def _note_or_raise(self, absent: MissingData) -> None:
        if self._prepare:
            raise absent
        self.notes.append(str(absent))


def halves_fingerprint(method: type[Method], options: Any, data: Data | None, is_candidate: bool) -> str:
    """Hash which validation samples must stay together, for the key of a trial that halves that split.

    The result is empty for any other trial, and if no samples must stay together.
    """
    if data is None or "val" not in data.splits or "val" not in method.bias_labels:
        return ""
    sizes = data.cell_sizes("val")
    has_room = bool(sizes.any() and sizes[sizes > 0].min() >= 2 * SMALLEST_TUNABLE_HALF)
    if not (is_candidate or (issubclass(method, Dfr) and options.c is None and has_room)):
        return ""
    units = data.splits["val"].who().units().tolist()
    return digest(units) if len(set(units)) < len(units) else ""


def weights_of(registry: Registry[Any], entry: ComponentConfig, spec: InputSpec, download: bool) -> Weights:
    """Hash the weights files that one component names or, if it is a plug-in, is seen to read."""
    component = registry[entry["name"]]
    if registry is DATASETS:  # Whatever a dataset reads is in the data's fingerprint.
        return Weights()
    declared = component.prepare(registry.options(entry), download) if registry is MODELS else ""
    if registry is MODELS and MODELS.adaptation(entry).trained_layers:
        with callers_generators_kept():
            MODELS.build(entry, spec.size, spec.kind)  # This refuses a layer that the model lacks.
    if not component.plugins:
        return Weights(declared)
    named = list(user_files(component, entry))
    read = [*read_on_import(component), *(_read_by_model(entry, spec) if registry is MODELS else ())]
    noticed = tuple((file, file_digest(file)) for file in dict.fromkeys(read) if file not in named)
    return Weights(declared + "".join(map(file_digest, named)), noticed)


def _read_by_model(entry: ComponentConfig, spec: InputSpec) -> list[Path]:
    """List the weights files that a model reads.

    The model is built twice, because the first build may download or convert them.
    """
    return _read_in_building(entry, spec) and _read_in_building(entry, spec)


def _read_in_building(entry: ComponentConfig, spec: InputSpec) -> list[Path]:
    """Build the model once, and list the weights files that it reads.

    A missing file raises. Any other fault of the model's code is left for its trials to report.
    """
    absent = None
    with callers_generators_kept(), imported_afresh(), weights_read() as files, suppress(Exception):
        seed_on_the_cpu(0, "trying a model")
        try:
            MODELS.build(entry, spec.size, spec.kind)
        except FileNotFoundError as error:
            absent = error.filename or error
    if absent:
        raise MissingData(f"The model {entry['name']} reads {absent}, which is missing.")
    return files

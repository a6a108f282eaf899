"""Finding and hashing the weights files that a trial starts from."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ncray.core.errors import MissingData
from ncray.core.files import file_digest
from ncray.core.options import ComponentConfig, Registry
from ncray.data import DATASETS
from ncray.models import MODELS
from ncray.models.reads import user_files, weights_read
from ncray.training.generators import callers_generators_kept, seed_on_the_cpu
from ncray.training.plugins import imported_afresh, read_on_import


class Weights(NamedTuple):
    declared: str = ""  # This joins the hashes of the files that options name.
    noticed: tuple[tuple[Path, str], ...] = ()  # A plug-in was seen to read these files, with these hashes.

    @property
    def fingerprint(self) -> str:
        return self.declared + "".join(digest for _, digest in self.noticed)


def weights_of(registry: Registry[Any], entry: ComponentConfig, image_size: int, download: bool) -> Weights:
    component = registry[entry["name"]]
    if registry is DATASETS:  # Whatever it reads is in the data's fingerprint.
        return Weights()
    declared = component.prepare(registry.options(entry), download) if registry is MODELS else ""
    if not component.plugins:
        return Weights(declared)
    named = list(user_files(component, entry))
    read = [*read_on_import(component), *(_read_by_model(entry, image_size) if registry is MODELS else ())]
    noticed = tuple((file, file_digest(file)) for file in dict.fromkeys(read) if file not in named)
    return Weights(declared + "".join(map(file_digest, named)), noticed)


def _read_by_model(entry: ComponentConfig, image_size: int) -> list[Path]:
    """A first build may download or convert its weights, so what the second reads is what trials will."""
    return _read_in_building(entry, image_size) and _read_in_building(entry, image_size)


def _read_in_building(entry: ComponentConfig, image_size: int) -> list[Path]:
    """Any fault of the model's code but a missing file is left for its trials to report."""
    absent = None
    with callers_generators_kept(), imported_afresh(), weights_read() as files, suppress(Exception):
        seed_on_the_cpu(0, "trying a model")
        try:
            MODELS.build(entry, image_size)
        except FileNotFoundError as error:
            absent = error.filename or error
    if absent:
        raise MissingData(f"The model {entry['name']} reads {absent}, which is missing.")
    return files

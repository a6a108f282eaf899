"""Choosing users' measures, telling their versions apart, and calling them so that they can harm nothing."""

import hashlib
import json
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.config.trial import Metrics
from ncray.core.errors import InputError, first_line
from ncray.core.files import file_digest
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig
from ncray.metrics.host import MetricValues
from ncray.models.weights.reads import user_files
from ncray.plugin.logged import TAKEN, plain_number
from ncray.plugin.measure import MEASURES
from ncray.scoring.names import SCORES
from ncray.store.plan import KnownMeasure
from ncray.training import rng
from ncray.training.torch_state import torch_state_kept

_WORD = re.compile(r"[\w-]{1,60}", re.ASCII)  # MLflow allows few characters.
_OF_A_LAYER = re.compile(r"nc[12]_.*layer\d+")


class MeasureFailed(Exception):
    """A user's measure has raised, or has returned something else than numbers."""


def with_measures(metrics: Metrics, locations: Locations) -> Metrics:
    """Return the settings with each measure named in full. The plug-ins must be loaded."""
    entries = [{"name": each.name} for each in MEASURES] if metrics.measures is None else metrics.measures
    if entries and not MEASURES.components:
        raise InputError(f"metrics.measures names {entries[0]['name']}, and no plug-in defines a Measure")
    resolved = [MEASURES[entry["name"]].located(MEASURES.resolve(entry), locations) for entry in entries]
    names = [entry["name"] for entry in resolved]
    for measure in map(MEASURES.__getitem__, names):
        if names.count(measure.name) > 1:
            raise InputError(f"metrics.measures: {measure.name} is repeated")
        if flaw := _flaw_of_name(measure.name):
            raise InputError(f"measure {measure.name}: {flaw}")
        splits = measure.splits
        if not (isinstance(splits, tuple | list) and splits and {*splits} <= {"train", "val", "test"}):
            raise InputError(f'measure {measure.name} should have splits such as ("train", "test")')
    return metrics.model_copy(update={"measures": tuple(resolved)}) if resolved else metrics


def _flaw_of_name(score: object) -> str | None:
    if not (isinstance(score, str) and _WORD.fullmatch(score)):
        return f"a name has up to 60 letters, digits, _ and -, got {score!r}"
    if score in SCORES or score in TAKEN or _OF_A_LAYER.fullmatch(score):
        return f"ncray keeps {score} for a metric of its own. Choose another name."
    return None


class ChosenMeasure:
    """A measure with its options. Its plug-in must be loaded."""

    def __init__(self, entry: ComponentConfig) -> None:
        self._class, self._options = MEASURES[entry["name"]], MEASURES.options(entry)
        self.name, self.splits = self._class.name, self._class.splits
        self.label = f"values of the measure {self.name}"
        files = [file_digest(file) for file in user_files(self._class, entry)]
        identity = json.dumps(
            [self._class.for_key(entry), self._class.plugins_in_keys, files], sort_keys=True
        )
        # Values of two versions are never shown together, because one column must mean one thing.
        self.version = f"{self.name}@{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        self.known = KnownMeasure(version=self.version, entry=entry, plugins=list(self._class.plugins))

    def of(self, split: str, seed: int, *arrays: NDArray[Any]) -> MetricValues:
        """Call the measure on a split's features, logits, labels and groups. Raises `MeasureFailed`.

        It gets a new instance, copies and seeded generators, so it cannot change training or its next call.
        """
        try:
            with torch_state_kept():
                rng.seed_on_the_cpu(seed, "measure")
                returned = self._class(self._options)(*(array.copy() for array in arrays))
        except (Exception, SystemExit) as error:
            raise MeasureFailed(f"{self._place_of(error)}{first_line(error)}") from error
        by_key = returned if isinstance(returned, Mapping) else {self.name: returned}
        return {f"{split}/{self._score(key)}": _number(value) for key, value in by_key.items()}

    def _score(self, key: object) -> str:
        score = self.name if key == self.name else f"{self.name}_{key}"
        if flaw := _flaw_of_name(score):
            raise MeasureFailed(flaw)
        return score

    def _place_of(self, error: BaseException) -> str:
        """The last line of the user's file that the error passed through."""
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        return f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own else ""


def _number(value: Any) -> float | None:
    try:
        return None if value is None else plain_number(float(np.asarray(value).item()))
    except (TypeError, ValueError, RuntimeError, OverflowError):
        kind = f"{type(value).__name__}{tuple(getattr(value, 'shape', ())) or ''}"
        raise MeasureFailed(f"it should return a number, or a dict of numbers, and gave a {kind}") from None

"""Saving a trial's state between epochs, often enough to lose little work and seldom enough to be cheap."""

import io
import os
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from ncray.core.files import replacing
from ncray.core.pacing import Pace
from ncray.results.trial_folder import TrialFolder

LEAST_SECONDS_APART = 5.0


def save(path: Path, state: dict[str, Any], old_becomes: Path | None = None) -> None:
    content = io.BytesIO()
    torch.save(state, content)  # Writing to the file itself, torch would hide a full disk's error.
    with replacing(path, old_becomes) as file:
        file.write(content.getbuffer())


def save_weights(path: Path, kept: dict[str, Any]) -> None:
    """They are moved to the CPU, so that they load on any machine."""
    save(path, kept | {"weights": {name: tensor.cpu() for name, tensor in kept["weights"].items()}})


def _read(path: Path) -> dict[str, Any] | None:
    # A read error must not be mistaken for a damaged checkpoint, so this is outside the `try`.
    content = io.BytesIO(path.read_bytes())
    try:
        if entry := zipfile.ZipFile(content).testzip():  # torch does not verify the checksums.
            raise ValueError(f"the checksum of {entry} is wrong")
        content.seek(0)
        return torch.load(content, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        if "allocate" in str(error):
            raise
        warnings.warn(f"{path} is damaged, so the trial resumes from an earlier epoch: {error}", stacklevel=1)
        return None


class Checkpoints:
    def __init__(self, folder: TrialFolder) -> None:
        self._path, self._previous = folder.checkpoint, folder.previous_checkpoint
        # Users can lengthen the interval, because some storage is billed by the byte written.
        self._pace = Pace(float(os.environ.get("NCRAY_CHECKPOINT_SECONDS") or LEAST_SECONDS_APART))

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint that is not damaged, if there is one."""
        paths = filter(Path.exists, (self._path, self._previous))
        return next(filter(None, map(_read, paths)), None)

    def is_due(self) -> bool:
        return self._pace.is_due()

    def save(self, state: dict[str, Any]) -> None:
        with self._pace.timing():
            save(self._path, state, old_becomes=self._previous)

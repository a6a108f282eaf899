"""Saving a trial between epochs, as often as is cheap."""

import io
import pickle
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from ncray.store.files import replacing

LEAST_SECONDS_APART = 5.0
_WORK_PER_SAVE = 20  # so that saving takes at most a twentieth of the time


def save(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save(state, file)


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._due = time.monotonic() + LEAST_SECONDS_APART

    def load(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        content = (
            self._path.read_bytes()
        )  # outside the `try`: a passing disk fault must not cost the checkpoint
        try:
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError) as error:
            if "allocate" in str(error):
                raise
            warnings.warn(f"{self._path} is damaged, so the trial starts over: {error}", stacklevel=1)
            return None

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: dict[str, Any]) -> None:
        start = time.monotonic()
        save(self._path, state)
        end = time.monotonic()
        self._due = end + max(LEAST_SECONDS_APART, _WORK_PER_SAVE * (end - start))

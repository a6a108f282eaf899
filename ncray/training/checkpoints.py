"""Saving a trial's state between epochs, often enough to lose little work and seldom enough to be cheap."""

import io
import os
import pickle
import warnings
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from ncray.config.trial import Settings
from ncray.core import files
from ncray.core.pacing import Pace
from ncray.scoring.names import GUESSED
from ncray.store import upgrade
from ncray.store.history import selected_epoch, stop_epoch
from ncray.store.trial_folder import TrialFolder

LEAST_SECONDS_APART = 5.0
T = TypeVar("T")


def save(path: Path, state: dict[str, Any], old_becomes: Path | None = None) -> None:
    """Write `state` to `path` atomically. With `old_becomes`, the earlier file is kept under that path."""
    content = io.BytesIO()
    torch.save(state, content)  # Writing to the file itself, torch would hide a full disk's error.
    with files.replacing(path, old_becomes) as file:
        file.write(content.getbuffer())


def without_numpy(state: T) -> T:
    """Return the state with Python's numbers in place of NumPy's.

    A checkpoint cannot be read if it holds NumPy's numbers, such as a rate that came from `np.cos`.
    """
    return tree_map_only(np.generic, np.generic.item, state)


def save_weights(path: Path, kept: dict[str, Any]) -> None:
    """Save an epoch's weights. They are moved to the CPU, so that they load on any machine."""
    save(path, kept | {"weights": {name: tensor.cpu() for name, tensor in kept["weights"].items()}})


def read(path: Path, device: torch.device | str = "cpu") -> dict[str, Any]:
    """Read what `save` wrote, without running code. Raises `Damaged`, but not if the disk or memory fails."""
    content = files.read_zip(path)
    try:
        return torch.load(content, map_location=device, weights_only=True)
    except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError) as error:
        if "allocate" in str(error):
            raise
        raise files.Damaged(str(error)) from None


def _read_checkpoint(path: Path) -> dict[str, Any] | None:
    try:
        return upgrade.checkpoint(read(path))
    except files.Damaged as error:
        warnings.warn(f"{path} is damaged, so the trial resumes from an earlier epoch: {error}", stacklevel=1)
        return None


def _with_wanted_weights(
    state: dict[str, Any], settings: Settings, guesser: str | None
) -> dict[str, Any] | None:
    """Return the state with the kept weights that `settings` call for, or `None` if it lacks them.

    `select` and `keep` are not in the key, so they may have changed since the checkpoint was saved.
    """
    if settings.select == GUESSED and state["guesser"] != guesser:
        return None
    history, rule = state["history"], settings.early_stopping
    stop = stop_epoch(history, rule.monitor, rule.patience) if rule else None
    best = selected_epoch(history, settings.select, stop)
    wanted = {
        "selected": best if best and history[best - 1]["last_phase"] else None,
        "stopped": stop if settings.keep == "stages" else None,
    }
    saved = ({"epoch": len(history), "weights": state["method"]}, state["selected"], state["stopped"])
    by_epoch = {kept["epoch"]: kept for kept in saved if kept}
    if not {*wanted.values()} <= {None, *by_epoch}:
        return None
    return state | {name: by_epoch.get(epoch) for name, epoch in wanted.items()}


class Checkpoints:
    """A trial's latest two checkpoints, and the pace at which new ones are saved."""

    def __init__(self, folder: TrialFolder) -> None:
        self._path, self._previous = folder.checkpoint, folder.previous_checkpoint
        # Users can lengthen the interval, because some storage is billed by the byte written.
        self._pace = Pace(float(os.environ.get("NCRAY_CHECKPOINT_SECONDS") or LEAST_SECONDS_APART))

    def load(self, settings: Settings | None = None, guesser: str | None = None) -> dict[str, Any] | None:
        """The newest checkpoint that is not damaged, and that has the weights which `settings` want kept."""
        states = filter(None, map(_read_checkpoint, filter(Path.exists, (self._path, self._previous))))
        usable = (_with_wanted_weights(state, settings, guesser) if settings else state for state in states)
        return next(filter(None, usable), None)

    def is_due(self) -> bool:
        return self._pace.is_due()

    def save(self, state: dict[str, Any]) -> None:
        with self._pace.timing():
            save(self._path, state, old_becomes=self._previous)

"""Arrays for figures that need weights and data. They are saved, so that a copy of OUT needs neither.

A copy without weights or data could not make the arrays again. So they are records of the trial and, unlike
a `Memo`, outlast a change of code.
"""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ncray.core import files
from ncray.core.errors import InputError, MissingData
from ncray.core.locations import Locations
from ncray.report.document import CannotDraw
from ncray.report.scores import Scores
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial

Kind = Literal["features", "grad-cam"]


@dataclass(frozen=True)
class Views:
    """Makes, saves and reads each trial's arrays for the figures of features and Grad-CAM."""

    trials: dict[str, Trial]
    folder: OutputFolder
    locations: Locations
    scores: Scores
    run_plugins: bool  # A folder may be someone else's, so its plug-ins run only on request.

    def of(self, key: str, kind: Kind) -> dict[str, Any]:
        """The trial's saved arrays, or else new ones, which are saved. This may raise `CannotDraw`."""
        if arrays := self.saved(key, kind):
            return arrays
        arrays = self._make(self.scores.stored.at_home(self.trials[key]), kind) | {"stamp": self._stamp(key)}
        path, private = self._path(key, kind), self.trials[key].cell.private
        # The folder may be read-only.
        with contextlib.suppress(OSError), files.replacing(path, private=private) as cache:
            np.savez_compressed(cache, **arrays)
        return arrays

    def saved(self, key: str, kind: Kind) -> dict[str, Any] | None:
        """The trial's saved arrays, or `None` if they are absent, unreadable or from an earlier training."""
        with (
            contextlib.suppress(OSError, ValueError, KeyError),
            np.lib.npyio.NpzFile(files.read_zip(self._path(key, kind))) as saved,
        ):
            return dict(saved) if saved["stamp"] == self._stamp(key) else None
        return None

    def _path(self, key: str, kind: Kind) -> Path:
        return self.folder.trial(key).path / f"{kind}.npz"

    def _stamp(self, key: str) -> float:
        """The sum of the trial's training times. Times never repeat exactly, so retraining changes it."""
        return math.fsum(np.nan_to_num(self.scores.curve(key, "time/train_s")))

    def _make(self, trial: Trial, kind: Kind) -> dict[str, Any]:
        if not self.folder.trial(trial.key).weights.exists():
            raise CannotDraw("the weights are not in this folder")
        if trial.cell.plugins and not self.run_plugins:
            raise CannotDraw("it would run plug-in code, which `ncray report` does only with --images")
        from ncray.report.figures import inside
        from ncray.training.restore import restored  # torch is slow to import.

        try:
            with restored(self.folder.home(trial.key), trial, self.locations) as model:
                return inside.feature_plane(model) if kind == "features" else inside.grad_cam(model)
        except MissingData:
            raise CannotDraw("the data is not at hand (see --data-root)") from None
        except InputError:
            raise CannotDraw("the model cannot be loaded here, and ncray.load_model says why") from None

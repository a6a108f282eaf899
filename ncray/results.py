"""`ncray.load` and `Results`: a sweep's frames, with its predictions, intervals and features."""

import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import pandas as pd

from ncray.analysis import queries
from ncray.analysis.combine import CombinedFolder
from ncray.analysis.csv_files import candidates
from ncray.analysis.frames import Frames, collect
from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations
from ncray.scoring.names import Metric, is_metric
from ncray.store.integrity import flaw_notes
from ncray.store.marks import Marks, read_marks
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial

if TYPE_CHECKING:
    from ncray.launch.features import Features

_Path = str | os.PathLike[str]


class Results(Frames):
    """A sweep's results as pandas frames, with queries on its stored predictions and kept weights."""

    @classmethod
    def _of(cls, frames: Frames) -> Self:
        return cls(**vars(frames))

    def predictions(
        self, trial: str | None = None, split: str = "test", *, select: str | None = None
    ) -> pd.DataFrame:
        """A row for each sample of each finished trial, or of one: `p0`, `p1`, ... are its probabilities.

        `split` is val, test or the name of an outside set. `select` is `last` or `early_stop`, for a stage
        that the trials kept. A warning names the trials that have no such predictions.
        """
        epochs = queries.shown_epochs(self.results, select)
        return queries.prediction_frame(self._stored, epochs, trial, split)

    def intervals(self, metric: str, *, baseline: str | None = None) -> pd.DataFrame:
        """A row for each cell, with the `mean`, `low` and `high` of a 95% interval over patients and seeds.

        `difference`, `difference_low` and `difference_high` are those of the paired difference from the
        baseline, which is vanilla unless another method is named.
        """
        asked, epochs = Metric.of_predictions(metric), queries.shown_epochs(self.results)
        queries.check_split(self._stored, asked.split)
        if lacking := [key for key, epoch in epochs.items() if not self._stored.has(key, epoch, asked.split)]:
            warnings.warn(queries.lack_note(lacking, asked.split), stacklevel=2)
        elif epochs and str(asked) not in self.results:
            raise InputError(unknown("metric", metric, filter(is_metric, self.results.columns)))
        cells = self.summary[self.summary["metric"] == self.summary["metric"][0]].loc[:, :"seeds"]
        rows = queries.interval_rows(self._stored, epochs, asked, baseline)
        frame = cells.reset_index(drop=True).join(pd.DataFrame(rows))
        is_recorded = self.results.filter([str(asked)]).notna().any(axis=None)
        if is_recorded and not lacking and not frame["n"].any():
            raise InputError(f"{asked} has no interval here, because the data has no true bias labels")
        return frame

    def candidates(self) -> pd.DataFrame:
        """A row for each candidate of each search, as in search.csv. Its scores are on validation data."""
        if not self._stored.plan.searches:
            raise InputError("the sweep has no search, and so no candidates")
        return candidates(self._stored.plan, self._stored.folder)

    def guesses(self, trial: str | None = None, *, data_root: _Path | None = None) -> pd.DataFrame:
        """A row for each training and validation sample of each finished trial that has a bias guesser.

        `guess` is the class that the guesser predicts, and `conflicting` its mark. A guesser from an
        earlier release has no ids, so they are then taken from the data, which runs any plug-in code.
        """
        stored, done = self._stored, queries.shown_epochs(self.results)
        keys = [key for key in queries.chosen_trials(stored, done, trial) if stored.trials[key].guesser]
        if not any(cell.guessers for cell in stored.plan.cells) or (trial is not None and not keys):
            whose = "the sweep" if trial is None else f"the trial {trial}"
            raise InputError(f"{whose} has no bias guesser. `guesser: true` gives every trial one.")
        by_guesser: dict[str | None, dict[str, Marks]] = {}
        for each in map(stored.trials.__getitem__, keys):
            if each.guesser not in by_guesser:
                by_guesser[each.guesser] = self._marks(each, Locations.choose(data_root))
        return queries.guess_frame({key: by_guesser[stored.trials[key].guesser] for key in keys})

    def _marks(self, trial: Trial, locations: Locations) -> dict[str, Marks]:
        home = self._stored.folder.home(trial.key)
        guesser = home.guesser(trial.guesser or "")
        if not guesser.is_done():
            return {}
        if marks := read_marks(guesser.marks):
            return marks
        from ncray.training.restore import marks_from_guesses  # torch is slow to import.

        return marks_from_guesses(home, self._stored.at_home(trial), locations)

    def features(
        self,
        trial: str,
        split: str = "test",
        layer: int | None = None,
        *,
        epoch: int | None = None,
        data_root: _Path | None = None,
    ) -> "Features":
        """A split's features as NumPy arrays: the head's input or, counted from 1, a layer's pooled output.

        They are computed from the weights of the table's epoch or of `epoch`, so the data must be at hand.
        This runs any plug-in code that the trial used.
        """
        from ncray.launch.features import features_of  # torch is slow to import.

        stored = self._stored
        if not isinstance(trial, str) or trial not in stored.trials:
            raise InputError(f"the trial {trial!r} is not in the sweep. The keys are in results.csv.")
        home, at_home = stored.folder.home(trial), stored.at_home(stored.trials[trial])
        return features_of(home, at_home, split, layer, epoch, Locations.choose(data_root))


def load(out: _Path | Iterable[_Path]) -> Results:
    """Read an output folder, finished or not, or several as one. This needs no data and writes nothing.

    A trial in two folders counts once. A warning says what differs between folders.
    """
    folder = OutputFolder(out) if isinstance(out, str | os.PathLike) else CombinedFolder(list(out))
    plan = folder.plan()
    loaded = collect(plan, folder, saves=False)
    flaws = flaw_notes(loaded.results.query("status == 'pending'")["stop_reason"].dropna())
    for note in (*plan.differences, *flaws):
        warnings.warn(note, stacklevel=2)
    return Results._of(loaded)

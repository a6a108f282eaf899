"""A planned trial's status and history, read from its folder."""

from dataclasses import dataclass
from typing import Literal, Self

from ncray.store.history import Epoch, is_guessed, selected_epoch
from ncray.store.integrity import flaw_of
from ncray.store.measurements import Measurements
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Trial
from ncray.store.result import TrialResult
from ncray.store.trial_folder import parse_history

Status = Literal["done", "failed", "skipped", "pending"]


@dataclass(frozen=True)
class TrialState:
    trial: Trial
    result: TrialResult | None
    history: list[Epoch]
    flaw: str | None = None  # How the folder is damaged or stale. A trial with a flaw is pending.

    @classmethod
    def read(cls, trial: Trial, folder: OutputFolder) -> Self:
        trial_folder = folder.trial(trial.key)
        # The result is read first, because the history is complete only once the result exists.
        result, history = trial_folder.result(), trial_folder.history_bytes()
        records = parse_history(history)
        if flaw := flaw_of(trial_folder, trial.cell, result, history, records):
            return cls(trial, None, [], flaw)
        if result and result.status == "done" and trial.guesser not in (None, result.guesser):
            for record in records:  # Another guesser's scores would pass for this one's.
                record["metrics"] = {
                    name: value for name, value in record["metrics"].items() if not is_guessed(name)
                }
        Measurements.read(trial_folder, history).add_to(records, trial.cell.measures)
        return cls(trial, result, records)

    @property
    def status(self) -> Status:
        if self.trial.cell.skipped:
            return "skipped"
        return self.result.status if self.result else "pending"

    @property
    def reason(self) -> str | None:
        """Why the trial is skipped, flawed or failed, if it is."""
        return self.trial.cell.skipped or self.flaw or (self.result.reason if self.result else None)

    def selected(self) -> Epoch | None:
        """The epoch that tables show. Only a finished trial has one."""
        if self.result is None or self.status != "done":
            return None
        epoch = selected_epoch(self.history, self.trial.cell.select, self.result.stop_epoch)
        return next((record for record in self.history if record["epoch"] == epoch), None)

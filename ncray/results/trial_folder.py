"""One trial's files. `docs/output.md` describes them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock
import pydantic_core
from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import InputError
from ncray.results.history import Epoch

DISK_FULL = "the disk is full"  # This failure ends the whole run, since every trial would meet it.


class TrialResult(BaseModel):
    """How a trial ended."""

    status: Literal["done", "failed"]
    reason: str | None = None  # If the trial failed, this says why in one line.
    diverged: bool = False
    stop_reason: Literal["epochs", "early_stopping", "pruned"] | None = None
    stop_epoch: int | None = None
    caveat: str | None = None  # This is the method's warning about a finished trial, if it has one.
    test_sizes: list[list[int]] | None = None  # This counts test samples by label and group.
    workers: int | None = None
    device: str | None = None
    training_path: str | None = None  # This is "plain", or the speed-ups in use, joined by "+".
    fallback: str | None = None  # If a speed-up failed and the trial went on without it, this says why.
    versions: dict[str, str] = {}


@dataclass(frozen=True)
class TrialFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def previous_checkpoint(self) -> Path:
        return self.path / "checkpoint-previous.pt"

    @property
    def weights(self) -> Path:
        return self.path / "weights.pt"

    @property
    def stop_weights(self) -> Path:
        return self.path / "weights-early-stop.pt"

    @property
    def error(self) -> Path:
        return self.path / "error.txt"

    @property
    def _history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def _result(self) -> Path:
        return self.path / "result.json"

    @property
    def _lock(self) -> Path:
        return self.path / ".lock"

    def claim(self) -> filelock.BaseFileLock:
        """The lock held during training. It makes a new run wait for a worker left from an old run."""
        self.path.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self._lock)

    def is_claimed(self) -> bool:
        return files.is_locked(self._lock)

    def ask_to_end_at(self, epoch: int) -> None:
        files.write_json(self.path / ".end", epoch)

    def is_asked_to_end(self, epochs_run: int) -> bool:
        epoch = files.read_json(self.path / ".end")
        return epoch is not None and epochs_run >= epoch

    def write_settings(self, settings: dict[str, Any]) -> None:
        files.write_json(self.path / "settings.json", settings)

    def history(self) -> list[Epoch]:
        try:
            *lines, _unfinished = files.read_bytes(self._history).split(b"\n")
        except FileNotFoundError:
            return []
        history = []
        for line in lines:
            try:
                history.append(pydantic_core.from_json(line))  # This is three times as fast as `json`.
            except ValueError:  # A crash has cut this line short. The resumed trial writes it again.
                break
        return history

    def append(self, record: Epoch) -> None:
        with self._history.open("a", encoding="utf-8") as file:
            file.write(_line(record))

    def write_history(self, history: Sequence[Epoch]) -> None:
        files.write_text(self._history, "".join(map(_line, history)))

    def result(self) -> TrialResult | None:
        saved = files.read_json(self._result)
        try:
            return None if saved is None else TrialResult.model_validate(saved)
        except ValueError:
            raise InputError(f"{self._result} is damaged. Remove it to train that trial again.") from None

    def is_done(self) -> bool:
        result = self.result()
        return result is not None and result.status == "done"

    def finish(self, result: TrialResult) -> None:
        files.write_json(self._result, result.model_dump())
        partials = self.path.glob(f"*{files.PARTIAL}")
        for leftover in (self.checkpoint, self.previous_checkpoint, self.error, *partials):
            leftover.unlink(missing_ok=True)

    def fail(self, reason: str, details: str, diverged: bool = False) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        files.write_text(self.error, details.rstrip() + "\n")
        files.write_json(
            self._result, TrialResult(status="failed", reason=reason, diverged=diverged).model_dump()
        )

    def reopen(self) -> None:
        """Make a failed trial pending again. Its checkpoint stays."""
        if not self.is_done():
            self._result.unlink(missing_ok=True)


def _line(record: Epoch) -> str:
    return json.dumps(record, allow_nan=False) + "\n"

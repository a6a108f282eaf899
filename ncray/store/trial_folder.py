"""One trial's files. `docs/reference/output.md` describes them."""

import io
import json
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import filelock
import pydantic_core
from pydantic import BaseModel, RootModel

from ncray.core import files
from ncray.core.errors import InputError
from ncray.store import upgrade
from ncray.store.history import Epoch
from ncray.store.result import TrialResult

DISK_FULL = "the disk is full"  # This failure ends the whole run, since every trial would meet it.
_GRACE = 1.5  # A stop waits for a stalled trial until it has been silent for this many times its patience.
_EPOCH_KEYS = {"epoch", "phase", "last_phase", "timestamp", "metrics"}
_Object = RootModel[dict[str, Any]]
_Digests = RootModel[dict[str, str]]
M = TypeVar("M", bound=BaseModel)


class Names(BaseModel):
    """What the numbers of the classes and groups stood for. The key holds only the numbers."""

    classes: list[str]
    groups: list[str]


class Pulse(BaseModel):
    """How long a running trial had been silent at the time `at`, and how long a silence is allowed."""

    at: float
    silent: float
    patience: float

    @property
    def silence(self) -> float:
        """The seconds of silence up to now. A frozen process writes no pulse, so time since `at` counts."""
        return self.silent + time.time() - self.at

    @property
    def is_stalled(self) -> bool:
        return self.silence > self.patience

    @property
    def is_overdue(self) -> bool:
        """Whether the trial has stalled for so long that a stop does not wait for it."""
        return self.silence > _GRACE * self.patience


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
    def guesses(self) -> Path:
        """The guessed bias labels. Only a bias guesser's folder has this file."""
        return self.path / "guesses.pt"

    @property
    def marks(self) -> Path:
        """The samples that a bias guesser has marked, under their ids."""
        return self.path / "marks.npz"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.npz"

    def outside_predictions(self, name: str) -> Path:
        return self.path / f"predictions-{name}.npz"

    @property
    def measured(self) -> Path:
        """What `ncray measure` has added to the history."""
        return self.path / "measured.json"

    @property
    def saved_scores(self) -> Path:
        """The memo of the scores that were computed from the trial's predictions."""
        return self.path / ".scores"

    @property
    def saved_reading(self) -> Path:
        """The memo of the trial's parsed history and result."""
        return self.path / ".reading"

    @property
    def error(self) -> Path:
        return self.path / "error.txt"

    @property
    def history_file(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def names_file(self) -> Path:
        return self.path / "names.json"

    @property
    def _files_read(self) -> Path:
        return self.path / "files-read.json"

    @property
    def _lock(self) -> Path:
        return self.path / ".lock"

    def claim(self) -> filelock.BaseFileLock:
        """The lock held during training. It makes a new run wait for a worker left from an old run."""
        self.path.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self._lock)

    def is_claimed(self) -> bool:
        return files.is_locked(self._lock)

    def was_trained_here(self) -> bool:
        """Whether this is the folder that training used. A mirror has neither locks nor checkpoints."""
        return self._lock.exists()

    def ask_to_end_at(self, epoch: int) -> None:
        """Ask the trial to end after this epoch, which is how a search prunes a candidate."""
        files.write_json(self.path / ".end", epoch)

    def asked_end(self) -> int | None:
        return files.read_json(self.path / ".end")

    def is_asked_to_end(self, epochs_run: int) -> bool:
        epoch = self.asked_end()
        return epoch is not None and epochs_run >= epoch

    def write_pulse(self, pulse: Pulse) -> None:
        files.write_json(self.path / ".pulse", pulse.model_dump())

    def remove_pulse(self) -> None:
        (self.path / ".pulse").unlink(missing_ok=True)

    def pulse(self) -> Pulse | None:
        return read_model(self.path / ".pulse", Pulse)

    def write_settings(self, settings: dict[str, Any]) -> None:
        files.write_json(self.settings_file, settings)

    def settings(self) -> dict[str, Any] | None:
        saved = read_model(self.settings_file, _Object)
        return saved.root if saved else None

    def write_names(self, names: Names) -> None:
        files.write_json(self.names_file, names.model_dump())

    def names(self) -> Names | None:
        return read_model(self.names_file, Names)

    def write_files_read(self, digests: dict[str, str]) -> None:
        files.write_json(self._files_read, digests)

    def files_read(self) -> dict[str, str]:
        """The SHA-256 of each weights file that a plug-in has read, and that is not in the key, by path."""
        saved = read_model(self._files_read, _Digests)
        return saved.root if saved else {}

    def clear(self) -> None:
        """Delete all but the hidden files. Call this while holding the claim.

        `names.json` and `files-read.json` go last, so that what a crash leaves is still known to be stale.
        """
        last = (self.names_file, self._files_read)
        for path in sorted(self.path.glob("[!.]*"), key=last.__contains__):
            path.unlink()

    def history_bytes(self) -> bytes:
        """The history file's content with Unix line ends, since a copy through Windows changes them."""
        content = _content(self.history_file)
        # Looking for one byte is far quicker than looking for two.
        return content.replace(b"\r\n", b"\n") if b"\r" in content else content

    def history(self) -> list[Epoch]:
        return parse_history(self.history_bytes())

    def append(self, record: Epoch) -> None:
        """Add an epoch to the history."""
        with self.history_file.open("a", encoding="utf-8") as file:
            file.write(_line(record))

    def write_history(self, history: Sequence[Epoch]) -> None:
        files.write_text(self.history_file, "".join(map(_line, history)))

    def result(self) -> TrialResult | None:
        """How the trial ended. `None` if it has not ended, or if the file is damaged."""
        saved = read_model(self.result_file, _Object)
        try:
            result = upgrade.result(saved.root) if saved else None
        except ValueError:
            return None
        return result if result and result.checksum == result.expected_checksum() else None

    def is_done(self) -> bool:
        result = self.result()
        return result is not None and result.status == "done"

    def finish(self, result: TrialResult) -> None:
        """Save the result, and delete the checkpoints, any error file and any partly written files."""
        self._write_result(result.model_copy(update={"history_checksum": zlib.crc32(self.history_bytes())}))
        partials = self.path.glob(f"[!.]*{files.PARTIAL}")  # The watchdog may be writing the pulse.
        for leftover in (self.checkpoint, self.previous_checkpoint, self.error, *partials):
            leftover.unlink(missing_ok=True)

    def fail(self, reason: str, details: str, diverged: bool = False) -> None:
        """Save a failed result, and write `details` to `error.txt`."""
        self.path.mkdir(exist_ok=True)
        files.write_text(self.error, details.rstrip() + "\n")
        self._write_result(TrialResult(status="failed", reason=reason, diverged=diverged))

    def _write_result(self, result: TrialResult) -> None:
        files.write_json(self.result_file, result.model_dump() | {"checksum": result.expected_checksum()})

    def reopen(self) -> None:
        """Make a failed trial pending again. Its checkpoint stays."""
        if not self.is_done():
            self.result_file.unlink(missing_ok=True)


def parse_history(content: bytes) -> list[Epoch]:
    """Parse `history.jsonl`, up to the first line that is unfinished or damaged."""
    history = []
    for line in io.BytesIO(content):
        if not line.endswith(b"\n"):
            break
        try:
            record = pydantic_core.from_json(line)  # Three times as fast as `json`.
        except ValueError:  # A crash has cut this line short. The resumed trial writes it again.
            break
        if not (isinstance(record, dict) and record.keys() >= _EPOCH_KEYS):
            break
        history.append(cast(Epoch, record))
    return history


def read_model(path: Path, model: type[M]) -> M | None:
    """Parse a JSON file. `None` if it is missing or damaged."""
    content = _content(path)
    try:
        return model.model_validate_json(content)
    except ValueError:
        return None


def _content(path: Path) -> bytes:
    """A file's bytes, which are empty if it is missing.

    Any other error raises, because a file that cannot be read just now must not be taken for a damaged one.
    """
    try:
        return files.read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _line(record: Epoch) -> str:
    return json.dumps(record, allow_nan=False) + "\n"

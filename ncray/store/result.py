"""What `result.json` holds."""

import json
import zlib
from typing import Literal

from pydantic import BaseModel

from ncray.store.plan import FORMAT


class TrialResult(BaseModel):
    """How a trial ended."""

    format: int = FORMAT
    status: Literal["done", "failed"]
    reason: str | None = None  # Why the trial failed, in one line.
    diverged: bool = False
    stop_reason: Literal["epochs", "early_stopping", "pruned"] | None = None
    stop_epoch: int | None = None
    caveat: str | None = None  # The method's warning about a finished trial, if it has one.
    undeclared_bias_labels: list[str] = []  # Splits whose bias labels a plug-in read without saying so.
    unmeasured: dict[str, str] = {}  # Why a measure or the layers were left out of some epoch.
    guesser: str | None = None  # The key of the bias guesser that every epoch was scored with.
    test_sizes: list[list[int]] | None = None  # Counts of test samples by label and group.
    parameters: int | None = None  # How many training updates, in all of the method's networks.
    workers: int | None = None
    device: str | None = None
    training_path: str | None = None  # Either "plain", or the speed-ups in use, joined by "+".
    fallback: str | None = None  # Why a speed-up failed, if the trial went on without it.
    versions: dict[str, str] = {}
    history_checksum: int | None = None  # A failed trial has none, because a retry adds to its history.
    checksum: int | None = None  # Covers the fields from which tables are made.

    def expected_checksum(self) -> int:
        fields = (self.status, self.stop_reason, self.stop_epoch, self.test_sizes, self.workers)
        return zlib.crc32(json.dumps(fields).encode())

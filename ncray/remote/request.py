"""A sweep and its flags, packed into a folder for the process that will run it."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import InputError

_FILE = "request.json"
# These lines mark where ncray's output starts in a job's log, and where training starts.
OUTPUT_STARTS, TRAINING_STARTS = "--- ncray begins", "--- ncray trains"


class RunRequest(BaseModel):
    sweep: dict[str, Any]
    base: Path | None = None  # The sweep file's folder, if the job runs on the same machine.
    out: Path  # On a cluster, a relative path starts at the shared mount.
    data_root: Path | None = None
    address: str | None = None
    max_hours: float | None = None
    in_process: bool = False
    versions: dict[str, str] = {}
    git_commit: str | None = None

    @property
    def digest(self) -> str:
        """A hash of the sweep, its data root and its address.

        A command may attach to a running sweep only if both have the same digest.
        """
        content = json.dumps(self.model_dump(mode="json", include={"sweep", "data_root", "address"}))
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def check_attaching(self, digest: str, max_hours: float | None, where: object) -> None:
        """Refuse to attach to a running sweep that has another digest or time limit."""
        if digest != self.digest:
            raise InputError(
                f"another sweep is running in {where}. End it with `ncray stop`, or choose another --out."
            )
        if self.max_hours not in (None, max_hours):
            raise InputError("a running sweep cannot be given --max-hours. End it with `ncray stop` first.")

    def write(self, folder: Path) -> None:
        files.write_text(folder / _FILE, self.model_dump_json())

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())

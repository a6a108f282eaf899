"""A sweep and its flags, packed into a folder for the process that will run it."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import InputError

_FILE = "request.json"
BEGIN, BEGUN = "--- ncray begins", "--- ncray trains"
"""Lines in the job's log: where Ray's own preamble ends, and from where it is safe to leave."""


class Request(BaseModel):
    sweep: dict[str, Any]
    base: Path | None = None
    """The sweep file's folder, if that is on the same machine."""
    out: Path
    """On a cluster, a relative one starts at the shared mount."""
    data_root: Path | None = None
    address: str | None = None
    max_hours: float | None = None
    in_process: bool = False
    versions: dict[str, str] = {}
    git_commit: str | None = None

    @property
    def digest(self) -> str:
        """Equal for commands that may attach to each other's run."""
        content = json.dumps(self.model_dump(mode="json", include={"sweep", "data_root", "address"}))
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def check_attaching(self, digest: str, max_hours: float | None, where: object) -> None:
        """To the run of a request that had this digest and this limit."""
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

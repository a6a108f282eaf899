"""A sweep in a detached process on this machine, which keeps running when the terminal closes."""

import fcntl
import os
import subprocess
from typing import Self

from ncray.core import files, processes
from ncray.core.errors import SOME_FAILED
from ncray.remote.request import RunRequest
from ncray.store.output_folder import OutputFolder


class Background:
    """The detached run of one output folder. It can be started, attached to and followed."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder
        self.state = folder.path / ".background"
        self._alive, self._status = self.state / "alive", self.state / "status"
        self._log = folder.path / "run.log"

    def is_running(self) -> bool:
        return files.is_locked(self._alive)

    def attach(self, request: RunRequest) -> Self:
        """Join the running sweep. Raises `InputError` if it differs from the request."""
        running = RunRequest.read(self.state)
        request.check_attaching(running.digest, running.max_hours, self._folder.path)
        return self

    def start(self, request: RunRequest) -> Self:
        """Start the request in a detached process.

        The caller must hold the output folder's lock, and have copied the plug-ins into `state`.
        """
        self._status.unlink(missing_ok=True)
        request.write(self.state)
        with self._alive.open("w") as alive, self._log.open("wb") as log:
            fcntl.flock(alive, fcntl.LOCK_EX)  # The child inherits this lock, and holds it for life.
            subprocess.Popen(
                processes.python("ncray.remote.job", self.state, self._status),
                env=processes.with_this_code(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[alive.fileno()],
                start_new_session=True,
            )
        return self

    def exit_status(self) -> int | None:
        """Return the run's exit status, or `None` while it is running."""
        if self.is_running():
            return None
        return int(self._status.read_text() or SOME_FAILED) if self._status.exists() else SOME_FAILED

    def log(self) -> str:
        if not self._log.exists():
            self._folder.require_in_place()
        return self._log.read_text(encoding="utf-8", errors="replace")

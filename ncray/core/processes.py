"""Child processes that never outlive their parent, however it ends."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

import psutil


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]


def with_this_code(environment: Mapping[str, str]) -> dict[str, str]:
    """So that a child imports what this process does, wherever it starts."""
    return {**environment, "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


@contextlib.contextmanager
def child(
    command: list[str], environment: Mapping[str, str], log: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving the block ends it and all that it has started. It must call `die_with_parent`."""
    with subprocess.Popen(
        command,
        env=with_this_code(environment),
        stdin=subprocess.PIPE,  # never written: the child watches for it to close
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            _kill_session(process.pid)


def die_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """Standard input closes when the parent dies, even by kill -9."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        _kill_session(os.getpid())
        clean_up()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _kill_session(session: int) -> None:
    """Ray's workers have process groups of their own, but stay in the session even once orphaned."""
    for _ in range(2):  # again, for any that were starting meanwhile
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid != os.getpid() and os.getsid(process.pid) == session:
                    process.kill()

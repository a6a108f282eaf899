"""Counting CPUs, and starting and ending processes.

Children never outlive their parent, and a signal to end acts like Ctrl-C.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO

import psutil

_SECONDS_TO_CLEAN_UP = 10


def cpu_count() -> int:
    """The CPUs that this process may use. Slurm can grant some without confining the job to them."""
    import joblib  # Most of Ray's processes do not need this import.

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(joblib.cpu_count(), int(granted)) if granted else joblib.cpu_count()


def python(module: str, *arguments: object) -> list[str]:
    """The command that runs `module` with this interpreter."""
    return [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]


def with_this_code(environment: Mapping[str, str]) -> dict[str, str]:
    """Add this process's import path, so that a child imports the same code wherever it starts."""
    return {**environment, "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


@contextlib.contextmanager
def child(
    command: list[str], environment: Mapping[str, str], log: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a child that calls `die_with_parent`. Leaving the block kills it and all its descendants."""
    with subprocess.Popen(
        command,
        env=with_this_code(environment),
        stdin=subprocess.PIPE,  # Nothing is written. The child only waits for the pipe to close.
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            _kill_session(process.pid)


def die_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """Exit when standard input closes, which happens when the parent dies, even by kill -9."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        _kill_session(os.getpid())
        clean_up()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def handling(number: signal.Signals, handler: Callable[[], None]) -> Iterator[None]:
    """Call `handler` on this signal within the block.

    Python lets only the main thread handle signals, so on any other thread this does nothing.
    """
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: handler()))
        yield


@contextlib.contextmanager
def ending_as_by_ctrl_c() -> Iterator[None]:
    """Have SIGTERM and SIGHUP raise `KeyboardInterrupt`, unless they are already ignored or handled.

    `nohup` or the caller may have set them so.
    """
    own_pid, last = os.getpid(), -math.inf

    def interrupt(number: signal.Signals) -> None:
        nonlocal last
        if os.getpid() != own_pid:  # A forked child, as of a plug-in's pool, should simply end.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        # A closing terminal sends its signal twice, and the second would cut the clean-up short.
        if time.monotonic() - last > _SECONDS_TO_CLEAN_UP:
            last = time.monotonic()
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.enter_context(handling(number, partial(interrupt, number)))
        yield


def _kill_session(session: int) -> None:
    """Kill all of a session's processes but this one.

    Ray's workers leave their process group, but never their session.
    """
    for _ in range(2):  # The second pass catches processes that started during the first.
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid != os.getpid() and os.getsid(process.pid) == session:
                    process.kill()

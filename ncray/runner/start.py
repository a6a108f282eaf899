"""Starting the Ray driver: with a private Ray that connects to nothing but loopback, or on a cluster."""

import contextlib
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ncray.core import processes
from ncray.core.errors import InputError, RunnerError
from ncray.core.locations import cache_folder
from ncray.runner.specs import ExperimentSpec

ORDER, MESSAGES, REFUSAL = "order.json", "messages.txt", "refusal.txt"
"""The files by which the driver and its parent speak."""
READY = "ready"
"""The message that every check has passed."""
_LONGEST_TEMP = 20  # a socket's path has at most 107 bytes, and Ray's own part of it is long


class Driver:
    def __init__(self, process: subprocess.Popen[bytes], state: Path, log: Path) -> None:
        self._process, self._state, self._log = process, state, log
        self._lines_read = 0

    def has_ended(self, wait: float) -> bool:
        try:
            status = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return False
        if (self._state / REFUSAL).exists():
            raise InputError((self._state / REFUSAL).read_text(encoding="utf-8"))
        if status != 0:
            raise RunnerError(f"Ray stopped with status {status}. Its last words are in {self._log}.")
        return True

    def new_messages(self) -> list[str]:
        *lines, _unfinished = (self._state / MESSAGES).read_text(encoding="utf-8").split("\n")
        new, self._lines_read = lines[self._lines_read :], len(lines)
        return new


@contextlib.contextmanager
def ray_driver(order: ExperimentSpec, log: Path) -> Iterator[Driver]:
    """Run the order. Leaving the block ends its trials, and so does the death of this process."""
    short_temp = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    state = Path(tempfile.mkdtemp(prefix="ncray", dir=short_temp))
    with contextlib.ExitStack() as stack:
        for scratch in (state, order.storage):
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        # A killed run leaves it, and Ray Train would resume from it.
        shutil.rmtree(order.storage, ignore_errors=True)
        order.storage.mkdir(exist_ok=True)
        order.storage_marker.touch()
        (state / ORDER).write_text(order.model_dump_json(), encoding="utf-8")
        (state / MESSAGES).touch()
        environment = os.environ if order.pool.address else private_environment(state)
        command = processes.python("ncray.runner.driver", state, Path.home())
        output = stack.enter_context(log.open("ab"))
        yield Driver(stack.enter_context(processes.child(command, environment, output)), state, log)


def private_environment(state: Path) -> dict[str, str]:
    # Without this file in its home, Ray asks the cloud metadata addresses where it is.
    (state / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR") and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "HOME": str(state),
        "NCRAY_CACHE": str(cache_folder()),  # absolute, since workers start in another folder
        "RAY_TMPDIR": str(state),
        "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise follow HOME
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes the node's address loopback, on Linux too
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RES_OPTIONS": "attempts:0",  # torch would ask DNS for the name of the loopback address
    }

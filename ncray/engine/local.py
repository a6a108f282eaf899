"""A private Ray on this machine that connects to nothing but loopback."""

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

from ncray._errors import EngineError
from ncray.engine.jobs import Order
from ncray.engine.processes import kill_session
from ncray.store.locations import cache_folder

_LONGEST_TEMP = 20  # a socket's path has at most 107 bytes, and Ray's own part of it is long


class LocalRay:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log

    def has_ended(self, wait: float) -> bool:
        try:
            status = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return False
        if status != 0:
            raise EngineError(f"Ray stopped with status {status}. Its last words are in {self._log}.")
        return True


@contextlib.contextmanager
def local_ray(order: Order, log: Path) -> Iterator[LocalRay]:
    """Run the order. Leaving the block ends Ray, and so does the death of this process."""
    short_temp = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    state = Path(tempfile.mkdtemp(prefix="ncray", dir=short_temp))
    with contextlib.ExitStack() as stack:
        for scratch in (state, order.storage):
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        shutil.rmtree(
            order.storage, ignore_errors=True
        )  # left by a killed run; Ray Train would resume from it
        (state / "order.json").write_text(order.model_dump_json(), encoding="utf-8")
        # Without this file in its home, Ray asks the cloud metadata addresses where it is.
        (state / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "ncray.engine.driver", str(state), str(Path.home())],
            env=_environment(state),
            stdin=subprocess.PIPE,  # never written: the driver watches for it to close
            stdout=stack.enter_context(log.open("ab")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(kill_session, process.pid)
        yield LocalRay(process, log)


def _environment(state: Path) -> dict[str, str]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "RAY_ADDRESS" and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "HOME": str(state),
        "NCRAY_CACHE": str(cache_folder()),  # absolute, since workers start in another folder
        "RAY_TMPDIR": str(state),
        "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise follow HOME
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes the node's address loopback, on Linux too
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RES_OPTIONS": "attempts:0",  # torch would ask DNS for the name of the loopback address
    }

"""Ray's driver, in a child process: `python -m ncray.runner.ray.driver STATE HOME`.

`ray_driver` starts it, either on a cluster or with a local Ray that connects to nothing but loopback.
"""

import contextlib
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ncray.core import processes
from ncray.core.errors import InputError, RunnerError
from ncray.core.imports import import_quickly
from ncray.core.locations import PACKAGE, cache_folder
from ncray.core.processes import die_with_parent
from ncray.runner.specs import ExperimentSpec

# The driver and its parent talk through these files.
EXPERIMENT, MESSAGES, REFUSAL = "experiment.json", "messages.txt", "refusal.txt"
READY = "ready"  # The driver sends this message once every check has passed.
_LONGEST_TEMP = 20  # A socket's path has at most 107 bytes, and Ray's part of it is long.


class Driver:
    """The parent's handle on the process of Ray's driver."""

    def __init__(self, process: subprocess.Popen[bytes], state: Path, log: Path) -> None:
        self._process, self._state, self._log = process, state, log
        self._lines_read = 0

    def has_ended(self, wait: float) -> bool:
        """Wait up to `wait` seconds for the driver to end. Raises if it has refused the run or failed."""
        try:
            status = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return False
        if (self._state / REFUSAL).exists():
            raise InputError((self._state / REFUSAL).read_text(encoding="utf-8"))
        if status != 0:
            raise RunnerError(f"Ray stopped with status {status}. Its log is {self._log}.")
        return True

    def new_messages(self) -> list[str]:
        *lines, _unfinished = (self._state / MESSAGES).read_text(encoding="utf-8").split("\n")
        new, self._lines_read = lines[self._lines_read :], len(lines)
        return new


@contextlib.contextmanager
def ray_driver(experiment: ExperimentSpec, log: Path) -> Iterator[Driver]:
    """Run the experiment. Its trials are killed when the block is left, or when this process dies."""
    short_temp = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    state = Path(tempfile.mkdtemp(prefix="ncray", dir=short_temp))
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, state, ignore_errors=True)
        stack.enter_context(experiment.fresh_storage())
        (state / EXPERIMENT).write_text(experiment.model_dump_json(), encoding="utf-8")
        (state / MESSAGES).touch()
        environment = os.environ if experiment.cluster.address else private_environment(state)
        command = processes.python("ncray.runner.ray.driver", state, Path.home())
        output = stack.enter_context(log.open("ab"))
        yield Driver(stack.enter_context(processes.child(command, environment, output)), state, log)


def private_environment(state: Path) -> dict[str, str]:
    """Return the environment for a local Ray that needs a token and connects only to loopback."""
    # Unless this file is in its home folder, Ray calls cloud metadata addresses to learn where it runs.
    (state / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR") and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "HOME": str(state),
        "NCRAY_CACHE": str(cache_folder()),  # Workers start in another folder, so the path is absolute.
        "RAY_TMPDIR": str(state),
        "PYTHONUSERBASE": site.getuserbase(),  # Python would look for it under the new HOME.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_prestart_worker_first_driver": "0",  # Such workers would have the wrong HOME, and never be used.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This gives the node a loopback address, on Linux too.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RES_OPTIONS": "attempts:0",  # torch would otherwise ask DNS for the name of the loopback address.
    }


def main(state: Path, home: str) -> None:
    """Start or join Ray, check the nodes, and run each round of the experiment that is saved in `state`."""
    die_with_parent(lambda: shutil.rmtree(state, ignore_errors=True))
    experiment = ExperimentSpec.model_validate_json((state / EXPERIMENT).read_bytes())
    cluster = experiment.cluster

    # These imports are slow, so they wait until the process is sure to die with its parent.
    import_quickly("ncray.runner.ray.tuner")
    import ray

    from ncray.runner.placement import fallback
    from ncray.runner.ray import preflight, tuner

    def tell(message: str) -> None:
        with (state / MESSAGES).open("a", encoding="utf-8") as file:
            file.write(message + "\n")

    if cluster.address is None:
        ray.init(
            address="local",
            num_cpus=cluster.total.cpus,
            num_gpus=cluster.total.gpus,
            include_dashboard=False,
            object_store_memory=100 * 2**20,  # Only settings and metrics pass through the object store.
            runtime_env={"env_vars": {"HOME": home}},
        )
    else:
        # Every node must run this copy of ncray. A submitted job has already shipped it.
        shipped = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "NCRAY_SHIPPED" in os.environ
        ray.init(cluster.address, runtime_env={} if shipped else {"py_modules": [str(PACKAGE)]})
    try:
        real_gpus = preflight.check(experiment, tell)
    except InputError as error:
        (state / REFUSAL).write_text(str(error), encoding="utf-8")
        os._exit(2)
    tell(READY)
    for this_round in chain([experiment], fallback.later_rounds(experiment, tell)):
        for specs in this_round.groups:
            tuner.run_group(specs, this_round, real_gpus)
    os._exit(0)  # The parent kills a local Ray's processes, which is seconds faster than `ray.shutdown`.


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

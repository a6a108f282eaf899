"""Machines for cluster tests: namespaces with a network, processes, mounts and a home of their own.

Nothing in one can reach beyond it, and `ray stop` there sees no other Ray.
"""

import contextlib
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.commands import REPOSITORY, finish, wait_for

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_worker_niceness": "0",
    "RES_OPTIONS": "attempts:0",
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "100000000",
}
_NETWORKED = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "0123456789abcdef",
    "RAY_health_check_period_ms": "1000",
    "NCRAY_CACHE": "/var/tmp/cache",
}
_FAKE_HEAD = "ray.head.default"  # the stand-in provider knows its head by this name alone
_RAY = "import ray.scripts.scripts as scripts; scripts.main()"
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
# Only with that switch on may a node join, and with it Ray probes a public address to learn its own.
_JOIN = """
import os, sys
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
import ray._private.services, ray.scripts.scripts
ray._private.services.node_ip_address_from_perspective = lambda *_, **__: os.environ["NODE"]
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
ray.scripts.scripts.main()
"""


def descendants(parent, named):
    """Those whose command line has this text."""
    found = []
    for process in parent.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if named in " ".join(process.cmdline()) else []
    return found


class Machine:
    def __init__(self, holder, home, environment):
        self.home, self.environment, self._holder = home, environment, holder
        (self.init,) = wait_for(
            lambda: [p for p in psutil.Process(holder.pid).children() if p.name() == "bash"]
        )
        self.enter = ["nsenter", f"--target={self.init.pid}", "--net", "--pid", "--mount", f"--wd={home}"]

    def run(self, *command):
        command = [*self.enter, *map(str, command)]
        return subprocess.run(
            command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )

    def do(self, *command):
        return finish(*self.enter, *command, env=self.environment, stdin=subprocess.DEVNULL)

    def shell(self, script):
        return self.do("bash", "-ec", script)

    def ncray(self, *arguments):
        return self.run(sys.executable, "-m", "ncray", *arguments)

    def start_ray(self, *arguments):
        self.do(sys.executable, "-c", _JOIN if "--head" not in arguments else _RAY, "start", *arguments)

    def processes(self, named):
        return descendants(self.init, named)

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.init.kill()
        self._holder.wait()


@contextlib.contextmanager
def machine(home, *programs, **variables):
    for program in ("unshare", "nsenter", "ip", *programs):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs root, to make namespaces")
    home.mkdir(parents=True, exist_ok=True)
    # Without it, Ray asks the cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = QUIET | {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(REPOSITORY),
        "LANG": "C.UTF-8",
        "RAY_TMPDIR": "/run",
        "TMPDIR": "/run",
    }
    # These choose the BLAS kernels, and so the last digit of numbers that tests compare with the host's.
    environment |= {
        name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS_", "MKL_"))
    }
    # bash reaps the orphans, which would otherwise look alive to `ray stop`.
    with subprocess.Popen([*_UNSHARE, "bash", "-c", "sleep infinity & wait"]) as holder:
        try:
            made = Machine(holder, home, environment | variables)
            made.shell("ip link set lo up; mount -t tmpfs own /run; mount -t tmpfs own /var/tmp")
            yield made
        finally:
            holder.kill()


def serve_ssh(host, login_home, key=None, address="127.0.0.1", profile=""):
    """root logs in with a throw-away key, into a throw-away home. Returns the key."""
    login_home.mkdir(exist_ok=True)
    keys = Path(tempfile.mkdtemp(dir=host.home))
    key = key or keys / "user"
    users = Path("/etc/passwd").read_text().replace(":/root:", f":{login_home}:", 1)
    (keys / "passwd").write_text(users)
    if not (login_home / "ncray-env").exists():
        (login_home / "ncray-env").symlink_to(sys.prefix)
        exports = " ".join(f"{name}={value}" for name, value in (QUIET | {"RAY_TMPDIR": "/run/head"}).items())
        (login_home / ".bashrc").write_text(f"export {exports}\n{profile}")
    options = [f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none", f"ListenAddress={address}"]
    options += ["UsePAM=no", "PermitRootLogin=prohibit-password"]
    host.shell(
        f"cd {shlex.quote(str(keys))}; for k in host user; do ssh-keygen -q -t ed25519 -N '' -f $k; done; "
        "mount --bind passwd /etc/passwd; mkdir /run/sshd /run/head"
    )
    host.do(shutil.which("sshd"), "-f", "/dev/null", "-h", keys / "host", *(f"-o{each}" for each in options))
    return key


class Network:
    """Machines joined by a bridge in the head's namespace, with no route beyond. Each has its own cache."""

    HEAD = "10.77.0.1"
    address = f"{HEAD}:6379"

    def __init__(self, stack, scratch, *programs):
        self._stack, self._scratch, self._programs = stack, scratch, programs
        self._links, self.key = itertools.count(2), None
        self.head = self._machine("head", self.HEAD)
        self.head.shell(f"ip link add eth0 up type bridge; ip addr add {self.HEAD}/24 dev eth0")
        self.head.shell("ip link set eth0 address 02:00:00:00:00:01")

    def _machine(self, name, address):
        variables = _NETWORKED | {"NODE": address}
        made = self._stack.enter_context(machine(self._scratch / name, *self._programs, **variables))
        # Debian and Ubuntu give a machine's own name this address.
        made.shell('echo "127.0.0.1 localhost\n127.0.1.1 $(hostname)" > /run/hosts')
        made.shell("mount --bind /run/hosts /etc/hosts")
        return made

    def add_machine(self, address=None):
        """A machine that has died may be started again under its address."""
        number = next(self._links)
        address, link = address or f"10.77.0.{number}", f"to{number}"
        node = self._machine(link, address)
        in_the_head = ("nsenter", f"--target={self.head.init.pid}", "--net")
        cable = ("type", "veth", "peer", "name", "eth0", "netns", node.init.pid)
        finish(*in_the_head, "ip", "link", "add", link, "master", "eth0", "up", *cable)
        node.shell(f"ip addr add {address}/24 dev eth0; ip link set eth0 up")
        self.head.shell("ip neigh flush all")
        return node

    def start_head(self):
        own = f"--node-ip-address={self.HEAD}"
        self.head.start_ray("--head", "--num-cpus=0", own, "--include-dashboard=false")

    def add_node(self):
        node = self.add_machine()
        own = f"--node-ip-address={node.environment['NODE']}"
        node.start_ray(f"--address={self.address}", "--num-cpus=1", own)
        return node

    def serve_ssh(self, host):
        """Its `ray start` is told the machine's address and CPUs, and looks for neither."""
        address = host.environment["NODE"]
        code, cpus = (_RAY, 0) if host is self.head else (_JOIN, 1)
        ray = f"~/ncray-env/bin/python -c {shlex.quote(code)}"
        profile = (
            f"export NODE={address} NCRAY_CACHE=/var/tmp/cache RAY_health_check_period_ms=1000\n"
            f'ray() {{ if [ "$1" = start ]; then {ray} "$@" --node-ip-address=$NODE --num-cpus={cpus}; '
            'else command ray "$@"; fi; }\n'
        )
        self.key = serve_ssh(host, self._scratch / f"login-{address}", self.key, address, profile)
        return host


def start_autoscaling_head(host, worker_resources):
    """With Ray's own stand-in provider, whose nodes are processes. There is none at first."""
    kinds = {
        _FAKE_HEAD: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": worker_resources, "node_config": {}, "min_workers": 0, "max_workers": 1},
    }
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    config = {"cluster_name": "test", "provider": provider, "max_workers": 1, "idle_timeout_minutes": 30}
    config |= {"available_node_types": kinds, "head_node_type": _FAKE_HEAD, "auth": {}, "file_mounts": {}}
    config |= {"cluster_synced_files": [], "file_mounts_sync_continuously": False, "upscaling_speed": 1}
    for commands in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    ):
        config[f"{commands}_commands"] = []
    (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    host.environment |= {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": "0",
    }
    host.environment["RAY_AUTH_TOKEN"] = "0123456789abcdef"
    host.start_ray("--head", "--num-cpus=0", f"--autoscaling-config={host.home}/ray_bootstrap_config.yaml")

"""A client for Ray's job API on a cluster's head, reached directly or through an SSH tunnel."""

import contextlib
import logging
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ncray.core import processes
from ncray.core.errors import SOME_FAILED, InputError, RunnerError, Unreachable
from ncray.runner.ray.tunnel import SSH_FAILED

_SECONDS_FOR_A_TUNNEL, _SECONDS_FOR_A_REQUEST = 90, 120
_TOKEN = Path("~/.ray/auth_token")


@contextlib.contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise RunnerError(f"the connection to the cluster failed: {_one_line(error)}") from None


@dataclass(frozen=True)
class RayJob:
    """A job on a cluster. Its exit status is `None` while it is running."""

    _client: Any
    id: str
    tags: dict[str, str]

    def exit_status(self) -> int | None:
        with _explaining_failures():
            info = self._client.get_job_info(self.id)
        if not info.status.is_terminal():
            return None
        if info.status == "SUCCEEDED":
            return 0
        return info.driver_exit_code if (info.driver_exit_code or 0) > 0 else SOME_FAILED

    def log(self) -> str:
        with _explaining_failures():
            return self._client.get_job_logs(self.id)

    def stop(self) -> None:
        with _explaining_failures():
            self._client.stop_job(self.id)

    def delete(self) -> None:
        with _explaining_failures():
            self._client.delete_job(self.id)


class JobClient:
    """Lists and submits the jobs of the cluster whose dashboard is at `url`."""

    def __init__(self, url: str) -> None:
        from ray.job_submission import JobSubmissionClient

        class Client(JobSubmissionClient):
            def _do_request(self, *arguments: Any, **options: Any) -> Any:
                # Ray sets no time limit, and a laptop that has lost its network would wait for ever.
                options.setdefault("timeout", _SECONDS_FOR_A_REQUEST)
                return super()._do_request(*arguments, **options)

        for talkative in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(talkative).setLevel(logging.ERROR)
        self._client = Client(url)

    def running(self) -> list[RayJob]:
        with _explaining_failures():
            jobs = self._client.list_jobs()
        return [
            RayJob(self._client, job.submission_id or job.job_id or "", job.metadata or {})
            for job in jobs
            if not job.status.is_terminal()
        ]

    def submit(self, command: str, folder: Path, tags: dict[str, str]) -> RayJob:
        name = f"ncray-{uuid.uuid4().hex[:12]}"
        environment = {"working_dir": str(folder), "env_vars": {"NCRAY_SHIPPED": "1"}}
        with _explaining_failures():
            self._client.submit_job(
                entrypoint=command, submission_id=name, runtime_env=environment, metadata=tags
            )
        return RayJob(self._client, name, tags)


@contextlib.contextmanager
def connect(url: str | None, cluster_file: Path | None) -> Iterator[JobClient]:
    """Connect to a head, through an SSH tunnel if there is a cluster file, and otherwise at `url`.

    Raises `Unreachable` if no cluster answers.
    """
    _prepare_environment()
    with contextlib.ExitStack() as stack:
        try:
            client = JobClient(stack.enter_context(_tunnel(cluster_file)) if cluster_file else str(url))
        except Exception as error:
            if "uthenticat" in f"{type(error).__name__} {error}":
                raise InputError(
                    "the cluster needs its access token. Put it in ~/.ray/auth_token, as `ray up` does, "
                    "or in RAY_AUTH_TOKEN."
                ) from None
            if not cluster_file:
                raise Unreachable(f"no cluster answers: {_one_line(error)}") from None
            message = f"the head of {cluster_file} does not answer ({_one_line(error)}). "
            message += f"Start it with `ray up {cluster_file}`, or run on this machine with --local."
            if SSH_FAILED in str(error):
                message += " If it is running, check the network and firewall first: `ray up` restarts Ray."
            raise Unreachable(message) from None
        yield client


def _prepare_environment() -> None:
    for overriding in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would prefer these to `url`.
        os.environ.pop(overriding, None)
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [unproxied, "127.0.0.1"]))
    # With no token at hand, Ray would refuse to contact even a cluster that needs none.
    if not ({"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys() or _TOKEN.expanduser().exists()):
        os.environ.setdefault("RAY_AUTH_MODE", "disabled")


@contextlib.contextmanager
def _tunnel(cluster_file: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = processes.python("ncray.runner.ray.tunnel", cluster_file, port)
    with tempfile.TemporaryFile() as log, processes.child(command, os.environ, log) as process:
        deadline = time.monotonic() + _SECONDS_FOR_A_TUNNEL
        while not _is_open(port):
            if process.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ConnectionError(last_line if process.returncode else SSH_FAILED)
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")

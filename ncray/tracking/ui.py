"""Serving MLflow's web interface on loopback."""

import os
import socket
import sys

from ncray.core.errors import InputError
from ncray.core.terminal import say
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan
from ncray.tracking import chart_view, database
from ncray.tracking.tracker import Refused, sync

_HOST, _USUAL_PORT = "127.0.0.1", 5000


def show(folder: OutputFolder, port: int | None) -> None:
    """This process is replaced by the server, so that Ctrl-C reaches it directly."""
    plan, server = folder.plan(), database.user_tracking_uri()
    if server and server.startswith(("http://", "https://")):
        address = _link(database.without_password(server), plan, folder)
        print(f"MLFLOW_TRACKING_URI names a server, so the runs are there: {address}")
        return
    port = _free_port(port)
    path = database.database_path(folder, plan.id)
    if not folder.is_running():
        try:
            sync(folder)
        except Refused as refusal:
            say(str(refusal))
    elif not server and not path.exists():
        raise InputError(f"the sweep in {folder.path} has only just started. Try again in a moment.")

    address = _link(f"http://{_HOST}:{port}", plan, folder)
    print(f"In a few seconds, open {address}\nCtrl-C ends the server.", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(folder.path / "mlartifacts")]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": server or database.sqlite_uri(path),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    os.execve(sys.executable, command, os.environ | database.QUIET | settings)


def _link(address: str, plan: Plan, folder: OutputFolder) -> str:
    try:
        return chart_view.link(address, plan, folder)
    except Exception as error:  # The bare address still serves, if the store is down or read-only.
        say(f"The link leads to MLflow's front page, since its store did not answer: {type(error).__name__}")
        return address


def _free_port(wanted: int | None) -> int:
    for port in [_USUAL_PORT, 0] if wanted is None else [wanted]:
        try:
            with socket.create_server((_HOST, port)) as probe:
                return probe.getsockname()[1]
        except OSError:
            continue
    raise InputError(f"port {wanted} is not free. Choose another with --port.")

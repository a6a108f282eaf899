"""Serving MLflow's web interface on loopback."""

import os
import socket
import sys

from ncray.core.errors import InputError
from ncray.core.terminal import say
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Plan
from ncray.tracking import chart_view, database
from ncray.tracking.tracker import BeingWritten, Refused, sync

_HOST, _USUAL_PORT = "127.0.0.1", 5000


def show(folder: OutputFolder, port: int | None) -> None:
    """Serve MLflow's interface for the sweep, or print the link if the user has a server.

    The server replaces this process, so that Ctrl-C reaches it directly.
    """
    plan, server = folder.plan(), database.user_tracking_uri()
    if server and server.startswith(("http://", "https://")):
        address = _link(database.without_password(server), plan, folder)
        print(f"MLFLOW_TRACKING_URI names a server, so the runs are there: {address}")
        return
    port = _free_port(port)
    if not (server and folder.is_running()):  # A running sweep keeps the user's store up to date.
        _catch_up(plan, folder)

    address = _link(f"http://{_HOST}:{port}", plan, folder)
    print(f"In a few seconds, open {address}\nCtrl-C ends the server.", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(folder.path / "mlartifacts")]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": server or database.sqlite_uri(database.database_path(folder, plan.id)),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    os.execve(sys.executable, command, os.environ | database.QUIET | settings)


def _catch_up(plan: Plan, folder: OutputFolder) -> None:
    try:
        sync(folder)
    except Refused as refusal:
        say(str(refusal))
    except BeingWritten:
        if not database.database_path(folder, plan.id).exists():
            raise InputError(
                f"the sweep in {folder.path} has only just started. Try again in a moment."
            ) from None
        return
    if folder.is_running():
        say("The running sweep does not log to this machine. For its later epochs, start `ncray ui` again.")


def _link(address: str, plan: Plan, folder: OutputFolder) -> str:
    """The link to the first ratio's curves, and then lines with those of the others."""
    try:
        (first, link), *others = chart_view.links(address, plan, folder).items()
    except Exception as error:  # The bare address still serves, if the store is down or read-only.
        say(f"The link leads to MLflow's front page, since its store did not answer: {type(error).__name__}")
        return address
    shown = [f"That shows {first}. The others:"] if others else []
    return "\n".join([link, *shown, *(f"  {label}: {other}" for label, other in others)])


def _free_port(wanted: int | None) -> int:
    for port in [_USUAL_PORT, 0] if wanted is None else [wanted]:
        try:
            with socket.create_server((_HOST, port)) as probe:
                return probe.getsockname()[1]
        except OSError:
            continue
    raise InputError(f"port {wanted} is not free. Choose another with --port.")

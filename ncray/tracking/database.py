"""Which MLflow store a sweep uses, and opening it quietly."""

import logging
import os
import re
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import filelock

from ncray.core import files
from ncray.core.errors import InputError
from ncray.core.locations import cache_folder, is_on_network_mount
from ncray.store.output_folder import OutputFolder

if TYPE_CHECKING:
    from mlflow import MlflowClient

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # MLflow would otherwise download model prices.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}
_DEFAULTS = {
    # With MLflow's defaults, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    # A pooled connection would go on writing to a database that has been deleted and made anew.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}
_FOLDER = "NCRAY_MLFLOW_FOLDER"
_LASTING_TEMP = Path("/var/tmp")  # Unlike /tmp and Slurm's TMPDIR, it outlasts a reboot and a job.


def user_tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def without_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def database_path(folder: OutputFolder, sweep_id: str) -> Path:
    """The SQLite file's path: in OUT, unless that is on a network mount, where locks are unreliable."""
    if is_on_network_mount(folder.path):
        return _private_local_folder() / sweep_id / "mlflow.db"
    return folder.path / "mlflow.db"


def _private_local_folder() -> Path:
    """A folder on a local disk that only this user can enter: in the cache, or else a temporary one."""
    name = f"ncray-mlflow-{os.getuid()}"
    places = [cache_folder() / "mlflow", _LASTING_TEMP / name, Path(tempfile.gettempdir(), name)]
    for place in (each for each in places if not is_on_network_mount(each.resolve())):
        with suppress(OSError):
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not place.is_symlink() and place.stat().st_uid == os.getuid():  # Anyone may take a name there.
                place.chmod(0o700)
                return place
    raise InputError(
        "MLflow's database needs a local disk, and neither OUT, the cache nor a temporary folder is on one. "
        "Set TMPDIR to a local folder, or MLFLOW_TRACKING_URI to a server."
    )


def writers_lock(folder: OutputFolder, sweep_id: str, seconds: float) -> filelock.BaseFileLock:
    """The lock to hold while writing runs to this machine's database.

    OUT's lock does not serve, because another machine may hold it.
    """
    path = database_path(folder, sweep_id).with_name(".mlflow.lock")
    if path.parent == folder.path and not folder.path.is_dir():
        folder.require_in_place()
    return filelock.FileLock(path, timeout=seconds, thread_local=False)


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def connect(folder: OutputFolder, sweep_id: str) -> "MlflowClient":
    """A quiet client of the user's store, or else of the sweep's database, which is created if need be."""
    os.environ.update(_DEFAULTS | dict(os.environ) | QUIET)
    from mlflow import MlflowClient  # MLflow reads some of those variables when it is imported.

    for talkative in ("mlflow", "alembic"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    # These loggers print a traceback for each database error, which the tracker reports in one line.
    for talkative in ("mlflow.store", "sqlalchemy.pool"):
        logging.getLogger(talkative).setLevel(logging.CRITICAL)
    if server := user_tracking_uri():
        return _client(server, "Whoever looks after it must match it to your MLflow, or the other way round.")
    path = database_path(folder, sweep_id)
    if not path.exists():
        # Create it under a temporary name, because MLflow cannot open a half-created database.
        if path.parent != folder.path:  # If OUT has been moved away, no new one should appear.
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not folder.path.is_dir():
            folder.require_in_place()
        for leftover in path.parent.glob(f"{path.name}.*{files.PARTIAL}*"):
            leftover.unlink()
        partial = files.partial_beside(path)
        MlflowClient(sqlite_uri(partial)).search_experiments()
        partial.replace(path)
    upgrade = f"mlflow db upgrade {shlex.quote(sqlite_uri(path))}"
    return _client(sqlite_uri(path), f"Remove {path} and it is rebuilt. To keep your notes in it: {upgrade}")


def _client(uri: str, mend: str) -> "MlflowClient":
    """A client of `uri`. `mend` is the advice to give if another version of MLflow wrote the database."""
    from mlflow import MlflowClient, MlflowException

    try:
        return MlflowClient(uri)
    except MlflowException as error:
        if "out-of-date database schema" not in error.message:
            raise
        raise InputError(f"its database was written by another version of MLflow. {mend}") from None


def experiment_name(sweep_name: str) -> str:
    """The sweep's name, inside `NCRAY_MLFLOW_FOLDER` if that is set.

    Databricks files each experiment in a folder of its workspace, so it needs that variable.
    """
    folder = os.environ.get(_FOLDER, "")
    if (user_tracking_uri() or "").startswith("databricks") and not folder.startswith("/"):
        raise InputError(f"Databricks needs a folder for the experiment. Set {_FOLDER}=/Users/YOUR-LOGIN.")
    return f"{folder.rstrip('/')}/{sweep_name}" if folder else sweep_name

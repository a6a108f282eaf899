"""Where MLflow keeps a sweep's artifacts."""

import sqlite3
from contextlib import closing

from ncray.store.output_folder import OutputFolder
from ncray.tracking import database


def location(folder: OutputFolder) -> str | None:
    """The artifact location for a new experiment, or `None` to let a server choose.

    A database needs a location, or MLflow would use the current folder.
    """
    server = database.user_tracking_uri() or ""
    return (
        None
        if server.startswith(("http://", "https://", "databricks"))
        else (folder.path / "mlartifacts").as_uri()
    )


def follow_folder(folder: OutputFolder, sweep_id: str, recorded: str) -> None:
    """Update the artifact paths after OUT has moved. This uses SQL, because MLflow has no call for it."""
    here = location(folder)
    if database.user_tracking_uri() or recorded == here:
        return
    with closing(sqlite3.connect(database.database_path(folder, sweep_id), timeout=20)) as store, store:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (recorded, here))

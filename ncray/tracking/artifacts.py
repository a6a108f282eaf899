"""Where MLflow keeps a sweep's artifacts."""

import sqlite3
from contextlib import closing

from ncray.results.output_folder import OutputFolder
from ncray.tracking import database


def location(folder: OutputFolder) -> str | None:
    """A server chooses for itself. A database's default is under whatever the current directory is."""
    server = database.own_server() or ""
    return (
        None
        if server.startswith(("http://", "https://", "databricks"))
        else (folder.path / "mlartifacts").as_uri()
    )


def follow_folder(folder: OutputFolder, sweep_id: str, recorded: str) -> None:
    """The database of a moved or copied OUT names the old place, and MLflow has no call to change that."""
    here = location(folder)
    if database.own_server() or recorded == here:
        return
    with closing(sqlite3.connect(database.database_path(folder, sweep_id), timeout=20)) as store, store:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (recorded, here))

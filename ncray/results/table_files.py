"""Writing a sweep's three frames as CSV files."""

import io

from ncray.results.csv_files import write_frame
from ncray.results.frames import Results
from ncray.results.memo import is_current, stamp
from ncray.results.output_folder import TABLES, OutputFolder


def write_tables(results: Results, folder: OutputFolder) -> None:
    """history.csv can have gigabytes, so it is left alone if it already has this content."""
    stored = results._stored
    made_from = stamp(stored.plan.model_dump(mode="json", include={"cells"}), stored.checksums)
    with folder.own_files.changing() as own:
        for name in TABLES:
            file_name = folder.table(name).name
            if name == "history" and is_current(own, file_name, made_from):
                continue
            with own.replacing(file_name, made_from) as file:
                write_frame(getattr(results, name), file)


def remove_tables(folder: OutputFolder) -> None:
    with folder.own_files.changing() as own:
        for name in (*TABLES, "search"):
            own.remove(folder.table(name).name)


def csv_files(results: Results) -> dict[str, bytes]:
    """results.csv and summary.csv, for a report outside OUT."""
    found = {}
    for name in ("results", "summary"):
        write_frame(getattr(results, name), content := io.BytesIO())
        found[f"{name}.csv"] = content.getvalue()
    return found

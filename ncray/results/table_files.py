"""Writing a sweep's three frames as CSV files."""

import io

from ncray.core import files
from ncray.results.csv_files import write_frame
from ncray.results.frames import Results
from ncray.results.output_folder import TABLES, OutputFolder
from ncray.results.seals import file_stamp, seal


def write_tables(results: Results, folder: OutputFolder) -> None:
    """history.csv can have gigabytes, so it is left alone if it already has this content."""
    stored, path, saved = results._stored, folder.table("history"), folder.path / ".history"
    content = seal(stored.plan.model_dump(mode="json", include={"cells"}), stored.checksums)
    is_current = files.begins_with(saved, seal(content, file_stamp(path)))
    for name in TABLES:
        if name != "history" or not is_current:
            with files.replacing(folder.table(name)) as file:
                write_frame(getattr(results, name), file)
    files.write_text(saved, seal(content, file_stamp(path)))


def csv_files(results: Results) -> dict[str, bytes]:
    """results.csv and summary.csv, for a report outside OUT."""
    found = {}
    for name in ("results", "summary"):
        write_frame(getattr(results, name), content := io.BytesIO())
        found[f"{name}.csv"] = content.getvalue()
    return found

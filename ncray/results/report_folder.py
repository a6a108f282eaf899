"""OUT/report, and the list of the files that ncray wrote there."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
from pydantic import BaseModel

from ncray.core import files
from ncray.results.output_folder import OutputFolder

_OWN_NAME = re.compile(r"((tables|figures)/)?[\w-]+\.(md|tex|csv|html|png|pdf)")


class _Listing(BaseModel):
    files: list[str] = []
    private: bool = True  # True if the report may show patients' images and file names.


class ReportFolder:
    def __init__(self, folder: OutputFolder) -> None:
        self.path = folder.path / "report"
        self.page = self.path / "index.html"
        self._listing = self.path / "files.json"

    def shareable_files(self) -> list[Path]:
        """The page and the combined tables, which MLflow may receive unless they show private images."""
        listing = self._read()
        paths = [self.path / name for name in listing.files if "/" not in name and not listing.private]
        return [path for path in paths if path.is_file()]

    @contextmanager
    def rewriting(self, private: bool) -> Iterator[Callable[[str, bytes], None]]:
        """Delete the earlier report, but not the user's own files, and yield a function that saves a file.

        Deleting first means that no outdated figure or private image is left beside the new tables.
        """
        self.path.mkdir(exist_ok=True)
        listing = _Listing(private=private)

        def save(name: str, content: bytes) -> None:
            listing.files.append(name)
            self._listing.write_text(listing.model_dump_json())
            (self.path / name).parent.mkdir(exist_ok=True)
            files.write_bytes(self.path / name, content)

        with filelock.FileLock(self.path / ".lock"):
            for name in self._read().files:
                (self.path / name).unlink(missing_ok=True)
            yield save

    def clear(self) -> None:
        if self.path.is_dir():
            with self.rewriting(private=True):
                pass

    def _read(self) -> _Listing:
        with suppress(OSError, ValueError):
            listing = _Listing.model_validate_json(self._listing.read_bytes())
            return _Listing(files=list(filter(_OWN_NAME.fullmatch, listing.files)), private=listing.private)
        return _Listing()

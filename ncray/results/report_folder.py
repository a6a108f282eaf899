"""A report's folder, which is usually OUT/report, and the list of the files that ncray wrote there."""

import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import filelock
from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import InputError
from ncray.core.locations import user_path
from ncray.results.intervals import Answers
from ncray.results.output_folder import OutputFolder
from ncray.results.seals import seal

_OWN_NAME = re.compile(r"((tables|figures)/)?[\w-]+\.(md|tex|csv|html|png|pdf|txt|bib)")


class _Listing(BaseModel):
    files: list[str] = []
    private: bool = True  # True if the report may show patients' images and file names.
    seals: dict[str, str] = {}  # A file that may be kept for the next report has a seal of its inputs.


class Rewriting:
    """The report that is being written."""

    def __init__(self, path: Path, listing: _Listing) -> None:
        self._path, self._listing = path, listing

    def kept(self, name: str) -> bytes | None:
        return files.read_bytes(self._path / name) if name in self._listing.seals else None

    def save(self, name: str, content: bytes, inputs: str | None = None) -> None:
        self._listing.files.append(name)
        self.write_listing()  # It is listed first, so that a crash leaves no file unknown to the next report.
        (self._path / name).parent.mkdir(exist_ok=True)
        files.write_bytes(self._path / name, content)
        if inputs:
            self._listing.seals[name] = _sealed(inputs, content)

    def write_listing(self) -> None:
        (self._path / "files.json").write_text(self._listing.model_dump_json())


class ReportFolder:
    def __init__(self, folder: OutputFolder, path: Path | None = None) -> None:
        self.path = path or folder.path / "report"
        self.page = self.path / "index.html"
        self._intervals = self.path / ".intervals"

    @classmethod
    def chosen(cls, folder: OutputFolder, given: Path) -> Self:
        """A folder that the user names, which must hold nothing that a report could overwrite."""
        path = user_path(given).resolve()
        if path.name == "report" and (path.parent / "sweep.json").exists():
            raise InputError(f"--out: {path} is a sweep's own report. Name another folder.")
        try:
            path.mkdir(parents=True, exist_ok=True)
            is_empty = not any(path.glob("[!.]*"))
        except OSError as error:
            raise InputError(f"--out: cannot make the folder {path}: {error.strerror}") from None
        found = cls(folder, path)
        if not (is_empty or found._read().files):
            raise InputError(f"--out: {path} holds other files than a report. Name a new or empty folder.")
        return found

    def shareable_files(self) -> list[Path]:
        """The page and the combined tables, which MLflow may receive unless they show private images."""
        listing = self._read()
        paths = [self.path / name for name in listing.files if "/" not in name and not listing.private]
        return [path for path in paths if path.is_file()]

    @contextmanager
    def rewriting(self, private: bool, inputs: Mapping[str, str] | None = None) -> Iterator[Rewriting]:
        """Delete the earlier report, but for the user's own files and those that have these `inputs`.

        Deleting first means that no outdated figure or private image is left beside the new tables.
        """
        self.path.mkdir(exist_ok=True)
        with filelock.FileLock(self.path / ".lock"):
            earlier, listing = self._read(), _Listing(private=private)
            for name in earlier.files:
                path, own = self.path / name, (inputs or {}).get(name)
                if own and path.is_file() and earlier.seals.get(name) == _sealed(own, files.read_bytes(path)):
                    listing.files.append(name)
                    listing.seals[name] = earlier.seals[name]
                else:
                    path.unlink(missing_ok=True)
            rewriting = Rewriting(self.path, listing)
            try:
                yield rewriting
            finally:
                rewriting.write_listing()

    def clear(self) -> None:
        if self.path.is_dir():
            with self.rewriting(private=True):
                pass

    def saved_intervals(self) -> Answers:
        with suppress(OSError, ValueError):
            saved_seal, _, content = self._intervals.read_text().partition("\n")
            if saved_seal == seal(content):
                return json.loads(content)
        return {}

    def save_intervals(self, answers: Answers) -> None:
        content = json.dumps(answers)
        files.write_text(self._intervals, f"{seal(content)}\n{content}")

    def _read(self) -> _Listing:
        with suppress(OSError, ValueError):
            listing = _Listing.model_validate_json((self.path / "files.json").read_bytes())
            return listing.model_copy(update={"files": list(filter(_OWN_NAME.fullmatch, listing.files))})
        return _Listing()


def _sealed(inputs: str, content: bytes) -> str:
    return seal(inputs, zlib.crc32(content))

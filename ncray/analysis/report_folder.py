"""A report's folder, which is usually OUT/report, and the list of the files that ncray wrote there."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ncray.analysis.intervals import Answers
from ncray.core import files
from ncray.core.errors import InputError
from ncray.core.locations import user_path
from ncray.core.own_files import OwnFiles, in_the_way
from ncray.store.memo import Memo, is_current
from ncray.store.output_folder import OutputFolder

_OWN_NAME = re.compile(r"((tables|figures)/)?[\w-]+\.(md|tex|csv|html|png|pdf|txt|bib)")
_LISTING = "files.json"
_IN_EVERY_REPORT = ("index.html", "table.md", "table.tex", "table.csv", "protocol.txt", "references.bib")
_WITH_GAPS = " with gaps"


class _Listing(BaseModel):
    files: list[str]
    private: bool  # True if the report may show patients' images and file names.


class Rewriting:
    """The report that is being written."""

    def __init__(self, own_files: OwnFiles, kept: list[str], private: bool) -> None:
        self._own, self.names, self._private = own_files, kept, private

    def kept(self, name: str) -> bytes | None:
        """The content of the earlier report's file, if that file is still current."""
        return files.read_bytes(self._own.folder / name) if name in self.names else None

    def has_gaps(self, name: str) -> bool:
        return self._own.made_from(name).endswith(_WITH_GAPS)

    def save(self, name: str, content: bytes, inputs: str = "", has_gaps: bool = False) -> None:
        """Write one of the report's files.

        `inputs` stamps what the file shows. The file has gaps if a later report may be able to show more.
        """
        self._own.write(name, content, inputs + _WITH_GAPS if has_gaps else inputs, self._private)
        if name not in self.names:
            self.names.append(name)


class ReportFolder:
    def __init__(self, folder: OutputFolder, path: Path | None = None) -> None:
        self.path = path or folder.path / "report"
        self.page = self.path / "index.html"
        self._intervals = Memo(self.path / ".intervals")  # Each answer has a stamp of its own sources.
        self._own = OwnFiles(self.path / ".report.json", self._listed_files)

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
        report_folder = cls(folder, path)
        if not (is_empty or report_folder._own.names()):
            raise InputError(f"--out: {path} holds other files than a report. Name a new or empty folder.")
        return report_folder

    def refuse_to_overwrite(self) -> None:
        """Raise if a file of the user's stands where every report has one."""
        for folder in (self.path, self.path / "tables", self.path / "figures"):
            if os.path.lexists(folder) and not folder.is_dir():
                raise in_the_way(folder)
        self._own.refuse_others((*_IN_EVERY_REPORT, _LISTING))

    def has_figures(self) -> bool:
        return any(name.startswith("figures/") for name in self._own.names())

    def shareable_files(self) -> list[Path]:
        """The page and the combined tables, which MLflow may receive unless they show private images."""
        listing = self._listing()
        names = listing.files if listing and not listing.private else []
        paths = [self.path / name for name in names if "/" not in name]
        return [path for path in paths if path.is_file()]

    @contextmanager
    def rewriting(self, private: bool, inputs: Mapping[str, str] | None = None) -> Iterator[Rewriting]:
        """Delete the earlier report, but for the user's own files and those that have these `inputs`.

        Deleting first means that no outdated figure or private image is left beside the new tables.
        """
        self.path.mkdir(exist_ok=True)
        with self._own.changing() as own_files:
            kept = []
            for name in own_files:
                if inputs and name in inputs and is_current(own_files, name, inputs[name]):
                    kept.append(name)
                else:
                    own_files.remove(name)
            yield (rewriting := Rewriting(own_files, kept, private))
            own_files.write(
                _LISTING, _Listing(files=rewriting.names, private=private).model_dump_json().encode()
            )

    def saved_intervals(self) -> Answers:
        return json.loads(self._intervals.read() or "{}")

    def save_intervals(self, answers: Answers) -> None:
        self._intervals.write(json.dumps(answers).encode())

    def _listing(self) -> _Listing | None:
        """Read files.json. Other programs use that name too, so only ncray's exact form counts."""
        with suppress(OSError, ValueError):
            text = (self.path / _LISTING).read_text(encoding="utf-8")
            listing = _Listing.model_validate_json(text)
            is_a_report = "table.md" in listing.files or not listing.files
            if is_a_report and text.startswith(listing.model_dump_json().removesuffix("}")):
                return _Listing(
                    files=list(filter(_OWN_NAME.fullmatch, listing.files)), private=listing.private
                )
        return None

    def _listed_files(self) -> list[str]:
        listing = self._listing()
        return [*listing.files, _LISTING] if listing else []

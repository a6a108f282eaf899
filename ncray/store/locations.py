"""Where data is read from, and where downloads go."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from ncray._errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("NCRAY_CACHE") or platformdirs.user_cache_dir("ncray")).expanduser().resolve()


@dataclass(frozen=True)
class Locations:
    root: Path | None
    """The user's data, which may be read-only."""
    cache: Path

    @classmethod
    def choose(cls, data_root: str | os.PathLike[str] | None = None) -> Self:
        root = data_root or os.environ.get("NCRAY_DATA")
        return cls(Path(root).expanduser().resolve() if root else None, cache_folder())

    def check_root(self) -> None:
        if self.root is not None and not self.root.is_dir():
            raise InputError(f"the data root {self.root} is not a folder. Correct --data-root or NCRAY_DATA.")

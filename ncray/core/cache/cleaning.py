"""Listing the cache's entries, making them private, and removing unused ones."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ncray.core.cache.kinds import HASH, KINDS
from ncray.core.cache.use import alone_with, stamp_of
from ncray.core.errors import InputError
from ncray.core.files import PARTIAL, make_private, partial_beside

_UNFINISHED = rf"(\.[0-9a-f]{{8}})?{re.escape(PARTIAL)}"
_SECONDS_IN_A_DAY = 24 * 3600


@dataclass(frozen=True)
class Entry:
    """An entry found in the cache, finished or not."""

    path: Path  # What is on disk: `whole`, or an unfinished copy that a killed run may have left.
    whole: Path  # The path of the finished entry.

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def label(self) -> str:
        """The entry's name without its hash."""
        return re.sub(f"-?{HASH}.*", "", self.whole.name)

    @property
    def is_removable(self) -> bool:
        return KINDS[self.kind].is_removable

    def size(self) -> int:
        """The total size of the entry's files, in bytes."""
        inside = (Path(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        total = 0
        for path in inside if self.path.is_dir() else [self.path]:
            with suppress(FileNotFoundError):  # A run may be working here.
                total += path.lstat().st_size
        return total

    def days_unused(self) -> float:
        times = [path.stat().st_mtime for path in (self.path, stamp_of(self.whole)) if path.exists()]
        return max(0, time.time() - max(times, default=time.time())) / _SECONDS_IN_A_DAY

    def is_in_use(self) -> bool:
        with suppress(OSError):  # The cache may be read-only.
            if stamp_of(self.whole).exists():
                with alone_with(self.whole) as alone:
                    return not alone
        return False

    def remove_if_unused(self, days: float) -> bool:
        """Remove the entry if nothing has used it for `days`, and return whether it was removed."""
        if not self.is_removable or (unused := self.days_unused()) < days:
            return False
        had_stamp = stamp_of(self.whole).exists()
        try:
            with alone_with(self.whole) as alone:
                # A run may have used the entry meanwhile. A stamp that was just made has no useful time.
                if not alone or (had_stamp and self.days_unused() < unused):
                    return False
                # After the rename, a kill cannot leave half of an entry under the entry's name.
                doomed = self.path.rename(partial_beside(self.whole))
                shutil.rmtree(doomed) if doomed.is_dir() and not doomed.is_symlink() else doomed.unlink()
        except OSError as error:
            raise InputError(f"cannot remove {self.path}: {error.strerror}") from None
        return True


def close_earlier_entries(cache: Path, dataset: str) -> None:
    """Make private every entry that may hold this dataset, even at another size or from changed files."""
    for entry in entries(cache):
        is_of_dataset = entry.kind in ("decoded", "listed") and entry.whole.name.startswith(f"{dataset}-")
        if is_of_dataset or entry.kind in ("features", "listings"):
            make_private(entry.path)


def entries(cache: Path) -> Iterator[Entry]:
    for name, kind in KINDS.items():
        for path in sorted((cache / name).glob("*")):
            if match := re.fullmatch(f"({kind.key_pattern})({_UNFINISHED})?", path.name):
                yield Entry(path, path.with_name(match[1]))

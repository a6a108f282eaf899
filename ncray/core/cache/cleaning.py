"""Listing the cache's entries, closing them to other users, and removing those that have gone unused."""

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
    path: Path  # This may be what a killed run left of `whole`.
    whole: Path

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def label(self) -> str:
        """Its name without the hash."""
        return re.sub(f"-?{HASH}.*", "", self.whole.name)

    @property
    def is_removable(self) -> bool:
        return KINDS[self.kind].is_removable

    def size(self) -> int:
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
        if not self.is_removable or (unused := self.days_unused()) < days:
            return False
        had_stamp = stamp_of(self.whole).exists()
        try:
            with alone_with(self.whole) as alone:
                # A run may have used it meanwhile. The time of a stamp that was just made says nothing.
                if not alone or (had_stamp and self.days_unused() < unused):
                    return False
                # After the rename, a kill cannot leave half of an entry under its own name.
                doomed = self.path.rename(partial_beside(self.whole))
                shutil.rmtree(doomed) if doomed.is_dir() and not doomed.is_symlink() else doomed.unlink()
        except OSError as error:
            raise InputError(f"cannot remove {self.path}: {error.strerror}") from None
        return True


def close_earlier_entries(cache: Path, dataset: str) -> None:
    """Close all that may hold this private dataset, also at other sizes and from files that have changed."""
    for entry in entries(cache):
        is_its_own = entry.kind in ("decoded", "listed") and entry.whole.name.startswith(f"{dataset}-")
        if is_its_own or entry.kind in ("features", "listings"):
            make_private(entry.path)


def entries(cache: Path) -> Iterator[Entry]:
    for name, kind in KINDS.items():
        for path in sorted((cache / name).glob("*")):
            if match := re.fullmatch(f"({kind.key_pattern})({_UNFINISHED})?", path.name):
                yield Entry(path, path.with_name(match[1]))

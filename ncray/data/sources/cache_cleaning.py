"""Listing the cache's entries, closing them to other users, and removing those that have gone unused."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ncray.core.errors import InputError
from ncray.core.files import PARTIAL, make_private, partial_beside
from ncray.data.sources.cache_use import alone_with, stamp_of

_HASH = "[0-9a-f]{24,32}"
# NCRAY_CACHE may name a folder that holds the user's own files too, so only these names count as entries.
_NAMES = {
    "cifar10": r"cifar-10-python\.tar\.gz",
    "decoded": rf".+-\d+px-{_HASH}",
    "features": _HASH,
    "generated": _HASH,
    "listed": f".+-{_HASH}",
    "listings": rf"{_HASH}\.json",
    "mlflow": "[0-9a-f]+",
    "mnist": r"(train|t10k)-\w+-idx\d-ubyte\.gz",
    "unpacked": _HASH,
    "weights": r"resnet\d+-[0-9a-f]{8}\.pth",
}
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
        return re.sub(f"-?{_HASH}.*", "", self.whole.name)

    @property
    def is_removable(self) -> bool:
        """A database may hold notes that were typed into MLflow, which nothing can make again."""
        return self.kind != "mlflow"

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
    for kind, pattern in _NAMES.items():
        for path in sorted((cache / kind).glob("*")):
            if match := re.fullmatch(f"({pattern})({_UNFINISHED})?", path.name):
                yield Entry(path, path.with_name(match[1]))

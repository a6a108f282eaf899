"""Where data is read from, where downloads go, and on what kind of disk a path lies."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import platformdirs
import psutil

from ncray.core.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
SHARED = "NCRAY_SHARED"
_NETWORK_FILESYSTEMS = (
    *("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "panfs", "wekafs"),
    "fuse.",  # Most FUSE filesystems are remote, as sshfs and GlusterFS are.
)
_LOCAL_FUSE = ("fuse.fuse-overlayfs", "fuse.mergerfs")  # The first is the root of many containers.


def user_path(written: str | os.PathLike[str]) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this does not raise for an unknown user."""
    return Path(os.path.expanduser(written))


def after_a_move(setting: Any, homes: Sequence[Path]) -> Any:
    """Replace each absolute path that is gone by the longest end of it that one of `homes` has."""
    if isinstance(setting, dict):
        return {name: after_a_move(value, homes) for name, value in setting.items()}
    if not (isinstance(setting, str) and setting.startswith("/")) or os.path.exists(setting):
        return setting
    parts = Path(setting).parts
    moved = (home.joinpath(*parts[start:]) for start in range(1, len(parts)) for home in homes)
    return str(next(filter(os.path.exists, moved), setting))


def cache_folder() -> Path:
    return user_path(os.environ.get("NCRAY_CACHE") or platformdirs.user_cache_dir("ncray")).resolve()


def on_shared_mount(out: Path) -> Path:
    """The path of an output folder on a cluster's shared storage."""
    return user_path(os.environ.get(SHARED) or "~/ncray") / user_path(out)


def is_on_network_mount(path: Path) -> bool:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of two mounts at one place the later counts, as when autofs has mounted NFS over itself.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    kind = innermost.fstype if innermost else ""
    return kind.startswith(_NETWORK_FILESYSTEMS) and kind not in _LOCAL_FUSE


@dataclass(frozen=True)
class Locations:
    """The folders in which a sweep looks for data and keeps its cache."""

    root: Path | None  # The user's data root, which may be read-only.
    cache: Path
    base: Path = Path()  # The sweep file's folder.
    run: str | None = None  # A launch's id. Its trials share one listing of each dataset's files.

    @classmethod
    def choose(cls, data_root: str | os.PathLike[str] | None = None, base: Path = Path()) -> Self:
        """Take the data root from `data_root` or else NCRAY_DATA, and the cache from `cache_folder`."""
        root = data_root or os.environ.get("NCRAY_DATA")
        return cls(user_path(root).resolve() if root else None, cache_folder(), base.resolve())

    def find(self, written: str) -> Path:
        """Look for a user's path in the sweep file's folder, then the data root, then the current folder."""
        paths = [start / user_path(written) for start in (self.base, self.root, Path.cwd()) if start]
        return Path(os.path.normpath(next(filter(os.path.exists, paths), paths[0])))

    def check_root(self) -> None:
        if self.root is not None and not self.root.is_dir():
            raise InputError(f"the data root {self.root} is not a folder. Correct --data-root or NCRAY_DATA.")

"""The versions of ncray, its libraries and the user's code, which are recorded with results."""

import contextlib
import functools
import platform
import subprocess
from importlib import metadata
from pathlib import Path

__version__ = "0.1.0"


@functools.cache
def versions() -> dict[str, str]:
    installed = {"ncray": __version__, "python": platform.python_version()}
    for library in ("torch", "torchvision", "ray", "mlflow", "numpy", "scikit-learn"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            installed[library] = metadata.version(library)
    return installed


def git_commit(folder: Path) -> str | None:
    """The commit checked out in `folder`, with `-dirty` if tracked files have changed."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None

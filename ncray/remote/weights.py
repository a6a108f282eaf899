"""The weights and checkpoints that a mirror lacks, and whether they outlast the cluster."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from ncray.core.locations import is_on_network_mount
from ncray.runner.ray import cluster_file


class Version(NamedTuple):
    size: int
    seconds: int  # The time of modification.


class HeadWeights(BaseModel):
    """The weights and checkpoints on the head, and whether they survive `ray down`."""

    files: dict[str, Version]  # By path in OUT.
    outlast_the_head: bool

    @classmethod
    def find(cls, out: Path) -> Self:
        """List the weights and checkpoints in `out`. Call this on the head."""
        paths = [*out.glob("trials/*/*.pt"), *out.glob("guessers/*/*.pt")]
        files = {path.relative_to(out).as_posix(): version for path in paths if (version := _version(path))}
        # `ray down` only stops Ray on a lab's own machines.
        is_in_a_lab = cluster_file.of_this_head().get("provider", {}).get("type") == "local"
        return cls(files=files, outlast_the_head=is_in_a_lab or is_on_network_mount(out))

    def missing_from(self, mirror: Path) -> list[str]:
        """List the files of which the mirror has no current copy.

        A user may have fetched some. A copy older than the head's file is of an earlier training.
        """
        return [
            name
            for name, (size, seconds) in self.files.items()
            if not ((copy := _version(mirror / name)) and copy.size == size and copy.seconds >= seconds)
        ]


def _version(path: Path) -> Version | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return Version(status.st_size, int(status.st_mtime))
    return None

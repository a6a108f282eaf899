"""`cluster.json`, which marks a local folder as the mirror of an output folder on a cluster."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import InputError
from ncray.remote.target import Target
from ncray.store.output_folder import OutputFolder

FILE = "cluster.json"


class Link(BaseModel):
    """The cluster and the output folder that a mirror copies."""

    target: Target
    out: Path  # The path on the cluster. A relative one starts at the shared mount.
    settled: bool = False  # True if the sweep had ended before the mirror's last update.

    @classmethod
    def of(cls, folder: OutputFolder) -> Self | None:
        """Read the folder's link. Return `None` if the folder is not a mirror."""
        saved = files.read_json(folder.path / FILE)
        try:
            return None if saved is None else cls.model_validate(saved)
        except ValueError:
            raise InputError(f"{folder.path / FILE} is damaged, or was not written by ncray") from None

    def write(self, folder: OutputFolder) -> None:
        files.write_json(folder.path / FILE, self.model_dump(mode="json"))


def take_over(folder: OutputFolder) -> None:
    """Unlink a mirror before a local run continues in it, so that the cluster cannot overwrite its files."""
    link = Link.of(folder)
    if link and not link.settled:
        raise InputError(
            f"{folder.path} mirrors a sweep that may still be running on {link.target}. Check with "
            f"`ncray status`. If that cluster is gone, remove {folder.path / FILE}. Or choose another --out."
        )
    if link:
        (folder.path / FILE).unlink()

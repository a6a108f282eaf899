"""The file that makes a folder the mirror of a sweep on a cluster."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ncray.core import files
from ncray.core.errors import InputError
from ncray.remote.target import Target
from ncray.results.output_folder import OutputFolder

FILE = "cluster.json"


class Link(BaseModel):
    target: Target
    out: Path
    """On the cluster. A relative one starts at its shared mount."""
    settled: bool = False
    """The sweep had ended when the mirror was last brought up to date."""

    @classmethod
    def of(cls, folder: OutputFolder) -> Self | None:
        saved = files.read_json(folder.path / FILE)
        try:
            return None if saved is None else cls.model_validate(saved)
        except ValueError:
            raise InputError(f"{folder.path / FILE} is damaged, or was not written by ncray") from None

    def write(self, folder: OutputFolder) -> None:
        files.write_json(folder.path / FILE, self.model_dump(mode="json"))


def take_over(folder: OutputFolder) -> None:
    """Before a run on this machine continues in a mirror, whose files the cluster must then leave alone."""
    link = Link.of(folder)
    if link and not link.settled:
        raise InputError(
            f"{folder.path} mirrors a sweep that may still be running on {link.target}. `ncray status` finds "
            f"out. If that cluster is gone, remove {folder.path / FILE}. Or choose another --out."
        )
    if link:
        (folder.path / FILE).unlink()

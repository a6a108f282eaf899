"""The arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ncray.store.output_folder import OutputFolder

_SELECT = "Select epochs by a val/ metric, last, early_stop, or a test/ metric (marked as an oracle)."

Out = Annotated[Path, typer.Argument(metavar="OUT", help="A sweep's output folder.")]
Outs = Annotated[list[Path], typer.Argument(metavar="OUT...", help="One output folder, or several.")]
DataRoot = Annotated[Path | None, typer.Option(metavar="DIR", help="Your datasets. Default: $NCRAY_DATA.")]
Select = Annotated[str | None, typer.Option(metavar="RULE", help=_SELECT)]


def opened(outs: Sequence[Path]) -> "OutputFolder":
    """The output folders as one, with any mirror brought up to date."""
    from ncray.analysis.combine import CombinedFolder
    from ncray.remote import commands
    from ncray.store.output_folder import OutputFolder

    for out in outs:
        commands.refresh(OutputFolder(out))
    return CombinedFolder(outs) if len(outs) > 1 else OutputFolder(outs[0])

"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Argument(metavar="OUT", help="A sweep's output folder.")]
DataRoot = Annotated[Path | None, typer.Option(metavar="DIR", help="Your datasets. Default: $NCRAY_DATA.")]

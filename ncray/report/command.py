"""`ncray report`. It imports what it needs when it runs, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer


def report(out: Annotated[Path, typer.Argument(metavar="OUT", help="A sweep's output folder.")]) -> None:
    """Print the tables and rewrite the CSV files, from the trial folders alone."""
    from ncray.report.results import collect, write_tables
    from ncray.report.tables import print_tables
    from ncray.report.terminal import say
    from ncray.store.output_folder import OutputFolder

    folder = OutputFolder(out)
    plan = folder.plan()
    results = collect(plan, folder)
    print_tables(plan, results)
    try:
        write_tables(results, folder)
    except OSError as error:
        say(f"The CSV files in {folder.path} were not rewritten: {error.strerror}")

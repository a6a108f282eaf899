"""`ncray cache`. It imports what it needs when it runs, so that `--help` answers at once."""

from collections import defaultdict
from typing import Annotated

import typer

_REMOVE = "Remove the entries that have not been used for this many days, but none that a run is using."


def cache(
    remove_unused: Annotated[float | None, typer.Option(metavar="DAYS", help=_REMOVE)] = None,
) -> None:
    """List the downloads, decoded images and features in the cache, with their sizes."""
    from rich.filesize import decimal

    from ncray.core import terminal
    from ncray.core.cache.cleaning import entries
    from ncray.core.errors import InputError
    from ncray.core.locations import cache_folder
    from ncray.core.text import plural

    screen, folder = terminal.console(), cache_folder()
    if remove_unused is not None:
        if not remove_unused >= 0:
            raise InputError(f"--remove-unused should be 0 or more days, got {remove_unused:g}")
        sized = [(entry, entry.size()) for entry in entries(folder)]
        freed = sum(size for entry, size in sized if entry.remove_if_unused(remove_unused))
        screen.print(f"Freed {decimal(freed)}.")

    sizes = defaultdict(list)
    for entry in entries(folder):
        days = int(entry.days_unused())
        when = "in use" if entry.is_in_use() else f"{plural(days, 'day')} ago" if days else "today"
        sizes[entry.kind, entry.label, when if entry.is_removable else "always kept"].append(entry.size())
    table = terminal.table(["kind", "of", "last used"], ["entries", "size"])
    for row, entry_sizes in sizes.items():
        table.add_row(*row, f"{len(entry_sizes):,}", decimal(sum(entry_sizes)))
    if sizes:
        screen.print(table, "")
    screen.print(f"{decimal(sum(map(sum, sizes.values())))} in {folder}", soft_wrap=True)

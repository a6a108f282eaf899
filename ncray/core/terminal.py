"""Printing to a terminal or a pipe. The user's text is never read as markup."""

import os
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table


def discard_output(stream: IO[str]) -> None:
    """Send the stream's further output to the null device.

    Call this once a pipe's reader has left. Python would otherwise fail again as it flushes at exit.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Stop printing once a reader such as `head` has left. Rich would exit, leaving files out of date."""
        self.quiet = True
        discard_output(self.file)


def console(stderr: bool = False) -> Console:
    """A console that prints text literally, and never wraps output to a pipe."""
    screen = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not screen.is_terminal:
        screen.width = 10_000  # Output to a pipe should never be wrapped.
    if not screen.encoding.startswith("utf") and hasattr(screen.file, "reconfigure"):
        screen.file.reconfigure(errors="replace")
    return screen


def say(message: str) -> None:
    """Print a message to standard error."""
    console(stderr=True).print(message, soft_wrap=True)


def table(left: list[str], right: list[str] | None = None) -> Table:
    """A table whose cells wrap in a narrow terminal. Truncating a cell could turn it into another number."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in left:
        grid.add_column(heading, overflow="fold")
    for heading in right or []:
        grid.add_column(heading, overflow="fold", justify="right")
    return grid

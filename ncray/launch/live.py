"""Progress on standard error: redrawn in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from ncray.core import terminal
from ncray.results.plan import Trial
from ncray.results.progress import Progress

_SECONDS_BETWEEN_LINES = 30
_RUNNING_SHOWN = 8


@contextmanager
def live_progress(progress: Progress) -> Iterator[Callable[[Sequence[Trial]], None]]:
    """Gives a function to call with the trials that have changed."""
    screen = terminal.console(stderr=True)
    last_line = time.monotonic()

    def show(changed: Sequence[Trial]) -> None:
        nonlocal last_line
        ended = [trial.key for trial in changed if progress.by_key[trial.key].status != "pending"]
        for key in ended:
            screen.print(progress.describe(key), soft_wrap=True)
        if screen.is_terminal:
            counts, total = progress.counts(), len(progress.trials)
            bar = ProgressBar(total, total - counts["running"] - counts["pending"], width=40)
            live.update(
                Group(bar, "", progress.summary(), *progress.running()[:_RUNNING_SHOWN]), refresh=True
            )
        elif ended or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            screen.print(f"[{progress.summary()}]")
            last_line = time.monotonic()

    with Live(console=screen, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield show

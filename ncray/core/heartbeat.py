"""A count that rises while this process trains or measures. A watchdog thread reads it."""

beats = 0


def beat() -> None:
    """Tell the watchdog that this process has not stalled."""
    global beats
    beats += 1

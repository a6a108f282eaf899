"""A count that rises while this process trains or measures. A watchdog thread reads it."""

beats = 0


def beat() -> None:
    global beats
    beats += 1

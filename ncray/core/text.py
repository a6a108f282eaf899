"""Numbers in words, for messages."""


def percent(ratio: float | None) -> str:
    return "none" if ratio is None else f"{100 * ratio:.10g}%"


def plural(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"

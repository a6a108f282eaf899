"""Numbers and lists in words, for messages."""

from collections.abc import Iterable


def percent(ratio: float | None) -> str:
    return "none" if ratio is None else f"{100 * ratio:.10g}%"


def plural(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[str], most: int = 5) -> str:
    """The first few items, and the number of the rest."""
    every = list(items)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def noun_of(input_kind: str) -> str:
    """What messages call one sample of this kind."""
    return "image" if input_kind == "image" else "sample"

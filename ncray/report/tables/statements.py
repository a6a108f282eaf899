"""Notes that hold for a part of a table. Each names its part, so that no two contradict each other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations

from ncray.analysis.layout import Layout
from ncray.store.plan import Cell

_Spot = tuple[str, ...]  # A row's names, and then the column's name.
_MODEL, _RATIO = 1, 2


def by_cell(layout: Layout, statement: Callable[[Cell], str | None]) -> list[str]:
    """Notes that make each cell's statement once, and name the part of the table that it holds for.

    `statement` gives `None` for a cell that a note may as well cover, and "" for a cell that no note may
    cover.
    """
    spots = (((*row, name), cell) for row, cells in layout.cells.items() for name, cell in cells.items())
    return _once_each(layout, ((spot, statement(cell)) for spot, cell in spots))


def by_row(layout: Layout, statement: Callable[[dict[str, Cell]], str]) -> list[str]:
    """Notes that make each row's statement once, and name the rows that it holds for."""
    return _once_each(layout, (((*row, ""), statement(cells)) for row, cells in layout.cells.items()))


def stated(made: Iterable[tuple[str, str | None]]) -> list[str]:
    """Make each distinct statement once, after the subjects that it holds for, unless it holds for all."""
    subjects: dict[str | None, dict[str, None]] = defaultdict(dict)
    for subject, text in made:
        subjects[text][subject] = None
    if len(subjects) == 1:
        return [f"{text[0].upper()}{text[1:]}." for text in subjects if text]
    return [f"{', '.join(names)}: {text}." for text, names in subjects.items() if text]


def _once_each(layout: Layout, made: Iterable[tuple[_Spot, str | None]]) -> list[str]:
    datasets: dict[str, dict[_Spot, str | None]] = defaultdict(dict)
    for spot, text in made:
        datasets[spot[0]][spot] = text
    subjects = []
    for dataset, all_texts in datasets.items():
        texts = {spot: text for spot, text in all_texts.items() if text is not None} or all_texts
        places = _deciding(texts, len(layout.headings))
        for text in dict.fromkeys(texts.values()):
            spots = [spot for spot in texts if texts[spot] == text]
            if len(datasets) == 1 and places == (len(layout.headings),):
                subjects += [(spot[-1], text) for spot in spots]  # The columns' names are enough.
            else:
                subjects.append((dataset + _part(spots, places, layout.headings), text))
    return stated(subjects)


def _deciding(texts: Mapping[_Spot, str | None], column: int) -> tuple[int, ...]:
    """The fewest places in a spot whose names settle its statement."""

    def settles(places: Sequence[int]) -> bool:
        pairs = {(tuple(spot[place] for place in places), text) for spot, text in texts.items()}
        return len(pairs) == len(dict(pairs))

    order = [_RATIO, _MODEL, *range(_RATIO + 1, column + 1)]
    choices = (each for size in range(len(order) + 1) for each in combinations(order, size))
    return next(filter(settles, choices))


def _part(spots: Sequence[_Spot], places: Sequence[int], headings: Sequence[str]) -> str:
    """Words for the part of a dataset's rows and columns that these spots make up."""

    def words(spot: _Spot, place: int) -> str:
        return spot[place] if place in (_MODEL, len(headings)) else f"{headings[place]} {spot[place]}"

    if list(places) == [_RATIO]:
        return f" at {'/'.join(dict.fromkeys(spot[_RATIO] for spot in spots))}"
    named = dict.fromkeys(", ".join(words(spot, place) for place in places) for spot in spots)
    return f" ({'; '.join(named)})" if places else ""

"""Checking the keys of `names:`. A key may name something that is added later, such as an outside set."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ncray.analysis import display
from ncray.core.errors import InputError
from ncray.core.options import canonical
from ncray.core.text import percent
from ncray.data import DATASETS
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, group_keys
from ncray.store.predictions import read_samples
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.points import GridPoint
from ncray.sweep.sweep_file import Sweep

_NEAR, _MOST_SLIPS = 0.75, 2  # A misspelling's least similarity, and its largest difference in length.
_RECORDED = re.compile(r"nc[1-4](_\w+)?|nc_classes|nc_rank|(grad|guessed)_\w+")


def check(
    sweep: Sweep, points: Sequence[GridPoint], cells: Sequence[Cell], inputs: InputCache, folder: OutputFolder
) -> Iterator[str]:
    """Refuse a key that looks like a misspelt name, and yield a note for any other unknown key."""
    if not sweep.names:
        return
    components = {component.name for registry in (METHODS, DATASETS, MODELS) for component in registry}
    spellings = set(map(canonical, components))
    of_the_sweep = {sweep.name, *_words(sweep.as_written), *_of_cells(cells), *display.VOCABULARY}
    of_the_data = {*_of_data(points, inputs), *_of_outside_sets(folder)}
    valid = components | of_the_sweep | of_the_data
    has_data = all(cell.class_names for cell in cells)
    if has_data and not sweep.overrides_data:
        rivals = valid - set(folder.outside_names())  # site_b is no misspelling of site_a.
    else:  # The key may be a group of data that is not here, so only what the sweep runs can rule it out.
        rivals = {name for cell in cells for name in (cell.method, cell.dataset, cell.model)}
        rivals |= {name for name in components | display.VOCABULARY if "_" in name}

    def is_valid(word: str) -> bool:
        return word in valid or canonical(word) in spellings or bool(_RECORDED.fullmatch(word))

    for key in sweep.names:
        strange = [] if is_valid(key) else [word for word in _parts(key) if not is_valid(word)]
        for word in strange:
            if meant := _nearest(word, rivals):
                raise InputError(
                    f"names: unknown name {key!r}. Did you mean {key.replace(word, meant)}? If it is of an "
                    "outside set, add it after `ncray evaluate`."
                )
        if strange and has_data:
            yield (
                f"names: {key} is not in the sweep or its data. It applies only to an outside set, or to a "
                "metric that a method logs."
            )


def _parts(key: str) -> list[str]:
    """The words of a metric such as `test/f1/female`, or of a variant such as `etf_debias alpha=0.8`."""
    if "=" not in key:
        return key.split("/")
    method, *options = re.split(r"(?:^|\s+)(\S+?)=", key)
    # A number may be one that `--set` has replaced.
    values = [value for value in options[1::2] if value.isalpha()]
    return [*filter(None, [method]), *options[::2], *values]


def _nearest(word: str, valid: Collection[str]) -> str | None:
    """The valid name that `word` probably misspells, if there is one.

    A valid name with an added ending or with other numbers, as in `site_b` or `over 60`, is no misspelling.
    """
    stem, letters = re.sub(r"[_-][^_-]+$", "", word), re.sub(r"\d", "", word)
    similar = {
        name.lower(): name
        for name in sorted(valid)
        if abs(len(name) - len(word)) <= _MOST_SLIPS and name != stem and re.sub(r"\d", "", name) != letters
    }
    return next((similar[name] for name in difflib.get_close_matches(word.lower(), similar, 1, _NEAR)), None)


def _words(settings: Any, path: str = "") -> Iterator[str]:
    """Every key, alone and under its dotted name, and every value."""
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from (str(key), f"{path}{key}")
            yield from _words(value, f"{path}{key}.")
    elif isinstance(settings, list | tuple):
        for item in settings:
            yield from _words(item, path)
    else:
        yield from (str(settings), *str(settings).split("/"))


def _of_cells(cells: Sequence[Cell]) -> Iterator[str]:
    for cell in cells:
        yield from _words([cell.settings, cell.details, cell.class_names, percent(cell.bias_ratio)])
        yield from (*cell.tables, *_with_keys(cell.group_names))
    for method in METHODS:
        yield from method.Options.model_fields


def _of_data(points: Sequence[GridPoint], inputs: InputCache) -> Iterator[str]:
    loaded = (inputs.data(point.settings).data for point in points)
    for data in {id(each): each for each in loaded if each}.values():
        yield from _of_audits(data.audited("test") | {name: each[:2] for name, each in data.factors.items()})


def _of_outside_sets(folder: OutputFolder) -> Iterator[str]:
    for name in folder.outside_names():
        yield name
        for samples in read_samples(folder.outside_samples(name)).values():
            yield from (samples.attribute, *_with_keys(samples.group_names), *_of_audits(samples.audited))


def _of_audits(audited: Any) -> Iterator[str]:
    yield from _with_keys(list(audited))
    for group_names, _ in audited.values():
        yield from _with_keys(group_names)


def _with_keys(given: Sequence[str]) -> list[str]:
    """The names, and their spelling in metrics."""
    return [*given, *group_keys(given)]

"""Expanding the grid. In a sweep file, a list in place of a value is an axis.

Some settings, such as Adam's betas, are lists themselves. `mark_axes` turns those into tuples.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from ncray.core.errors import InputError, unknown
from ncray.core.options import ComponentConfig, Options, Registry
from ncray.data.images.augmentation.transform import TRANSFORMS
from ncray.data.tables.audit import Audit
from ncray.models import MODELS
from ncray.optim.schedules import SCHEDULES
from ncray.sweep.search.distributions import Distribution, found_in, kind_of
from ncray.sweep.sweep_file import as_list

_CHOSEN_BY_NAME: dict[str, Registry[Any]] = {
    "train.model": MODELS,
    "train.schedule": SCHEDULES,
    "train.transform": TRANSFORMS,
}

ABLATE = "ablate"


@dataclass(frozen=True)
class Ablate:
    """A method's `ablate:`, as options with their values. It is no mapping, so that it adds no axis."""

    changes: tuple[tuple[str, Any], ...]


def mark_axes(value: Any, kind: Any, where: str) -> Any:
    """Turn list-valued settings into tuples, so that every list left is an axis. `kind` is the type."""
    if distribution := kind_of(value):
        return _distribution(distribution, next(iter(value.values())), kind, where)
    registry = (
        MODELS if where.endswith("_model") and kind == ComponentConfig | None else _CHOSEN_BY_NAME.get(where)
    )
    if registry and value is not None:
        return mark_entries(value, registry, where, optional=where != "train.model")
    if isinstance(value, dict) and kind == Audit | None:
        return (value,)
    if isinstance(value, dict):
        schema = next(
            (t for t in (kind, *get_args(kind)) if isinstance(t, type) and issubclass(t, Options)), None
        )
        kinds = {key: field.annotation for key, field in schema.model_fields.items()} if schema else {}
        for mapping in (t for t in get_args(kind) if get_origin(t) is dict):
            kinds = dict.fromkeys(value, get_args(mapping)[1])
        return {
            key: mark_axes(item, kinds.get(key), f"{where}.{key}".lstrip(".")) for key, item in value.items()
        }
    if not isinstance(value, list):
        return value
    if kind == Audit | None:  # An audit's inner lists cross attributes, so it is never an axis.
        return tuple(value)
    is_list_by_nature = any(get_origin(t) in (tuple, list) for t in (kind, *get_args(kind)))
    if is_list_by_nature and not any(isinstance(item, list) for item in value):
        return tuple(value)
    refuse_repeats(as_list(value, where), where)
    return [mark_axes(item, kind, where) for item in value]


def _distribution(name: str, given: Any, kind: Any, where: str) -> Distribution:
    """Parse a distribution, and refuse one where a search cannot vary the setting."""
    if not where.startswith(("train.", "methods.")):
        raise InputError(f"{where}: only a setting under train, or a method's option, can be a distribution")
    if name != "choice":
        return Distribution.between(name, given, where)
    refuse_repeats(as_list(given, f"{where}: choice"), where)
    choices = [mark_axes(item, kind, where) for item in as_list(given, where)]
    if any(count(choice) != 1 or found_in(next(expand(choice))) for choice in choices):
        raise InputError(f"{where}: each of the choices must be a single value")
    return Distribution(name, tuple(next(expand(choice)) for choice in choices))


def mark_entries(value: Any, registry: Registry[Any], where: str, optional: bool = False) -> list[Any]:
    """Return an axis of components, each written as a name or as `{name: ..., option: ...}`."""
    entries: list[Any] = []
    for item in as_list(value, where):
        if item is None and optional:
            entries.append(item)
            continue
        if kind_of(item):
            raise InputError(f"{where}: this list is an axis of the grid, so it cannot hold a distribution")
        options = dict(item) if isinstance(item, dict) else {"name": item}
        if "name" not in options:
            first = next(iter(registry.components), "mine")
            raise InputError(f"{where}: {item!r} has no name. Write it as {{name: {first}, ...}}.")
        for name in as_list(options.pop("name"), f"{where}: a name"):
            component = registry[name]
            schema, within = registry.schema(component), f"{where}.{component.name}"
            given, ablate = dict(options), {}
            if registry.kind == "method" and ABLATE in options.keys() - schema.model_fields.keys():
                ablate = {ABLATE: _ablate(given.pop(ABLATE), schema, f"{within}.{ABLATE}")}
            entries.append({"name": component.name} | mark_axes(given, schema, within) | ablate)
    refuse_repeats([entry["name"] if entry and len(entry) == 1 else entry for entry in entries], where)
    return entries


def _ablate(given: Any, schema: type[Options], where: str) -> Ablate:
    """Parse `ablate:`. A list of values gives a variant for each."""
    if not isinstance(given, dict | None):
        raise InputError(f"{where} should pair options with values, as in {{alpha: 0}}, got {given!r}")
    changes = []
    for option, values in (given or {}).items():
        if option not in schema.model_fields:
            raise InputError(f"{where}: {unknown('option', option, schema.model_fields)}")
        for value in expand(mark_axes(values, schema.model_fields[option].annotation, f"{where}.{option}")):
            if found_in(value):
                raise InputError(f"{where}.{option} needs a value. An ablation is never searched.")
            changes.append((option, value))
    return Ablate(tuple(changes))


def refuse_repeats(values: Iterable[Any], where: str) -> None:
    seen = set()
    for value in map(str, values):
        if value in seen:
            raise InputError(f"{where}: {value} is repeated")
        seen.add(value)


def count(tree: Any) -> int:
    """The number of grid points that `expand` would yield."""
    if isinstance(tree, list):
        return sum(map(count, tree))
    return math.prod(map(count, tree.values())) if isinstance(tree, dict) else 1


def expand(tree: Any) -> Iterator[Any]:
    """Yield each grid point: the tree with every list replaced by one of its items."""
    if isinstance(tree, list):
        for item in tree:
            yield from expand(item)
    elif isinstance(tree, dict):
        for values in itertools.product(*map(expand, tree.values())):
            yield dict(zip(tree, values, strict=True))
    else:
        yield tree

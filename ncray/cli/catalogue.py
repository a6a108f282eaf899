"""What a sweep can name, for `ncray list`."""

import json
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from ncray.core import terminal
from ncray.core.options import Options, Registry
from ncray.data import DATASETS
from ncray.methods import METHODS
from ncray.models import MODELS
from ncray.optim.schedules import SCHEDULES
from ncray.store.plan import flatten
from ncray.sweep.shipped import shipped_sweeps

_OF_EVERY = {"dataset": "\nlimit: null", "model": "\nfreeze: false\nneck: null"}


def print_catalogue() -> None:
    screen = terminal.console()
    registries: list[Registry[Any]] = [DATASETS, METHODS, MODELS, SCHEDULES]
    for registry in registries:
        table = terminal.table([registry.kind, "what it is", "options and their defaults"])
        for component in registry:
            options = _options(component.Options) + _OF_EVERY.get(registry.kind, "")
            table.add_row(component.name, (component.__doc__ or "").partition("\n")[0], options.strip())
        screen.print(table, "")

    table = terminal.table(["recipe", "of", "settings"])
    for dataset in DATASETS:
        for name, recipe in dataset.recipes.items():
            table.add_row(name, dataset.name, _settings(recipe))
    screen.print(table, "")

    table = terminal.table(["shipped sweep", "what it is"])
    for name, path in shipped_sweeps().items():
        table.add_row(name, path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# "))
    screen.print(table)


def _options(options: type[Options]) -> str:
    lines = []
    for name, field in options.model_fields.items():
        if field.is_required():
            lines.append(f"{name} (required)")
        elif get_origin(field.annotation) is Literal:
            others = ", ".join(
                str(choice) for choice in get_args(field.annotation) if choice != field.default
            )
            lines.append(f"{name}: {field.default} (or {others})")
        else:
            lines.append(f"{name}: {json.dumps(field.default)}")
    return "\n".join(lines)


def _settings(recipe: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {value}".replace("'", "") for name, value in flatten(recipe).items())

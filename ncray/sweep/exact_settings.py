"""A cell's settings, written so that a sweep file gives the same cell whichever recipe is the default."""

from typing import Any

from ncray.core.options import Options
from ncray.data import DATASETS
from ncray.data.recipes import Recipe
from ncray.optim.settings import Train
from ncray.results import upgrade
from ncray.results.plan import Cell


def exact_settings(cell: Cell) -> dict[str, Any]:
    """`cell.settings` leaves out some options at their default values, which a recipe would then set."""
    # A plug-in is not run for this, so its recipes are unknown.
    built_in = None if "dataset" in cell.plugin_kinds else DATASETS.components.get(cell.dataset)
    recipes = built_in.recipes if built_in else {}
    name = _recipe_name(cell, recipes)
    recipe, dataset = recipes.get(name or "", {}), dict(cell.settings["dataset"])
    if built_in:
        for option in recipe.get("dataset", {}):
            dataset.setdefault(option, built_in.Options.model_fields[option].default)
    if name:
        dataset["recipe"] = name
    return cell.settings | {
        "dataset": dataset,
        "train": _in_full(Train.model_validate(cell.settings["train"])),
    }


def _recipe_name(cell: Cell, recipes: dict[str, Recipe]) -> str | None:
    """The default recipe goes by its other name, if it has one."""
    name = upgrade.recipe_name(cell, recipes)
    others = (other for other in recipes if other != "default" and recipes[other] == recipes.get(name or ""))
    return next(others, name) if name == "default" else name


def _in_full(options: Options) -> dict[str, Any]:
    written = options.model_dump(mode="json")
    return {
        name: _in_full(value) if isinstance(value, Options) else written.get(name, value)
        for name, value in options
    }

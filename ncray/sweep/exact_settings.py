"""A cell's settings, written so that a sweep file gives the same cell whichever recipe is the default."""

from typing import Any

from ncray.core.options import Options
from ncray.data import DATASETS
from ncray.data.recipes import Recipe
from ncray.results.plan import Cell, flatten
from ncray.training.settings import Settings


def exact_settings(cell: Cell) -> dict[str, Any]:
    """`cell.settings` leaves out some options at their default values, which a recipe would then set."""
    settings = Settings.model_validate(cell.settings)
    # A plug-in is not run for this, so its recipes are unknown.
    built_in = None if cell.is_dataset_a_plugin else DATASETS.components.get(cell.dataset)
    recipes = built_in.recipes if built_in else {}
    name = _recipe_name(cell, recipes)
    recipe, dataset = recipes.get(name or "", {}), dict(cell.settings["dataset"])
    if built_in:
        for option in recipe.get("dataset", {}):
            dataset.setdefault(option, built_in.Options.model_fields[option].default)
    exact = {"dataset": dataset | ({"recipe": name} if name else {}), "train": _in_full(settings.train)}
    if guesser := cell.settings.get("guesser"):
        used = _in_full(settings.of_guesser().train)
        left_to_recipes = ("epochs", *recipe.get("guesser", {}).get("train", {}))
        exact["guesser"] = guesser | {
            "train": {each: used[each] for each in left_to_recipes} | guesser["train"]
        }
    return cell.settings | exact


def _recipe_name(cell: Cell, recipes: dict[str, Recipe]) -> str | None:
    """The default recipe goes by its other name, if it has one."""
    name = getattr(cell, "recipe", None) or _closest_recipe(cell, recipes)
    others = (other for other in recipes if other != "default" and recipes[other] == recipes.get(name or ""))
    return next(others, name) if name == "default" else name


def _closest_recipe(cell: Cell, recipes: dict[str, Recipe]) -> str | None:
    """For a plan that does not name the recipe. Only its headline matters, since all else is written out."""
    values = flatten(cell.settings).items()

    def closeness(name: str) -> tuple[bool, int]:
        headline = recipes[name].get("headline")
        gives_headline = cell.chosen_headline in (headline, f"test/{headline}")
        return gives_headline, len(flatten(recipes[name]).items() & values)

    return max(recipes, key=closeness, default=None)


def _in_full(options: Options) -> dict[str, Any]:
    written = options.model_dump(mode="json")
    return {
        name: _in_full(value) if isinstance(value, Options) else written.get(name, value)
        for name, value in options
    }

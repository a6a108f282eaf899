"""The grid: datasets × bias ratios × methods × any listed value, each with its seeds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ncray.config.search import SearchSettings
from ncray.config.trial import Settings
from ncray.core.errors import InputError, unknown
from ncray.core.options import canonical
from ncray.core.text import percent
from ncray.data import DATASETS
from ncray.data.datasets.recipes import Recipe
from ncray.methods import METHODS
from ncray.sweep import axes, guessers
from ncray.sweep.sweep_file import PER_DATASET, SECTIONS, Sweep, as_list, merge

MOST_TRIALS = 100_000
OF_THE_INPUT = ("normalize", "input_scale")  # A pretrained model may replace the recipe's values of these.
_RATIO = re.compile(r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?)\s*(%?)\s*")


@dataclass(frozen=True)
class Subgrid:
    """The part of the grid that belongs to one block and one variant of a dataset."""

    table: str
    tree: dict[str, Any]  # Laid out like `Settings`, with a list for each axis.
    seeds: list[int]
    stated: dict[str, Any]  # The block as the user wrote it. Only a headline may come from the recipe.
    search: SearchSettings | None
    recipe_name: str

    @property
    def recipe(self) -> Recipe:
        return DATASETS[self.tree["dataset"]["name"]].recipes[self.recipe_name]


def subgrids(sweep: Sweep) -> list[Subgrid]:
    """Split the sweep into subgrids.

    Trials are counted before the grid is expanded, so that a huge grid is refused at once.
    """
    grids, trials = [], 0
    for table, block in sweep.blocks():
        for subgrid in _of_block(table, block):
            trials += axes.count(subgrid.tree) * (
                len(subgrid.seeds) + (subgrid.search.samples if subgrid.search else 0)
            )
            _refuse_over_limit(trials)
            grids.append(subgrid)
    return grids


def _of_block(table: str, block: dict[str, Any]) -> Iterator[Subgrid]:
    """Yield a subgrid for each dataset variant of a block, with the block's settings over the recipe's."""
    for required in ("datasets", "methods"):
        if block.get(required) is None:
            raise InputError(f"the sweep names no {required}. `ncray list` shows them.")
    if isinstance(block.get("select"), list):
        raise InputError("select takes one rule, not a list. `ncray report --select` shows other rules.")
    seeds = _seeds(block.get("seeds", 0))
    search = None if block.get("search") is None else SearchSettings.parse(block["search"], "search")
    if search and search.seed in seeds:
        raise InputError(
            f"search.seed is {search.seed}, which is among the seeds. Scores on the seed that chose the "
            "settings would be optimistic, so give search.seed another value."
        )
    methods = axes.mark_entries(block["methods"], METHODS, "methods")
    shared = {key: block[key] for key in PER_DATASET if key in block}
    sections = {key: block[key] for key in SECTIONS if key in block}

    for entry in axes.mark_entries(block["datasets"], DATASETS, "datasets"):
        entry = axes.mark_axes(shared, None, "") | entry
        ratios = _ratios(entry.pop("bias_ratios")) if "bias_ratios" in entry else None
        _refuse_over_limit(axes.count(entry))
        for variant in axes.expand(entry):
            recipe_name = _recipe_name(variant)
            variant.pop("recipe", None)
            recipe = dict(DATASETS[variant["name"]].recipes[recipe_name])
            recipe.pop("guesser_epochs", None)
            recipe_ratios = recipe.pop("bias_ratios")
            dataset = {key: recipe.pop(key) for key in PER_DATASET if key in recipe}
            dataset |= recipe.pop("dataset", {}) | variant
            stated = block
            if headline := recipe.pop("headline", None):
                stated = block | {"headline": block.get("headline") or headline}
            tree: dict[str, Any] = {
                "dataset": dataset,
                "bias_ratio": ratios or _ratios(recipe_ratios),
                "method": methods,
            }
            tree["guesser"] = guessers.marked(recipe.pop("guesser", {}), block)
            recipe["train"] = {
                key: value for key, value in recipe["train"].items() if key not in OF_THE_INPUT
            }
            tree |= axes.mark_axes(merge(recipe, sections), Settings, "")
            yield Subgrid(table, tree, seeds, stated, search, recipe_name)


def _refuse_over_limit(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise InputError(f"the sweep expands to more than {MOST_TRIALS:,} trials, which is the limit")


def _recipe_name(entry: dict[str, Any]) -> str:
    dataset = DATASETS[entry["name"]]
    name = entry.get("recipe", dataset.default_recipe(entry))
    if canonical(name) not in dataset.recipes:
        raise InputError(f"dataset {dataset.name}: {unknown('recipe', name, dataset.recipes)}")
    return canonical(name)


def _ratios(given: Any) -> list[float | None]:
    ratios = [parse_ratio(ratio) for ratio in as_list(given, "bias_ratios")]
    axes.refuse_repeats(map(percent, ratios), "bias_ratios")
    return ratios


def _seeds(given: Any) -> list[int]:
    seeds = as_list(given, "seeds")
    for seed in seeds:
        if not (str(seed).isascii() and str(seed).isdigit() and int(seed) < 2**63):
            raise InputError(f"seeds: {seed!r} is not a seed. List whole numbers from 0, such as [0, 1, 2].")
    seeds = [int(seed) for seed in seeds]
    axes.refuse_repeats(seeds, "seeds")
    return seeds


def parse_ratio(given: object, where: str = "bias_ratios") -> float | None:
    """Read a percentage with its sign, or a fraction below 0.5. Both give exactly the same float."""
    if canonical(given) == "none":  # No bias is added to the data.
        return None
    match = _RATIO.fullmatch(str(given))
    if match is None:
        raise InputError(f"{where}: {given!r} is not a ratio. Write 0.5% or 0.005, or a list in [ ].")
    number = Decimal(match[1])
    if number > 100:
        raise InputError(f"{where}: {given} is more than 100%")
    if match[2]:
        return float(number / 100)
    if number >= Decimal("0.5"):
        half = f", or {float(number * 100):g}% if you mean the fraction" if number <= 1 else ""
        raise InputError(
            f"{where}: a bare {given} is ambiguous, since papers write percentages that way. "
            f"Write {given}%{half}."
        )
    return float(number)

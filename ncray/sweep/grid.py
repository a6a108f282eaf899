"""The grid: datasets × bias ratios × methods × any listed value, each with its seeds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ncray.config.ratios import parse_ratio
from ncray.config.search import SearchSettings
from ncray.config.trial import Settings
from ncray.core.errors import InputError, MissingData, unknown
from ncray.core.locations import Locations
from ncray.core.options import canonical
from ncray.core.text import percent
from ncray.data import DATASETS
from ncray.data.datasets.recipes import Recipe
from ncray.methods import METHODS
from ncray.sweep import axes, guessers
from ncray.sweep.sweep_file import PER_DATASET, SECTIONS, Sweep, as_list, merge

MOST_TRIALS = 100_000
OF_THE_INPUT = ("normalize", "input_scale")  # A pretrained model may replace the recipe's values of these.


@dataclass(frozen=True)
class Subgrid:
    """The part of the grid that belongs to one block and one variant of a dataset."""

    table: str
    tree: dict[str, Any]  # Laid out like `Settings`, with a list for each axis.
    seeds: list[int]
    stated: dict[str, Any]  # The block as the user wrote it. Only a headline may come from the recipe.
    search: SearchSettings | None
    recipe_name: str
    input_kind: str | None  # `None` if only the data can tell, and it is missing.

    @property
    def recipe(self) -> Recipe:
        return DATASETS[self.tree["dataset"]["name"]].recipes[self.recipe_name]


def subgrids(sweep: Sweep, locations: Locations) -> list[Subgrid]:
    """Split the sweep into subgrids.

    Trials are counted before the grid is expanded, so that a huge grid is refused at once.
    """
    grids, trials = [], 0
    for table, block in sweep.blocks():
        for subgrid in _of_block(table, block, locations):
            trials += axes.count(subgrid.tree) * (
                len(subgrid.seeds) + (subgrid.search.samples if subgrid.search else 0)
            )
            _refuse_over_limit(trials)
            grids.append(subgrid)
    return grids


def _of_block(table: str, block: dict[str, Any], locations: Locations) -> Iterator[Subgrid]:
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
            own_train, input_kind = {}, None
            with suppress(MissingData):  # The data may be only on the cluster, which plans again.
                own_train = DATASETS[variant["name"]].own_train(variant, locations)
                input_kind = own_train.get("input_kind", "image")
            recipe_name = _recipe_name(variant, input_kind or "image")
            variant.pop("recipe", None)
            recipe = dict(DATASETS[variant["name"]].recipes[recipe_name])
            recipe.pop("guesser_epochs", None)
            recipe.pop("select_without_groups", None)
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
            } | own_train
            tree |= axes.mark_axes(merge(recipe, sections), Settings, "")
            yield Subgrid(table, tree, seeds, stated, search, recipe_name, input_kind)


def _refuse_over_limit(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise InputError(f"the sweep expands to more than {MOST_TRIALS:,} trials, which is the limit")


def _recipe_name(entry: dict[str, Any], input_kind: str) -> str:
    dataset = DATASETS[entry["name"]]
    name = entry.get("recipe", dataset.default_recipe(entry, input_kind))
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

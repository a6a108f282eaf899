"""`best.yaml`: the sweep without its search, with every winner's values written out."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import yaml

from ncray.config.train import Train
from ncray.core import files
from ncray.core.options import Options
from ncray.core.terminal import say
from ncray.core.text import percent
from ncray.data import DATASETS
from ncray.data.datasets.recipes import Recipe
from ncray.store import upgrade
from ncray.store.memo import plan_stamp
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Plan
from ncray.sweep import keys
from ncray.sweep.search import plugin_sources
from ncray.sweep.sweep_file import Sweep

_HEADING = "# The values that a search chose on validation data. Run this to repeat its table without it.\n"
_COPY_OR_MODULE = re.compile(r"plugins/[0-9a-f]{16}/.+|[\w.]+(?<!\.py)")


def write_best(plan: Plan, sweep: Sweep, folder: OutputFolder) -> None:
    """Bring `best.yaml` up to date, unless the sweep is being run from that file."""
    if plan.searches or not sweep.is_written_in(folder.best_sweep):
        _update(plan, folder)


def restore_best(plan: Plan, folder: OutputFolder) -> None:
    """Bring `best.yaml` up to date without the sweep file. No plug-in is run."""
    recognise(plan, folder)
    _update(plan, folder)


def refuse_to_overwrite(folder: OutputFolder) -> None:
    """Raise if the folder has a best.yaml that no search there wrote."""
    earlier = folder.saved_plan()
    if not (earlier and _comes_from_a_search(earlier, folder)):
        folder.own_files.refuse_others([folder.best_sweep.name])


def recognise(saved: Plan, folder: OutputFolder) -> None:
    """Record a `best.yaml` that has no checksum as ncray's file.

    Only the plan that the file was made from can tell whether the user has edited it.
    """
    path = folder.best_sweep
    if path.name not in folder.own_files.names() and _comes_from_a_search(saved, folder):
        with folder.own_files.changing() as own_files:
            own_files.adopt(
                path.name, _winners(saved), is_edited=not _is_unedited(files.read_bytes(path), saved)
            )


def _update(plan: Plan, folder: OutputFolder) -> None:
    """Write `best.yaml` if the searches are decided. A file that the user has edited is left alone.

    Until then, an earlier search's file is removed, or it would pass for this search's result.
    """
    path, is_decided = folder.best_sweep, _is_decided(plan)
    with folder.own_files.changing() as own_files:
        if os.path.lexists(path) and not own_files.is_unchanged(path.name):
            if is_decided and not own_files.made_from(path.name).startswith(_winners(plan)):
                say(
                    f"Note: {path} is left as you edited it, but the search's winners have changed. "
                    "For a new one, rename it and run `ncray report`."
                )
        elif is_decided:
            text = best_sweep(plan, plugin_sources.listed(plan, folder))
            own_files.write(path.name, text.encode(), f"{_winners(plan)} {plan_stamp(plan)}")
        else:
            own_files.remove(path.name)


def _winners(plan: Plan) -> str:
    return keys.digest(
        sorted(keys.digest(keys.as_keyed(cell.identity)) for cell in plan.cells if cell.searched)
    )


def _comes_from_a_search(saved: Plan, folder: OutputFolder) -> bool:
    """Whether this plan's search wrote the file, or the plan was made by running it."""
    was_run = any(cell.searched for cell in saved.cells) and files.begins_with(folder.best_sweep, _HEADING)
    return was_run or (_is_decided(saved) and folder.best_sweep.is_file())


def _is_unedited(content: bytes, plan: Plan) -> bool:
    """Whether a `best.yaml` without a checksum is exactly as ncray wrote it for this plan.

    The file may hold just the cells' settings, and it names the plug-ins' copies.
    """
    with suppress(yaml.YAMLError, AttributeError, TypeError, IndexError):
        plugins = yaml.safe_load(content).get("plugins", [])
        named = plan.model_copy(update={"name": plan.name.removesuffix("_best")})
        forms = (lambda cell: cell.settings, exact_settings)
        texts = (_text(each, plugins, form).encode() for each in (plan, named) for form in forms)
        return all(map(_COPY_OR_MODULE.fullmatch, plugins)) and content in texts
    return False


def _is_decided(plan: Plan) -> bool:
    has_winner = any(search.winner is not None for search in plan.searches)
    return has_winner and all(search.ended for search in plan.searches)


def best_sweep(plan: Plan, plugins: Sequence[str]) -> str:
    """The text of `best.yaml`."""
    return _text(plan, plugins, exact_settings)


def _text(plan: Plan, plugins: Sequence[str], settings_of: Callable[[Cell], dict[str, Any]]) -> str:
    decided = [cell for cell in plan.cells if not cell.undecided]
    blocks = [
        _block(cell, settings_of(cell) | _variants_guesser(cell, plan), table)
        for cell in decided
        for table in cell.tables
    ]
    train = _hoist([block["train"] for block in blocks])
    top = _hoist(blocks, but=("name", "train", "datasets", "methods")) | {"train": train}
    blocks = [{key: value for key, value in block.items() if value != {}} for block in blocks]
    listed = {"plugins": list(plugins)} if plugins else {}
    headlines = {cell.chosen_headline for cell in plan.cells}  # If they differ, the recipes give them.
    scoring = {
        "headline": headlines.pop() if len(headlines) == 1 else None,
        "operating_point": plan.cells[0].operating_point,
        "names": plan.names,
        "order": plan.order,
    }
    top |= {key: value for key, value in scoring.items() if value}
    sweep = {"name": f"{plan.name[:95]}_best", **listed, **top, "blocks": blocks}
    return _HEADING + yaml.safe_dump(
        sweep, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )


def _block(cell: Cell, settings: dict[str, Any], table: str) -> dict[str, Any]:
    dataset, ratio, method, train = (
        settings.pop(key) for key in ("dataset", "bias_ratio", "method", "train")
    )
    unused = Train.model_validate(train).unused
    return {
        **({"name": table} if table else {}),
        "datasets": [dict(dataset)],
        "bias_ratios": percent(ratio),
        "methods": [dict(method) | ({"ablate": _ablate(cell)} if cell.ablations else {})],
        "seeds": list(cell.trials),
        "train": {key: value for key, value in train.items() if key not in unused},
        **({"tuned": dict(cell.searched)} if cell.searched else {}),
        **settings,
    }


def _variants_guesser(cell: Cell, plan: Plan) -> dict[str, Any]:
    """A guesser that only a variant needs. Unless it is stated, it would follow the winner's values.

    All of the method's cells in that row get it, because one of them may be another variant.
    """
    variants = (each for each in plan.cells if not each.tables and each.label == cell.label)
    guessers = (each.settings.get("guesser") for each in (cell, *variants) if each.model == cell.model)
    return next(({"guesser": guesser} for guesser in guessers if guesser), {})


def _ablate(cell: Cell) -> dict[str, Any]:
    values = defaultdict(list)
    for ablation in cell.ablations:
        values[ablation.option].append(ablation.value)
    return {option: listed if len(listed) > 1 else listed[0] for option, listed in values.items()}


def _hoist(mappings: list[dict[str, Any]], but: Sequence[str] = ()) -> dict[str, Any]:
    """Remove the items that all the mappings have in common, and return them."""
    first = dict(mappings[0])
    common = [
        key
        for key in first
        if key not in but and all(key in mapping and mapping[key] == first[key] for mapping in mappings)
    ]
    for mapping in mappings:
        for key in common:
            del mapping[key]
    return {key: first[key] for key in common}


def exact_settings(cell: Cell) -> dict[str, Any]:
    """The cell's settings, written out so that a sweep file reproduces them.

    `cell.settings` leaves out some options at their default values, which a recipe would then set.
    """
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
    train = Train.model_validate(cell.settings["train"])
    stated = {
        name: value for name, value in _in_full(train).items() if name not in ("input_kind", *train.idle)
    }
    return cell.settings | {"dataset": dataset, "train": stated}


def _recipe_name(cell: Cell, recipes: dict[str, Recipe]) -> str | None:
    """The name of the cell's recipe. The default recipe goes by its other name, if it has one."""
    name = upgrade.recipe_name(cell, recipes)
    others = (other for other in recipes if other != "default" and recipes[other] == recipes.get(name or ""))
    return next(others, name) if name == "default" else name


def _in_full(options: Options) -> dict[str, Any]:
    written = options.model_dump(mode="json")
    return {
        name: _in_full(value) if isinstance(value, Options) else written.get(name, value)
        for name, value in options
    }

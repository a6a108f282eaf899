"""`best.yaml`: the sweep without its search, with every winner's values written out."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import yaml

from ncray.core import files
from ncray.core.text import percent
from ncray.optim.settings import Train
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Cell, Plan
from ncray.sweep.sweep_file import Sweep
from ncray.training.plugin_code import PluginCode

_HEADING = "# The values that a search chose on validation data. Run this to repeat its table without it.\n"


def write_best(plan: Plan, sweep: Sweep, folder: OutputFolder) -> None:
    """An earlier search's file is removed, so that it is not mistaken for this sweep's result."""
    path = folder.best_sweep
    if _is_decided(plan):
        files.write_text(path, best_sweep(plan, sweep.plugins))
    elif plan.searches or (files.begins_with(path, _HEADING) and not sweep.is_written_in(path)):
        path.unlink(missing_ok=True)


def restore_best(plan: Plan, folder: OutputFolder) -> None:
    """Write it without the sweep file. The plug-ins' copies are read, and not run."""
    if _is_decided(plan):
        places = dict.fromkeys(place for cell in plan.cells for place in cell.plugins)
        files.write_text(folder.best_sweep, best_sweep(plan, PluginCode.from_copies(folder.path, places)))


def _is_decided(plan: Plan) -> bool:
    has_winner = any(search.winner is not None for search in plan.searches)
    return has_winner and all(search.ended for search in plan.searches)


def best_sweep(plan: Plan, plugins: Sequence[PluginCode]) -> str:
    """The text of `best.yaml`. Its plug-in paths are relative to OUT, where it is saved."""
    blocks = [_block(cell, table) for cell in plan.cells if not cell.undecided for table in cell.tables]
    train = _hoist([block["train"] for block in blocks])
    top = _hoist(blocks, but=("name", "train", "datasets", "methods")) | {"train": train}
    blocks = [{key: value for key, value in block.items() if value != {}} for block in blocks]
    listed = {"plugins": list(map(_listed, plugins))} if plugins else {}
    headlines = {cell.chosen_headline for cell in plan.cells}  # Recipes may give several.
    scoring = {
        "headline": headlines.pop() if len(headlines) == 1 else None,
        "operating_point": plan.cells[0].operating_point,
        "names": plan.names,
    }
    top |= {key: value for key, value in scoring.items() if value}
    sweep = {"name": f"{plan.name[:95]}_best", **listed, **top, "blocks": blocks}
    return _HEADING + yaml.safe_dump(
        sweep, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )


def _block(cell: Cell, table: str) -> dict[str, Any]:
    settings = dict(cell.settings)
    dataset, ratio, method, train = (
        settings.pop(key) for key in ("dataset", "bias_ratio", "method", "train")
    )
    unused = Train.model_validate(train).unused
    return {
        **({"name": table} if table else {}),
        "datasets": [dict(dataset)],
        "bias_ratios": percent(ratio),
        "methods": [dict(method)],
        "seeds": list(cell.trials),
        "train": {key: value for key, value in train.items() if key not in unused},
        **({"tuned": dict(cell.searched)} if cell.searched else {}),
        **settings,
    }


def _hoist(mappings: list[dict[str, Any]], but: Sequence[str] = ()) -> dict[str, Any]:
    """Remove the items that all the mappings have in common, and return them."""
    first = dict(mappings[0])
    common = [
        key
        for key in first
        if key not in but and all(key in each and each[key] == first[key] for each in mappings)
    ]
    for each in mappings:
        for key in common:
            del each[key]
    return {key: first[key] for key in common}


def _listed(code: PluginCode) -> str:
    if "." in code.module or importlib.util.find_spec(code.top):
        return code.module  # The package is installed, and listing its copy would shadow it.
    return code.place + (".py" if f"{code.top}.py" in code.files else "")

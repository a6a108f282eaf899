"""Reading what earlier releases stored, as if this release had written it.

Everything here works in memory, because `ncray.load` writes nothing. Tables, reports and `best.yaml` that
have no record of their checksums are recognised by the modules that write them.

Format 1 grew without a new number, so its files may lack any of the fields that are filled in below.
Format 2 puts its number into `result.json` and checkpoints too, and always has those fields.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ncray.core.options import ComponentConfig
from ncray.core.text import percent
from ncray.scoring.names import Metric
from ncray.store.history import Epoch, seconds_of
from ncray.store.plan import FORMAT, Cell, flatten, group_keys
from ncray.store.result import TrialResult

Saved = dict[str, Any]


def plan(saved: Saved) -> Saved:
    """Upgrade the content of `sweep.json`."""
    if saved.get("format", 1) > 1:
        return saved
    candidates = (cell for search in saved.get("searches", ()) for cell in search["candidates"])
    cells = [*saved["cells"], *candidates]
    has_default_precision = all(cell["identity"]["train"]["precision"] == "float32" for cell in cells)
    for cell in cells:
        cell["plugin_kinds"] = ["dataset"] if cell.pop("is_dataset_a_plugin", False) else []
        if has_default_precision:  # Under the default's present name, its seeds pool with later ones.
            cell["identity"]["train"]["precision"] = "auto"
    return saved | {"format": FORMAT}


def result(saved: Saved) -> TrialResult:
    """Parse `result.json`. The result keeps its format, because its history may have no checksum."""
    parsed = TrialResult.model_validate({"format": 1} | saved)
    if parsed.format == 1 and parsed.checksum is None:
        parsed.checksum = parsed.expected_checksum()
    return parsed


def checkpoint(saved: Saved) -> Saved:
    """Upgrade a checkpoint's state."""
    if saved.get("format", 1) > 1:
        return saved
    checks = saved.get("oversight") or {}
    held: Saved = {"states": {}, "values": {}, "on_cpu": [], "unsaved": [], "requires_grad": {}}
    checks = (
        {"undeclared": [], "has_weighed_classes": False} | checks | {"held": held | checks.get("held", {})}
    )
    lacking = {"step": 0, "generators": {}, "stopped": None, "guesser": None, "average": None}
    return lacking | saved | {"oversight": checks, "format": FORMAT}


def has_no_history_checksum(result: TrialResult) -> bool:
    """Whether `has_every_epoch` must stand in for the checksum of a finished trial's history."""
    return result.format == 1 and result.history_checksum is None


def has_every_epoch(records: Sequence[Epoch], result: TrialResult, cell: Cell, pruned_at: int) -> bool:
    """Whether a history has as many epochs as the way in which its trial ended implies."""
    ends = {"epochs": cell.epochs, "early_stopping": result.stop_epoch}
    last = ends.get(result.stop_reason or "") or pruned_at
    return [record["epoch"] for record in records] == list(range(1, last + 1))


def former_group_names(records: Sequence[Epoch], cell: Cell) -> list[str]:
    """For a trial without `names.json`: the groups that its metrics name, if the cell now has others."""
    metrics = map(Metric.parse, records[-1]["metrics"] if records else ())
    scored = dict.fromkeys(
        metric.group
        for metric in metrics
        if metric.score == "f1" and metric.group and metric.split != "train"
    )
    are_known = not cell.group_names or scored.keys() <= set(group_keys(cell.group_names))
    return [] if are_known else list(scored)


def keeps_its_key(history: Sequence[Epoch], files_read: Iterable[Path]) -> bool:
    """Whether a trial stays valid although its key lacks the hashes of the files that its plug-ins read.

    It stays valid until one of those files is changed, moved or copied.
    """
    touched = max(file.stat().st_ctime for file in files_read)
    return bool(history) and touched < history[0]["timestamp"] - seconds_of(history[0])


def dataset_entries(cell: Cell, todays_order: Callable[[list[str]], list[str]]) -> Iterator[ComponentConfig]:
    """The dataset entries that may give the data that a cell was trained on, in the order to try them.

    A plan that names no recipe is from when ncray looked for no patients, copies or positive class.
    `todays_order` puts the names of two classes into the order that ncray now gives them.
    """
    entry = cell.settings["dataset"]
    if cell.recipe or "dataset" in cell.plugin_kinds or cell.dataset not in ("csv", "folder"):
        yield entry
        return
    as_then: ComponentConfig = {"patient": "none", "copies": "keep", "separator": "none"}
    if entry.get("split"):
        as_then["splits"] = {"train": 0, "val": 1, "test": 2}
    if len(cell.class_names) == 2 and todays_order(cell.class_names) != cell.class_names:
        as_then["positive"] = cell.class_names[1]
    entry = entry | {name: value for name, value in as_then.items() if not entry.get(name)}
    yield entry
    # This comes second, because it decodes the images once more.
    yield entry | {"window": "own", "bits": entry.get("bits") or 32}


def recipe_name(cell: Cell, recipes: Mapping[str, Mapping[str, Any]]) -> str | None:
    """The name of the cell's recipe. For a plan that names none, it is the closest of `recipes`."""
    values = flatten(cell.settings)

    def closeness(name: str) -> tuple[bool, bool, int]:
        # A recipe's headline and its guesser's options count first, because a sweep cannot undo them.
        recipe, headline = flatten(recipes[name]), recipes[name].get("headline")
        gives_headline = cell.chosen_headline in (headline, f"test/{headline}")
        of_guesser = {option for option in recipe if option.startswith("guesser.")}
        gives_guesser = "guesser" not in values or of_guesser <= values.keys()
        return gives_headline, gives_guesser, len(recipe.items() & values.items())

    return cell.recipe or max(recipes, key=closeness, default=None)


def is_former_run_name(name: str, cell: Cell) -> bool:
    """Whether the name has the form that ncray once gave to MLflow's runs.

    Those runs have no `ncray.named` tag, so only the form tells ncray's name from one that the user gave.
    """
    start = re.escape(f"{cell.method} {percent(cell.bias_ratio)} ")
    end = re.escape(f" ({cell.dataset}, {cell.model_label})")
    return bool(re.fullmatch(rf"{start}(seed \d+|mean of \d+|candidate)( \S+=.*)?{end}", name))

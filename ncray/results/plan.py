"""The resolved plan, as `sweep.json` holds it: enough to read a sweep without its code or data."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from ncray.core.text import percent

FORMAT = 1


class Cell(BaseModel):
    """Everything but the seed."""

    settings: dict[str, Any]
    """Resolved, in the sweep file's own layout."""
    identity: dict[str, Any]
    """Those of the settings that change the numbers."""
    trials: dict[int, str]
    """Each seed's key."""
    tables: list[str]
    """The named blocks that hold it, and "" for the sweep's own table."""
    epochs: int
    """The most that a trial runs, over all of its method's phases."""
    headline: str
    validation: str
    ratio_means: str | None
    fingerprint: str | None
    """Of the source data."""
    bias_labels: list[str] = []
    """The splits whose bias labels the method trains on."""
    stand_in: bool = False
    """Those labels are made up."""
    plugins: list[str] = []
    """Where in OUT the plug-in code that it uses lies."""
    skipped: str | None = None
    """Why the method cannot apply to the dataset."""
    class_names: list[str] = []
    group_names: list[str] = []
    """Both are empty where the data has not been seen."""
    relabelled_group: str | None = None
    """Whose positives the ratio relabels, on data with label bias."""
    private: bool = True
    """Its images may be of patients."""
    searched: dict[str, str] = {}
    """The settings that a search draws, each with its distribution in words."""
    drawn: dict[str, Any] = {}
    """Their values here."""
    candidate: bool = False
    """It belongs to a search, and never enters a table."""
    undecided: bool = False
    """Its search has no winner yet, so its settings and keys only hold its place."""

    @property
    def dataset(self) -> str:
        return self.settings["dataset"]["name"]

    @property
    def model(self) -> str:
        return self.settings["train"]["model"]["name"]

    @property
    def bias_ratio(self) -> float | None:
        return self.settings["bias_ratio"]

    @property
    def method(self) -> str:
        return self.settings["method"]["name"]

    @property
    def select(self) -> str:
        return self.settings["select"]

    @property
    def workers(self) -> int:
        return self.settings["resources"]["workers"]

    @cached_property
    def as_planned(self) -> dict[str, Any]:
        """Its identity under dotted names, with a distribution in place of what was drawn from it."""
        inside = tuple(f"{name}." for name in self.searched)
        flat = flatten(self.identity)
        if "train.optimizer" in self.searched:  # the identity has only the winning optimiser's own
            flat |= flatten({name: self.settings["train"][name] for name in ("betas", "momentum")}, "train.")
        return {name: value for name, value in flat.items() if not name.startswith(inside)} | self.searched

    @cached_property
    def details(self) -> dict[str, Any]:
        """What else tells cells apart. Winners of one search space are one column of a table."""
        shown = ("dataset", "train.model", "bias_ratio", "method")
        flat = self.as_planned | {"select": self.select}
        return {name: value for name, value in flat.items() if name not in shown or name in self.searched}

    @cached_property
    def values(self) -> dict[str, Any]:
        """`details` as it trains with them."""
        return self.details | dict.fromkeys(self.searched) | self.drawn

    def spell(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that it has, as in `lr=0.01`."""
        return [f"{name.rpartition('.')[2]}={self.values[name]}" for name in names if name in self.values]


class Trial(NamedTuple):
    key: str
    seed: int
    cell: Cell

    def __str__(self) -> str:
        cell = self.cell
        which = f"candidate {' '.join(cell.spell(cell.drawn))}" if cell.candidate else f"seed {self.seed}"
        return f"{cell.dataset} {cell.model} {percent(cell.bias_ratio)} {cell.method} {which}"


class Rule(BaseModel):
    """How a search scores its candidates, and cuts them."""

    metric: str
    scheduler: str
    grace: int
    reduction: float


class Search(BaseModel):
    rule: Rule
    candidates: list[Cell]
    ended: bool = False
    winner: int | None = None
    crashed: int = 0
    """Candidates that failed without diverging."""

    @property
    def is_pruning(self) -> bool:
        return self.rule.scheduler != "none" and not self.ended

    def trials(self) -> Iterator[Trial]:
        return _trials(self.candidates)


class Plan(BaseModel):
    format: int = FORMAT
    id: str = Field(pattern=r"^[0-9a-f]+$")
    """Made when the folder is first used. MLflow knows the sweep by it."""
    name: str
    cells: list[Cell]
    searches: list[Search] = []
    notes: list[str] = []
    versions: dict[str, str] = {}
    git_commit: str | None = None

    def trials(self) -> Iterator[Trial]:
        """Those of the tables."""
        return _trials(self.cells)

    def candidates(self) -> Iterator[Trial]:
        return (trial for search in self.searches for trial in search.trials())

    def all_trials(self) -> list[Trial]:
        return [*self.candidates(), *self.trials()]


def _trials(cells: Sequence[Cell]) -> Iterator[Trial]:
    return (Trial(key, seed, cell) for cell in cells for seed, key in cell.trials.items())


def group_keys(names: Sequence[str]) -> list[str]:
    """Groups as metric names spell them, as in `test/f1/female`. MLflow takes few other characters."""
    keys = [re.sub(r"[^\w.-]+", "_", name)[:60].strip("._") for name in names]
    clash = len(set(keys)) < len(keys) or "" in keys
    return [f"{number}_{key}" for number, key in enumerate(keys)] if clash else keys


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted names. A part's name stands under the part itself: `train.model`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}".removesuffix(".name")] = str(value) if isinstance(value, list) else value
    return flat


def varying(cells: Sequence[Cell]) -> list[str]:
    """The details that differ among these cells. A method's option counts only within that method."""
    values: dict[tuple[str, str], set[Any]] = defaultdict(set)
    names = dict.fromkeys(name for cell in cells for name in cell.details)
    for cell in cells:
        owners = {"method.": cell.method, "dataset.": cell.dataset, "train.model.": cell.model}
        owners["workers"] = cell.model
        for name in names:
            owner = next((owner for prefix, owner in owners.items() if name.startswith(prefix)), "")
            values[name, owner].add(cell.details.get(name))
    return list(dict.fromkeys(name for (name, _), seen in values.items() if len(seen) > 1))


def swept_within(cells: Sequence[Cell], group: Callable[[Cell], Hashable]) -> Callable[[Cell], list[str]]:
    """Gives the settings that tell a cell's trials from others of its group. `select` changes no trial."""
    groups = defaultdict(list)
    for cell in cells:
        groups[group(cell)].append(cell)
    swept = {key: [name for name in varying(own) if name != "select"] for key, own in groups.items()}
    return lambda cell: swept.get(group(cell), [])

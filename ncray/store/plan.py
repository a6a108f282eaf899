"""The plan that `sweep.json` holds. It is enough to read a sweep's results without its code or data."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, Field

from ncray.config.inputs import InputKind
from ncray.core.text import noun_of, percent

FORMAT = 2  # The format of the output folder. `upgrade.py` reads the earlier ones.
OF_A_METHOD = ("method.", "guesser")  # Settings with these beginnings belong to a column, and not to a row.
DATA = "data"  # Where combined folders differ in their data, this detail tells the cells apart.
T = TypeVar("T")


class Ablation(BaseModel):
    """A variant of a cell, in which one of the method's options has another value."""

    option: str
    value: Any
    trial: str  # The key of one of the variant's trials, by which its cell is found in any folder.

    def __str__(self) -> str:
        value = self.value.get("name", self.value) if isinstance(self.value, dict) else self.value
        return f"{self.option}={format(value, '.12g') if isinstance(value, float) else value}"


class Cell(BaseModel):
    """The trials that differ only in their seed. A table shows their mean as one entry."""

    settings: dict[str, Any]  # Fully resolved, and laid out as in a sweep file.
    identity: dict[str, Any]  # The settings that change the numbers, and so enter the key.
    trials: dict[int, str]  # The key of each seed's trial.
    # The named blocks that contain the cell. "" stands for the main table. An ablation's variant is in none.
    tables: list[str]
    epochs: int  # A trial runs at most this many epochs, over all of its method's phases.
    headline: str  # The dataset's usual score, which a search may rank by on validation data.
    validation: str  # The kind of validation split, such as "unbiased" or "none".
    ratio_means: str | None  # What the bias ratio measures on this dataset. `None` without a ratio.
    fingerprint: str | None  # A hash of the source data.
    recipe: str | None = None
    weights: str = ""  # The joined hashes of any pretrained weights.
    bias_labels: list[str] = []  # The method trains on the bias labels of these splits.
    guessers: dict[int, str] = {}  # The key of each seed's bias guesser, if it has one.
    stand_in: bool = False  # True if those bias labels are made up, because the data has none.
    is_reconstruction: bool = False  # True if the method rests on no code by its authors.
    plugins: list[str] = []  # The paths in OUT of the plug-ins that the cell uses.
    plugin_kinds: list[str] = []  # The components that are plug-ins, such as "dataset" or "model".
    measure_plugins: list[str] = []  # The paths of the plug-ins that its measures need. No key has them.
    measures: dict[str, str] = {}  # The versions in `Plan.measures`, for code that has only a trial.
    skipped: str | None = None  # Why the cell cannot be run, if it cannot.
    caveats: list[str] = []  # The clauses with which tables mark the cell's entries.
    class_names: list[str] = []
    group_names: list[str] = []  # Both lists of names are empty if the data was missing.
    attributes: list[str] = []  # The attributes that are crossed to make the groups, if there are several.
    input_width: int = 0  # The size of an input that is no image.
    samples: dict[str, int] = {}  # Each split's size, for estimates of time and memory.
    is_positive_unknown: bool = False  # True if the class names do not tell which class is positive.
    relabelled_group: str | None = None  # Under label bias, this group's positives are relabelled.
    private: bool = True  # True if the images may be of patients.
    searched: dict[str, str] = {}  # Each searched setting's distribution, in words.
    drawn: dict[str, Any] = {}  # Each searched setting's drawn value.
    ablations: list[Ablation] = []
    unstated: dict[str, float] = {}  # The method's numeric options that `settings` omits at their defaults.
    candidate: bool = False  # A search's candidates never enter a table.
    undecided: bool = False  # Until its search has a winner, its settings and keys are placeholders.
    chosen_headline: str | None = None  # The sweep's `headline:` replaces the usual score in tables.
    operating_point: str | dict[str, float] | None = None
    origin: dict[str, str] = {}  # The details that tell apart the cells of combined folders.

    @property
    def table_metric(self) -> str:
        """The metric that tables show: the sweep's headline, or else the dataset's usual test score."""
        return self.chosen_headline or f"test/{self.headline}"

    @property
    def first_key(self) -> str:
        return next(iter(self.trials.values()))

    def add_ablations(self, ablations: Iterable[Ablation]) -> None:
        """List these variants too, but for those that the cell has."""
        self.ablations = list({str(each): each for each in (*self.ablations, *ablations)}.values())

    @property
    def all_plugins(self) -> list[str]:
        """The plug-ins that training loads. Those in the key come first."""
        return list(dict.fromkeys([*self.plugins, *self.measure_plugins]))

    @property
    def dataset(self) -> str:
        return self.settings["dataset"]["name"]

    @property
    def model(self) -> str:
        return self.settings["train"]["model"]["name"]

    @property
    def model_label(self) -> str:
        """The model's name in tables. A library's model goes by its id, unless that is a path."""
        name = self.settings["train"]["model"].get("id", self.model)
        is_named = self.model in ("timm", "transformer") and "train.model.id" not in self.searched
        return name if is_named and not name.startswith(("/", "file ")) else self.model

    @property
    def input_kind(self) -> InputKind:
        return self.settings["train"].get("input_kind", "image")

    @property
    def input_size(self) -> int:
        return self.settings["train"].get("image_size", self.input_width)

    @property
    def noun(self) -> str:
        """What a report calls one sample."""
        return noun_of(self.input_kind)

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

    @property
    def label(self) -> str:
        return f"{self.method} on {self.dataset} at {percent(self.bias_ratio)}"

    @cached_property
    def flat_identity(self) -> dict[str, Any]:
        """The identity under dotted names. A searched setting shows its distribution, not its value."""
        inside = tuple(f"{name}." for name in self.searched)
        flat = flatten(self.identity)
        if "train.optimizer" in self.searched:  # Add all optimisers' settings, so that candidates match.
            flat |= flatten(self.settings["train"], "train.")
        return {name: value for name, value in flat.items() if not name.startswith(inside)} | self.searched

    @cached_property
    def details(self) -> dict[str, Any]:
        """The settings besides dataset, model, ratio and method. Winners of one search have equal details."""
        shown = ("dataset", "train.model", "bias_ratio", "method")
        flat = self.flat_identity | {"select": self.select} | self.origin
        return {name: value for name, value in flat.items() if name not in shown or name in self.searched}

    @cached_property
    def details_as_drawn(self) -> dict[str, Any]:
        """Like `details`, but with the drawn value of each searched setting."""
        return self.details | dict.fromkeys(self.searched) | self.drawn

    def spell(self, names: Iterable[str]) -> list[str]:
        """Format each of the named settings that this cell has, as in `lr=0.01`."""
        values = self.details_as_drawn
        return [f"{name.rpartition('.')[2]}={values[name]}" for name in names if name in values]


class Trial(NamedTuple):
    key: str
    seed: int
    cell: Cell

    @property
    def guesser(self) -> str | None:
        """The key of the trial's bias guesser, if it has one."""
        return self.cell.guessers.get(self.seed)

    def __str__(self) -> str:
        cell = self.cell
        which = f"candidate {' '.join(cell.spell(cell.drawn))}" if cell.candidate else f"seed {self.seed}"
        return f"{cell.dataset} {cell.model_label} {percent(cell.bias_ratio)} {cell.method} {which}"


class Rule(BaseModel):
    """How a search scores its candidates and prunes them."""

    metric: str
    scheduler: str
    grace: int
    reduction: float


class Search(BaseModel):
    """The candidates that compete for one cell's settings, and how their search ended."""

    rule: Rule
    candidates: list[Cell]
    ended: bool = False
    winner: int | None = None  # An index into `candidates`.
    crashed: int = 0  # How many candidates failed for another reason than divergence.

    @property
    def is_pruning(self) -> bool:
        return self.rule.scheduler != "none" and not self.ended

    def trials(self) -> Iterator[Trial]:
        return _trials(self.candidates)


class KnownMeasure(BaseModel):
    """The version of a user's measure that was last used in OUT, and what it takes to call it again."""

    version: str
    entry: dict[str, Any]
    plugins: list[str]


class Plan(BaseModel):
    format: int = FORMAT
    id: str = Field(pattern=r"^[0-9a-f]+$")  # MLflow finds the sweep's experiment by this.
    name: str
    cells: list[Cell]
    searches: list[Search] = []
    notes: list[str] = []
    names: dict[str, str] = {}  # The sweep's `names:`.
    order: list[str] = []  # The sweep's `order:`.
    differences: list[str] = []  # Sentences on how combined folders differ.
    versions: dict[str, str] = {}
    git_commit: str | None = None
    # These two outlast the sweep's changes, so that `ncray measure` can give new trials what the others have.
    measures: dict[str, KnownMeasure] = {}
    measured_afterwards: dict[str, Any] = {}  # The settings under `metrics:` that it has been given.

    def use_measures(self, measures: Mapping[str, KnownMeasure]) -> None:
        """Make these versions the ones whose values count."""
        self.measures = self.measures | dict(measures)
        for cell in self.cells:
            cell.measures = {name: known.version for name, known in self.measures.items()}

    def trials(self) -> Iterator[Trial]:
        """The trials that tables show. A search's candidates are not among them."""
        return _trials(self.cells)

    def candidates(self) -> Iterator[Trial]:
        return (trial for search in self.searches for trial in search.trials())

    def all_trials(self) -> list[Trial]:
        return [*self.candidates(), *self.trials()]

    def cell_of(self, key: str) -> Cell:
        return next(cell for cell in self.cells if key in cell.trials.values())

    def search_of(self, cell: Cell) -> Search | None:
        """The search that chooses the cell's values. Under `tune_at` it is at another ratio."""

        def is_its(search: Search) -> bool:
            first, may_differ = search.candidates[0], {"bias_ratio", "early_stopping.train_on"}
            differing = {name for name, _ in first.flat_identity.items() ^ cell.flat_identity.items()}
            drawn = {} if search.winner is None else search.candidates[search.winner].drawn
            return differing <= may_differ and drawn == cell.drawn

        its = filter(is_its, self.searches if cell.searched else ())
        return max(its, key=lambda search: search.candidates[0].bias_ratio == cell.bias_ratio, default=None)


def _trials(cells: Sequence[Cell]) -> Iterator[Trial]:
    return (Trial(key, seed, cell) for cell in cells for seed, key in cell.trials.items())


def group_keys(names: Sequence[str]) -> list[str]:
    """Group names as they appear in metric names, as in `test/f1/female`. MLflow allows few characters."""
    keys = [re.sub(r"[^\w.-]+", "_", name)[:60].strip("._") for name in names]
    clash = len(set(keys)) < len(keys) or "" in keys
    return [f"{number}_{key}" for number, key in enumerate(keys)] if clash else keys


def keyed(by_name: Mapping[str, T]) -> dict[str, T]:
    """The same values, under the names' spellings in metrics."""
    return dict(zip(group_keys(list(by_name)), by_name.values(), strict=True))


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings to dotted names. `train.model.name` is shortened to `train.model`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}".removesuffix(".name")] = str(value) if isinstance(value, list) else value
    return flat


def varying(cells: Sequence[Cell]) -> list[str]:
    """The details that differ among these cells. A method's option is compared only within that method."""
    values: dict[tuple[str, str], set[Any]] = defaultdict(set)
    names = dict.fromkeys(name for cell in cells for name in cell.details)
    for cell in cells:
        owners = {"method.": cell.method, "dataset.": cell.dataset, "train.model.": cell.model}
        owners |= {"workers": cell.model, "guesser": cell.method if "guesser" in cell.details else ""}
        for name in names:
            owner = next((owner for prefix, owner in owners.items() if name.startswith(prefix)), "")
            values[name, owner].add(cell.details.get(name))
    return list(dict.fromkeys(name for (name, _), seen in values.items() if len(seen) > 1))


def swept_within(cells: Sequence[Cell], group: Callable[[Cell], Hashable]) -> Callable[[Cell], list[str]]:
    """Return a function that lists the settings which tell a cell apart from the others of its group."""
    groups = defaultdict(list)
    for cell in cells:
        groups[group(cell)].append(cell)
    swept = {key: [name for name in varying(members) if name != "select"] for key, members in groups.items()}
    return lambda cell: swept.get(group(cell), [])

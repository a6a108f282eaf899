"""Building a trial: its data, the batches of each split, and its method.

Training and the loading of a trained model both start here, so they build the same thing.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.errors import InputError
from ncray.core.locations import Locations
from ncray.core.options import Registry
from ncray.data import DATASETS
from ncray.data.batches import BatchSource
from ncray.data.datasets.from_table import TableDataset
from ncray.data.images.pixels import UnclearRange
from ncray.data.splits import Data
from ncray.data.tables.positive import negative_first
from ncray.methods import METHODS
from ncray.plugin.guess import Guess
from ncray.plugin.method import Method
from ncray.plugin.options import guesses_groups, needs_guess
from ncray.plugin.setup import Setup
from ncray.store import upgrade
from ncray.store.integrity import names_of
from ncray.store.plan import Trial
from ncray.store.trial_folder import Names


class OtherData(InputError):
    """The data on this machine is not the data that a trial's key was made from."""


def planned_data(
    trial: Trial, locations: Locations, prepare: bool = True, by_todays_rules: bool = False
) -> Data:
    """Load the data that the trial's key was made from, or raise `OtherData`. Its plug-ins must be loaded.

    Without `prepare`, nothing is downloaded or decoded. `by_todays_rules` finds the data's patients, and so
    refuses a trial that was split without them.
    """
    cell, settings = trial.cell, Settings.model_validate(trial.cell.settings)
    entries = [settings.dataset] if by_todays_rules else list(upgrade.dataset_entries(cell, negative_first))
    for entry in entries:
        dataset = DATASETS.build(entry, locations)
        if isinstance(dataset, TableDataset):
            dataset.refuses_doubtful_values = False
        try:
            data = dataset.for_trial(settings.bias_ratio, trial.seed, settings.train, prepare)
        except UnclearRange:
            if entry is entries[-1]:
                raise
            continue  # An old folder's images may be readable only with the next entry.
        if (data.fingerprint, names_in(data)) == (cell.fingerprint, names_of(cell)):
            return data
    raise OtherData(
        f"the {cell.dataset} found here is not the data that {trial} was trained on: its files, "
        "its split or the order of its classes differ. Running the sweep again trains it on this data."
    )


def names_in(data: Data) -> Names:
    """Return the names of the data's classes and groups."""
    return Names(classes=list(data.class_names), groups=list(data.group_names))


class Guessed(NamedTuple):
    """What a trial gets from its bias guesser."""

    key: str
    by_split: dict[str, Guess]
    weights: Callable[[], dict[str, Tensor]]

    @classmethod
    def stand_in(cls, data: Data, device: torch.device) -> Self:
        """Make up guesses for a method that is built only to predict. They matter in training alone."""
        labels_n = torch.tensor(data.splits["train"].labels, device=device)
        return cls("", {"train": Guess.of(one_hot(labels_n, data.classes).float(), labels_n)}, dict)


class Sources(NamedTuple):
    """Where a trial's batches come from."""

    scored: dict[str, BatchSource]  # The splits that are measured after each epoch.
    val: BatchSource | None  # The validation samples that the method may train on.
    guesses: dict[str, Guess]  # The bias guesser's outputs, for the rows of `scored`.

    @property
    def all(self) -> list[BatchSource]:
        return list(dict.fromkeys([*self.scored.values(), *([self.val] if self.val else [])]))


def build_sources(
    settings: Settings,
    data: Data,
    dist: DistributedContext,
    guessed: Guessed | None,
    is_candidate: bool = False,
) -> Sources:
    """Make each split's source of batches. A search's candidate gets no test split."""
    splits, fitted_on, guesses = dict(data.splits), None, dict(guessed.by_split if guessed else {})
    if is_candidate:
        del splits["test"]
        # A method that trains on validation data is fitted on one half of it, and scored on the other.
        if "val" in METHODS[settings.method["name"]].bias_labels:
            fitting, scoring = splits["val"].halves()
            fitted_on, splits["val"] = splits["val"].subset(fitting), splits["val"].subset(scoring)
            guesses |= {"val": guesses["val"].subset(torch.from_numpy(scoring))} if guesses else {}
    source = partial(BatchSource, spec=data.spec, settings=settings.train, dist=dist)
    scored = {name: source(split) for name, split in splits.items()}
    return Sources(scored, source(fitted_on) if fitted_on else scored.get("val"), guesses)


def build_method(
    settings: Settings,
    seed: int,
    data: Data,
    sources: Sources,
    guessed: Guessed | None,
    methods: Registry[Any] = METHODS,
) -> Method:
    """Make the trial's method, with its networks and optimisers."""
    train = sources.scored["train"]
    # A method gets the guess only if it asks, because the guesser is otherwise not in the trial's key.
    if guessed and needs_guess(options := methods.options(settings.method)):
        guess = guessed.by_split["train"]
        if guesses_groups(options):
            train.guessed_groups, data = guess.groups, _with_guessed_groups(data, guess)
        setup = Setup(settings.train, seed, data, train, sources.val, guess, guessed.weights)
    else:
        setup = Setup(settings.train, seed, data, train, sources.val)
    method = methods.build(settings.method, setup).to(setup.device)
    setup.logged.feature_parts = list(method.feature_parts())
    return method


def _with_guessed_groups(data: Data, guess: Guess) -> Data:
    """The training split, in which a sample's group is the class that the guesser gives it."""
    train = data.splits["train"].with_groups(guess.groups.cpu().numpy())
    return replace(data, splits={"train": train}).with_groups(data.class_names, (*range(data.classes),))

"""Data as a trial sees it: for each split, labels, attributes and a way to get the inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncray.config.inputs import InputSpec
from ncray.core.errors import TrialError
from ncray.core.text import noun_of
from ncray.data.inputs import Inputs
from ncray.data.splitting import halved, joined
from ncray.data.tables.values import plain
from ncray.scoring.factors import Factor, Factors

Integers = NDArray[np.int64]
BiasLabels = Literal["true", "stand-in", "none"]
UNKNOWN = -1  # The group of samples that have no bias label.
# Methods see the attribute of this name as `groups`, and bias is added along it. The others are only scored.
GROUP = "<group>"


class Attribute(NamedTuple):
    """A way to group samples, such as their colour or the patient's sex. It may cross several columns."""

    group_names: Sequence[str]
    aligned: tuple[int, ...] | None = None  # For a shortcut, the group that is tied to each class.
    # The attributes that `GROUP` crosses, if there are several.
    factors: Factors = {}  # noqa: RUF012


class Grouped(NamedTuple):
    """Some samples' groups under one attribute."""

    group_names: Sequence[str]
    groups: Integers


@dataclass(frozen=True)
class Identities:
    """Who the samples are. Nothing here enters a fingerprint, and no id reaches a method."""

    ids: NDArray[Any]  # An id is the sample as the user names it, or its row in the source.
    patients: NDArray[Any] | None = None
    digests: NDArray[Any] | None = None  # Hashes of the inputs, where equal ones are copies of one sample.

    def subset(self, rows: Integers) -> "Identities":
        patients, digests = (
            None if array is None else array[rows] for array in (self.patients, self.digests)
        )
        return Identities(self.ids[rows], patients, digests)

    def people(self) -> list[str | None]:
        """Each sample's patient, in one spelling. Spreadsheets drop the leading zeros of some ids."""
        if self.patients is None:
            return [None] * len(self.ids)
        return [(plain(name).lstrip("0") or "0") if name else None for name in self.patients.tolist()]

    def contents(self) -> list[str | None]:
        """Each sample's hash of its image, or `None` if that is unknown."""
        return [None] * len(self.ids) if self.digests is None else self.digests.tolist()

    @property
    def has_repeated_patients(self) -> bool:
        named = list(filter(None, self.people()))
        return len(set(named)) < len(named)

    def units(self) -> Integers:
        """Each sample's unit, which no split may divide: a patient's images, and all copies of them."""
        return joined(self.people(), self.contents())


@dataclass(frozen=True)
class Split:
    """The samples of one split: their labels, groups, inputs and identities."""

    labels: Integers  # The labels to train on.
    attributes: Mapping[str, Integers]  # For each attribute, every sample's group or `UNKNOWN`.
    inputs: Callable[[], Inputs]  # Lazy, so that planning need not make any pixels.
    clean_labels: Integers | None = None  # The original labels, if label bias has altered `labels`.
    identities: Identities | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.labels) == len(self.groups):
            raise ValueError("a split needs at least one sample, and a label and a group for each")

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def groups(self) -> Integers:
        return self.attributes[GROUP]

    def with_groups(self, groups: Integers) -> "Split":
        return replace(self, attributes={**self.attributes, GROUP: groups})

    def subset(self, rows: Integers) -> "Split":
        clean = None if self.clean_labels is None else self.clean_labels[rows]
        who = self.who().subset(rows)
        attributes = {name: groups[rows] for name, groups in self.attributes.items()}
        return Split(self.labels[rows], attributes, lambda: self.inputs().subset(rows), clean, who)

    def who(self) -> Identities:
        """The samples' identities. Samples that have no names go by their rows."""
        return self.identities or Identities(np.arange(len(self)))

    def halves(self) -> tuple[Integers, Integers]:
        """Two sets of rows, each with about half of every (label, group) cell. No patient is in both."""
        by_cell, units = np.lexsort((self.groups, self.labels)), self.who().units()
        if len(np.unique(units)) == len(self) > 1:
            return np.sort(by_cell[::2]), np.sort(by_cell[1::2])
        if len(np.unique(units)) == 1:
            raise TrialError("the validation split has one patient, so a search cannot halve it")
        is_new_cell = np.diff(self.labels[by_cell]) | np.diff(self.groups[by_cell])
        first, second = halved(np.split(by_cell, 1 + np.flatnonzero(is_new_cell)), units)
        return np.sort(np.concatenate(first)), np.sort(np.concatenate(second))


@dataclass(frozen=True)
class Data:
    """A loaded dataset: its splits, the names of its classes and groups, and the notes on it."""

    splits: dict[str, Split]  # There is always `train` and `test`, and usually `val`.
    class_names: Sequence[str]
    attributes: Mapping[str, Attribute]
    spec: InputSpec
    fingerprint: str | None  # A hash of the source data, or `None` until the images have been read.
    bias_labels: BiasLabels = "true"  # Unless "true", groups say only whether a sample is aligned.
    dropped: dict[str, list[str]] = field(default_factory=dict)  # The rows that were left out, by reason.
    dropped_hint: str = ""  # How to keep rows that may have been left out wrongly.
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()  # What a reader of any score on this data must know. Tables show these.
    is_positive_known: bool = True  # False if only the alphabet has put the second of two classes there.
    scale: dict[str, str] = field(default_factory=dict)  # `bits` and `window`, as its images were read.

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def group_names(self) -> Sequence[str]:
        return self.attributes[GROUP].group_names

    @property
    def aligned_group(self) -> tuple[int, ...] | None:
        return self.attributes[GROUP].aligned

    @property
    def factors(self) -> Factors:
        return self.attributes[GROUP].factors

    @property
    def noun(self) -> str:
        """What messages call one sample."""
        return noun_of(self.spec.kind)

    @property
    def groups(self) -> int:
        return len(self.group_names)

    @property
    def is_scored_by_group(self) -> bool:
        """Whether each group is scored separately, which needs true bias labels.

        False if a shortcut ties more than two classes, since each group is then almost one class.
        """
        return self.bias_labels == "true" and (self.aligned_group is None or self.classes == 2)

    def with_groups(
        self, names: Sequence[str], aligned: tuple[int, ...] | None, factors: Factors | None = None
    ) -> "Data":
        return replace(self, attributes={**self.attributes, GROUP: Attribute(names, aligned, factors or {})})

    def audited(self, split: str) -> dict[str, Grouped]:
        """A split's samples under each attribute that is only scored."""
        groups = self.splits[split].attributes
        return {
            name: Grouped(attribute.group_names, groups[name])
            for name, attribute in self.attributes.items()
            if name != GROUP
        }

    def noting(self, *notes: str) -> "Data":
        """Return the data with these notes added."""
        return replace(self, notes=(*self.notes, *notes))

    def with_caveat(self, clause: str) -> "Data":
        """Return the data with a caveat added. The caveat is also a note, so that the plan shows it."""
        return replace(self.noting(clause), caveats=(*self.caveats, clause))

    def cell_sizes(self, split: str) -> Integers:
        """The number of samples for each label and group."""
        samples = self.splits[split]
        cells = (samples.labels * self.groups + samples.groups)[samples.groups != UNKNOWN]
        return np.bincount(cells, minlength=self.classes * self.groups).reshape(self.classes, self.groups)

    def conflicting(self, split: str) -> NDArray[np.bool_] | None:
        """Which samples of a split conflict with any shortcut. `None` without a shortcut or bias labels."""
        samples = self.splits[split]
        if self.aligned_group is None or UNKNOWN in samples.groups:
            return None
        return np.array(self.aligned_group)[samples.labels] != samples.groups

    def by_first_attribute(self) -> "Data":
        """The data as if it had only the first of its attributes, which is the one that a bias ratio sets."""
        if (first := next(iter(self.factors.values()), None)) is None:
            return self
        splits = {name: split.with_groups(first.groups(split.groups)) for name, split in self.splits.items()}
        aligned = None if first.aligned is None else tuple(first.aligned)
        return replace(self, splits=splits).with_groups(first.group_names, aligned)

    def conflicting_share(self, split: str) -> float | None:
        """The share of a split's samples that conflict with the shortcut, or with the first of several."""
        conflicting_n = self.by_first_attribute().conflicting(split)
        return None if conflicting_n is None else float(conflicting_n.mean())


def crossed(parts: Mapping[str, Grouped]) -> tuple[Grouped, Factors]:
    """Cross the attributes, with a group for each combination that occurs. One attribute stays as it is."""
    if len(parts) == 1:
        return next(iter(parts.values())), {}
    groups_np = np.stack([part.groups for part in parts.values()], axis=1)
    known_n = (groups_np != UNKNOWN).all(axis=1)
    combinations_gp, places = np.unique(groups_np[known_n], axis=0, return_inverse=True)
    groups_n = np.full(len(known_n), UNKNOWN)
    groups_n[known_n] = places.ravel()
    factors = {
        name: Factor(list(part.group_names), of_group.tolist())
        for (name, part), of_group in zip(parts.items(), combinations_gp.T, strict=True)
    }
    return Grouped(crossed_names(factors), groups_n), factors


def crossed_names(factors: Factors) -> list[str]:
    """The names of a crossing's groups, such as `female, over 60`."""
    by_factor = ([factor.group_names[group] for group in factor.of_group] for factor in factors.values())
    return list(map(", ".join, zip(*by_factor, strict=True)))

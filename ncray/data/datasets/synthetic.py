"""Datasets made at any ratio, by tying a visual effect to each class of a clean source.

Draws use NumPy's `RandomState`, whose streams stay the same from one NumPy release to the next.
"""

import copy
import functools
import hashlib
from abc import abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from ncray.config.inputs import InputSettings
from ncray.core.options import Options as BaseOptions
from ncray.core.seeds import derive_seed
from ncray.data import bias, leaks
from ncray.data.dataset import BaseDataset
from ncray.data.inputs import Inputs, Pixels
from ncray.data.limit import stratified
from ncray.data.splits import GROUP, Attribute, Data, Identities, Integers, Split


class Clean(NamedTuple):
    """Labelled images, before any effect is applied."""

    pixels: Pixels
    labels: Integers
    identities: Identities | None = None

    def who(self) -> Identities:
        """The images' identities. An image's id is its row in the source."""
        return self.identities or Identities(
            np.arange(len(self.labels)), digests=leaks.digests_of(self.pixels)
        )

    def hold_out(self, per_class: int) -> tuple[Integers, Integers]:
        """Return the remaining rows, and `per_class` held-out rows of each class. No seed changes them."""
        random = np.random.RandomState(0)
        held = np.zeros(len(self.labels), dtype=bool)
        for label in np.unique(self.labels):
            held[random.permutation(np.flatnonzero(self.labels == label))[:per_class]] = True
        return np.flatnonzero(~held), np.flatnonzero(held)

    def subset(self, rows: Integers) -> "Clean":
        return Clean(self.pixels[rows], self.labels[rows], self.who().subset(rows))


class Source(NamedTuple):
    """A clean dataset's training and test images, and a hash of their pixels and labels."""

    train: Clean
    test: Clean
    fingerprint: str

    @classmethod
    def of(cls, train: Clean, test: Clean) -> "Source":
        digest = hashlib.sha256()
        for part in (train, test):
            digest.update(part.pixels.tobytes() + part.labels.astype(np.uint8).tobytes())
        train, test = (part._replace(identities=part.who()) for part in (train, test))
        return cls(train, test, digest.hexdigest())


class GeneratedOptions(BaseOptions):
    validation: Literal["unbiased", "biased", "none"] = "unbiased"


class Generated(BaseDataset):
    """A dataset that is made from a clean source, by giving each image the visual effect of its group."""

    class_names: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def effects(self) -> tuple[str, ...]:
        """The groups' names. Effect k is tied to class k."""

    @property
    def attribute(self) -> Attribute:
        return Attribute(self.effects, aligned=tuple(range(len(self.class_names))))

    def ratios_at(self, ratio: float) -> tuple[float, ...]:
        """Each shortcut's share of conflicting training samples, at this bias ratio."""
        return (ratio,)

    @abstractmethod
    def source(self, download: bool) -> Source: ...

    @abstractmethod
    def validation_per_class(self, train: Clean) -> int: ...

    @abstractmethod
    def render(self, clean: Pixels, groups: Integers, random: np.random.RandomState) -> Inputs: ...

    def load(self, ratio: float, seed: int, settings: InputSettings, prepare: bool = True) -> Data:
        train, test, fingerprint = self.source(download=prepare)
        biased = self.ratios_at(ratio)
        unbiased = (1 - 1 / len(self.class_names),) * len(biased)
        parts = {"train": (train, np.arange(len(train.labels)), biased)}
        if self.options.validation != "none":
            rest, held = train.hold_out(self.validation_per_class(train))
            of_val = biased if self.options.validation == "biased" else unbiased
            parts = {"train": (train, rest, biased), "val": (train, held, of_val)}
        parts["test"] = (test, np.arange(len(test.labels)), unbiased)

        splits = {}
        for name, (clean, rows, shares) in parts.items():
            random = np.random.RandomState(derive_seed(seed, "colours", name))
            if self.sample_limit and name != "train" and len(rows) > self.sample_limit:
                kept, groups = self._held_out_sample(clean.labels[rows], shares, self.sample_limit, random)
                rows = rows[kept]
            else:
                groups = bias.assign_groups(clean.labels[rows], len(self.class_names), shares, random)
            images = functools.partial(self._images, clean, rows, groups, random)
            splits[name] = Split(
                clean.labels[rows], {GROUP: groups}, images, identities=clean.who().subset(rows)
            )
        attributes = {GROUP: self.attribute}
        return leaks.with_copies_marked(
            Data(splits, self.class_names, attributes, settings.image_spec, fingerprint)
        )

    def _held_out_sample(
        self, labels: Integers, shares: tuple[float, ...], limit: int, random: np.random.RandomState
    ) -> tuple[Integers, Integers]:
        """The rows that `limit` keeps, and their groups.

        All seeds must share their held-out images. So a fixed draw of groups chooses the rows, and the seed
        then shuffles those groups within each class.
        """
        groups = bias.assign_groups(labels, len(self.class_names), shares, np.random.RandomState(0))
        is_conflicting = groups != np.array(self.attribute.aligned)[labels]
        kept = stratified([groups, labels, is_conflicting.astype(np.int64)], limit)
        labels, groups = labels[kept], groups[kept]
        for label in np.unique(labels):
            groups[labels == label] = random.permutation(groups[labels == label])
        return kept, groups

    def _images(
        self, clean: Clean, rows: Integers, groups: Integers, random: np.random.RandomState
    ) -> Inputs:
        # Every call gives the same pixels.
        return self.render(clean.pixels[rows], groups, copy.deepcopy(random))

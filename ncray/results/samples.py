"""Who the held-out samples are. Ids and patients must reach neither MLflow nor the report.

These are kept beside the trials and not in them, because none of it is in a key. So every run writes them
anew, and a corrected patient or a new audit costs no training.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core.files import make_private
from ncray.results import array_files
from ncray.results.plan import group_keys
from ncray.scoring.scored import Grouping


@dataclass(frozen=True)
class Samples:
    """One split's samples, in the order of every trial's predictions."""

    ids: NDArray[np.str_]
    patients: NDArray[np.str_]  # A patient that the data does not name is empty.
    audited: Mapping[str, tuple[Sequence[str], NDArray[Any]]]  # These are group names, and each row's group.
    attribute: str  # The data's own groups are of this attribute.
    group_names: Sequence[str]
    fingerprint: str

    @cached_property
    def has_patients(self) -> bool:
        return bool((self.patients != "").any())

    @cached_property
    def patient_numbers(self) -> NDArray[Any]:
        """A sample without a patient counts as a patient of its own."""
        is_named, numbers = self.patients != "", np.empty(len(self.ids), int)
        names, numbers[is_named] = np.unique(self.patients[is_named], return_inverse=True)
        numbers[~is_named] = len(names) + np.arange((~is_named).sum())
        return numbers

    @cached_property
    def groupings(self) -> dict[str, Grouping]:
        """The audited attributes, by their spelling in metrics."""
        pairs = zip(group_keys(list(self.audited)), self.audited.items(), strict=True)
        return {key: grouping(name, *groups) for key, (name, groups) in pairs}


def grouping(attribute: str, group_names: Sequence[str], groups: NDArray[Any]) -> Grouping:
    return Grouping(attribute, dict(zip(group_keys(group_names), group_names, strict=True)), groups)


def write_samples(path: Path, splits: Mapping[str, Samples], private: bool = True) -> None:
    """With `private`, only the owner can read the file, and whatever else its folder holds."""
    about, arrays = {}, dict[str, NDArray[Any]]()
    for split, own in splits.items():
        about[split] = {
            "audited": {name: list(group_names) for name, (group_names, _) in own.audited.items()},
            "attribute": own.attribute,
            "group_names": list(own.group_names),
            "fingerprint": own.fingerprint,
        }
        arrays |= {f"{split}/ids": own.ids, f"{split}/patients": own.patients}
        arrays |= {f"{split}/audit/{place}": groups for place, (_, groups) in enumerate(own.audited.values())}
    array_files.write(path, about, arrays, compressed=True, private=private)
    if private:
        make_private(path.parent, *path.parent.iterdir())


def read_samples(path: Path) -> dict[str, Samples]:
    """There are none if the file is missing or damaged."""
    about, arrays = array_files.read(path) or ({}, {})
    splits = {}
    for split, own in about.items():
        audited = {
            name: (group_names, arrays[f"{split}/audit/{place}"])
            for place, (name, group_names) in enumerate(own["audited"].items())
        }
        who = (arrays[f"{split}/ids"], arrays[f"{split}/patients"], audited)
        splits[split] = Samples(*who, own["attribute"], own["group_names"], own["fingerprint"])
    return splits

"""A trial's outputs for each held-out sample, and the ids and patients of those samples.

Both are NumPy's .npz files with a description in JSON, and never hold a pickle.

Ids and patients must reach neither MLflow nor the report. They are kept beside the trials and not in them,
because they are in no key. So every run writes them anew, and a corrected patient or a new audit costs no
training.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.core import files
from ncray.core.errors import InputError
from ncray.core.files import make_private
from ncray.scoring.factors import Factors, from_json
from ncray.scoring.scored import Grouping
from ncray.store.plan import group_keys, keyed

Arrays = Mapping[str, NDArray[Any]]
FOUND_SLICE = "found slice"  # The attribute that `ncray slices --audit` adds. The data cannot give it again.
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, RuntimeError)


@dataclass(frozen=True)
class Predictions:
    """One trial's outputs on one split.

    Labels and groups are kept here and not with the ids, because a seed can change them.
    """

    labels: NDArray[Any]
    groups: NDArray[Any]  # A sample without a true bias label has −1.
    logits: Mapping[int, NDArray[Any]]  # By epoch.
    aligned: Sequence[int] | None  # For each class, the group that the shortcut ties to it.
    is_scored_by_group: bool
    fingerprint: str
    factors: Factors = field(default_factory=dict)


def write_predictions(path: Path, splits: Mapping[str, Predictions]) -> None:
    about, arrays = {}, {}
    for split, predictions in splits.items():
        about[split] = {
            "epochs": sorted(predictions.logits),
            "aligned": predictions.aligned,
            "is_scored_by_group": predictions.is_scored_by_group,
            "fingerprint": predictions.fingerprint,
        } | ({"factors": predictions.factors} if predictions.factors else {})
        arrays[f"{split}/labels"] = predictions.labels.astype(np.int16)
        arrays[f"{split}/groups"] = predictions.groups.astype(np.int16)
        arrays |= {
            f"{split}/logits/{epoch}": predictions.logits[epoch] for epoch in sorted(predictions.logits)
        }
    write_arrays(path, about, arrays)


def read_predictions(path: Path) -> dict[str, Predictions]:
    """Each split's predictions. The result is empty if the file is missing or damaged."""
    about, arrays = read_arrays(path) or ({}, {})
    return {
        split: Predictions(
            arrays[f"{split}/labels"].astype(np.int64),
            arrays[f"{split}/groups"].astype(np.int64),
            {epoch: arrays[f"{split}/logits/{epoch}"] for epoch in description["epochs"]},
            description["aligned"],
            description["is_scored_by_group"],
            description["fingerprint"],
            from_json(description.get("factors", {})),
        )
        for split, description in about.items()
    }


@dataclass(frozen=True)
class Samples:
    """One split's samples, in the order of every trial's predictions."""

    ids: NDArray[np.str_]
    patients: NDArray[np.str_]  # "" where the data names no patient.
    audited: Mapping[str, tuple[Sequence[str], NDArray[Any]]]  # Group names, and each sample's group.
    attribute: str  # The bias attribute, whose groups `group_names` lists.
    group_names: Sequence[str]
    fingerprint: str

    @cached_property
    def has_patients(self) -> bool:
        return bool((self.patients != "").any())

    @cached_property
    def patient_numbers(self) -> NDArray[Any]:
        """Each sample's patient, numbered from 0. A sample without one counts as a separate patient."""
        is_named, numbers = self.patients != "", np.empty(len(self.ids), int)
        names, numbers[is_named] = np.unique(self.patients[is_named], return_inverse=True)
        numbers[~is_named] = len(names) + np.arange((~is_named).sum())
        return numbers

    @cached_property
    def groupings(self) -> dict[str, Grouping]:
        """The audited attributes, by their spelling in metrics."""
        return keyed({name: grouping(name, *groups) for name, groups in self.audited.items()})


def grouping(attribute: str, group_names: Sequence[str], groups: NDArray[Any]) -> Grouping:
    return Grouping(attribute, dict(zip(group_keys(group_names), group_names, strict=True)), groups)


def write_samples(path: Path, splits: Mapping[str, Samples], private: bool = True) -> None:
    """Save each split's samples. With `private`, only the owner can read any file in that folder."""
    about, arrays = {}, dict[str, NDArray[Any]]()
    for split, samples in splits.items():
        about[split] = {
            "audited": {name: list(group_names) for name, (group_names, _) in samples.audited.items()},
            "attribute": samples.attribute,
            "group_names": list(samples.group_names),
            "fingerprint": samples.fingerprint,
        }
        arrays |= {f"{split}/ids": samples.ids, f"{split}/patients": samples.patients}
        arrays |= {
            f"{split}/audit/{place}": groups for place, (_, groups) in enumerate(samples.audited.values())
        }
    write_arrays(path, about, arrays, compressed=True, private=private)
    if private:
        make_private(path.parent, *path.parent.iterdir())


def read_samples(path: Path) -> dict[str, Samples]:
    """Each split's samples. The result is empty if the file is missing or damaged."""
    about, arrays = read_arrays(path) or ({}, {})
    splits = {}
    for split, description in about.items():
        audited = {
            name: (group_names, arrays[f"{split}/audit/{place}"])
            for place, (name, group_names) in enumerate(description["audited"].items())
        }
        who = (arrays[f"{split}/ids"], arrays[f"{split}/patients"], audited)
        splits[split] = Samples(
            *who, description["attribute"], description["group_names"], description["fingerprint"]
        )
    return splits


def write_arrays(
    path: Path, about: Any, arrays: Arrays, compressed: bool = False, private: bool = False
) -> None:
    """Write an .npz file, unless it already has this content, so that no mirror copies it again."""
    content, every = io.BytesIO(), dict[str, Any](arrays, about=np.array(json.dumps(about)))
    (np.savez_compressed if compressed else np.savez)(content, **every)
    if not (path.is_file() and files.read_bytes(path) == content.getvalue()):
        path.parent.mkdir(exist_ok=True)
        files.write_bytes(path, content.getvalue(), private)


def read_arrays(path: Path) -> tuple[Any, Arrays] | None:
    """The description and the arrays, or `None` if the file is missing or fails its checksums."""
    try:
        with np.lib.npyio.NpzFile(files.read_zip(path)) as saved:
            return json.loads(saved["about"].item()), dict(saved)
    except (FileNotFoundError, *_DAMAGE):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def checksums(path: Path) -> list[int] | None:
    """The CRCs of an .npz file's entries, which stand for its content and are much quicker to read."""
    try:
        with zipfile.ZipFile(path) as saved:
            return [entry.CRC for entry in saved.infolist()]
    except (OSError, *_DAMAGE):
        return None

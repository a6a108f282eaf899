"""A trial's outputs for each held-out sample, as its folder holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.results import array_files


@dataclass(frozen=True)
class Predictions:
    """One split's. Labels and groups are here and not with the ids, because a seed can change them."""

    labels: NDArray[Any]
    groups: NDArray[Any]  # A sample without a true bias label has −1.
    logits: Mapping[int, NDArray[Any]]  # These are by epoch.
    aligned: Sequence[int] | None  # A shortcut ties this group to each class.
    is_scored_by_group: bool
    fingerprint: str


def write_predictions(path: Path, splits: Mapping[str, Predictions]) -> None:
    about, arrays = {}, {}
    for split, own in splits.items():
        about[split] = {
            "epochs": sorted(own.logits),
            "aligned": own.aligned,
            "is_scored_by_group": own.is_scored_by_group,
            "fingerprint": own.fingerprint,
        }
        arrays[f"{split}/labels"] = own.labels.astype(np.int16)
        arrays[f"{split}/groups"] = own.groups.astype(np.int16)
        arrays |= {f"{split}/logits/{epoch}": own.logits[epoch] for epoch in sorted(own.logits)}
    array_files.write(path, about, arrays)


def read_predictions(path: Path) -> dict[str, Predictions]:
    """There are none if the file is missing or damaged."""
    about, arrays = array_files.read(path) or ({}, {})
    return {
        split: Predictions(
            arrays[f"{split}/labels"].astype(np.int64),
            arrays[f"{split}/groups"].astype(np.int64),
            {epoch: arrays[f"{split}/logits/{epoch}"] for epoch in own["epochs"]},
            own["aligned"],
            own["is_scored_by_group"],
            own["fingerprint"],
        )
        for split, own in about.items()
    }

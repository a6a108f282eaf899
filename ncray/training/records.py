"""Putting a trial's data and outputs into the form in which the output folder keeps them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from ncray.core.options import ComponentConfig
from ncray.data.splits import UNKNOWN, Data
from ncray.plugin.guess import Guess
from ncray.store.history import Epoch
from ncray.store.marks import Marks
from ncray.store.predictions import Predictions, Samples

HELD_OUT = ("val", "test")
_TOLERANCE = 1e-3  # Another device rounds in another way.
Logits = Mapping[str, NDArray[Any]]  # By split.


def gives_recorded_loss(data: Data, logits: Logits, record: Epoch) -> bool:
    """Whether these logits give the test loss that was recorded for their epoch.

    A plug-in may hold state outside its weights, and would then silently predict wrongly.
    """
    logits_nk, labels_n = torch.tensor(logits["test"]).double(), torch.tensor(data.splits["test"].labels)
    return is_about(cross_entropy(logits_nk, labels_n).item(), record["metrics"]["test/loss"])


def is_about(now: Any, recorded: Any) -> bool:
    """Whether the values agree, within the rounding of another device."""
    return np.allclose(now, recorded, rtol=_TOLERANCE, atol=_TOLERANCE * max(np.abs(recorded).max(), 1))


def samples_of(data: Data, entry: ComponentConfig) -> dict[str, Samples]:
    """Return the ids, patients and attributes of the validation and test samples, by split."""
    splits = {}
    for name in filter(data.splits.__contains__, HELD_OUT):
        who = data.splits[name].who()
        patients = np.full(len(who.ids), "") if who.patients is None else who.patients.astype(str)
        groups = (" × ".join(data.factors) or entry.get("attribute") or "group", data.group_names)
        splits[name] = Samples(
            who.ids.astype(str), patients, data.audited(name), *groups, data.fingerprint or ""
        )
    return splits


def predictions_of(data: Data, by_epoch: Mapping[int, Logits]) -> dict[str, Predictions]:
    """Return the labels, groups and each epoch's logits of the validation and test splits."""
    return {
        name: Predictions(
            split.labels,
            split.groups if data.bias_labels == "true" else np.full(len(split), UNKNOWN),
            {epoch: logits[name] for epoch, logits in by_epoch.items()},
            data.aligned_group,
            data.is_scored_by_group,
            data.fingerprint or "",
            data.factors,
        )
        for name, split in data.splits.items()
        if name in HELD_OUT
    }


def marks_of(data: Data, guesses: Mapping[str, Guess]) -> dict[str, Marks]:
    """Return what a guesser has found, with the samples' ids."""
    return {
        name: Marks(
            data.splits[name].who().ids.astype(str),
            *(each.cpu().numpy() for each in (guess.labels, guess.groups, guess.conflicting)),
        )
        for name, guess in guesses.items()
    }
